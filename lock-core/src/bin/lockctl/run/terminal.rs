//! Lending the controlling terminal to the command's process group.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{Pid, getpgrp, getpid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

pub struct Terminal {
    device: File,
    borrower: Pid,
}

impl Terminal {
    /// Call it once the command has started, or it would inherit the blocked signal.
    pub fn open(borrower: Pid) -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        // Otherwise taking the terminal back, from the background, would stop this process.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        Some(Self { device, borrower })
    }

    /// Whether this process is in the foreground.
    pub fn is_ours(&self) -> bool {
        tcgetpgrp(&self.device) == Ok(getpgrp())
    }

    /// Whether no script or pipeline shares the foreground with this process.
    pub fn is_ours_alone(&self) -> bool {
        self.is_ours() && getpgrp() == getpid() && stdin().is_terminal() && stdout().is_terminal()
    }

    fn is_lent(&self) -> bool {
        tcgetpgrp(&self.device) == Ok(self.borrower)
    }

    /// Returns whether the borrower has it now. A background job has no terminal to lend.
    pub fn lend(&self) -> bool {
        self.is_lent() || (self.is_ours() && tcsetpgrp(&self.device, self.borrower).is_ok())
    }

    pub fn take_back(&self) {
        if self.is_lent() {
            // It fails only if the terminal has hung up.
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
