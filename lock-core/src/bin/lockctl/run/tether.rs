//! Ending the command if `lockctl` is killed, since nothing would renew its lock.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};

use rustix::process::Pid;

/// The pipe closes however its writer ends. Only an orderly end writes a second line first.
const SCRIPT: &str = r#"read -r group && { read -r _ || kill -s KILL -- "-$group"; }"#;

/// A shell that kills a process group if this process ends without dropping its [`Tie`].
pub struct Tether(ChildStdin);

impl Tether {
    pub fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal for this process's whole group must not reach it.
            .process_group(0)
            .spawn()?;
        let pipe = shell.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self(pipe))
    }

    pub fn tie(mut self, group: Pid) -> io::Result<Tie> {
        writeln!(self.0, "{}", group.as_raw_nonzero())?;
        Ok(Tie(self.0))
    }
}

/// Dropping it lets the group go.
pub struct Tie(ChildStdin);

impl Drop for Tie {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = writeln!(self.0);
        }
    }
}
