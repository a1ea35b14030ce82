//! Catching signals.

use std::future::poll_fn;
use std::task::Poll;

use nix::sys::signal::{SIGCHLD, SIGCONT, SigSet};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::exit::Failure;

/// The signals that would end this process with the lock taken.
pub const ENDING: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

/// The signals that matter only once there is a command.
pub const JOB_CONTROL: [Signal; 4] = [Signal::CHILD, Signal::TSTP, Signal::CONT, Signal::WINCH];

/// A caller's blocked signals are inherited, and these two tell that the command has ended or may
/// go on. Call it once the command has started, so that it gets the caller's mask unchanged.
pub fn unblock_essential() {
    // It fails only for an unknown operation.
    let _ = (SigSet::from(SIGCHLD) | SIGCONT).thread_unblock();
}

#[derive(Default)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Leaves alone what the caller ignores, as `nohup` does, so that the command ignores it too.
    pub fn catch(&mut self, signals: &[Signal]) -> Result<(), Failure> {
        let ignored = ignored_mask().unwrap_or(0);
        for &signal in signals {
            if signal == Signal::CHILD || ignored >> (signal.as_raw() - 1) & 1 == 0 {
                let stream = unix::signal(SignalKind::from_raw(signal.as_raw()))
                    .map_err(|error| Failure::system("catch signals", error))?;
                self.0.push((signal, stream));
            }
        }
        Ok(())
    }

    /// It is cancel safe.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut streams = self.0.iter_mut();
            streams
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Only Linux tells this without `unsafe`.
fn ignored_mask() -> Option<u128> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}
