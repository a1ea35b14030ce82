use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// Leads a process group, and kills that group once dropped or once this process has ended.
///
/// Destructors don't run after `kill -9`, Ctrl-C or `exit`, nor for statics. A pipe always closes.
#[derive(Debug)]
pub(crate) struct Reaper(Child);

impl Reaper {
    /// The reaper also removes `dir`.
    pub(crate) fn start(dir: &Path) -> Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", include_str!("reaper.sh"), "reaper"])
            .arg(dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
            .context("cannot start /bin/sh to watch over the Redis server")
    }

    /// Makes `command` run in the reaper's process group.
    pub(crate) fn adopt(&self, command: &mut Command) {
        command.process_group(self.0.id().cast_signed());
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}
