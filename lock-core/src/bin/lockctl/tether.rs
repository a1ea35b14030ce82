//! Ending a process group if `lockctl` ends first, even if it is killed.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// The pipe closes however its writer ends. Only `untie` writes a second line first.
const SCRIPT: &str = r#"read -r group && { read -r _ || kill -s KILL -- "-$group"; }"#;

/// A shell that kills the group that is tied to it, when this is dropped or this process ends.
pub struct Tether(Child);

impl Tether {
    pub fn start() -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal for this process's whole group must not reach it.
            .process_group(0)
            .spawn()
            .map(Self)
    }

    /// `leader` must have been started in a group of its own.
    pub fn tie(mut self, leader: &Child) -> io::Result<Self> {
        self.write(&format!("{}\n", leader.id()))?;
        Ok(self)
    }

    /// Lets the group go on.
    pub fn untie(mut self) {
        let _ = self.write("\n");
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        let pipe = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.write_all(line.as_bytes())
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // This closes the pipe first, and leaves no zombie.
        let _ = self.0.wait();
    }
}
