//! `run`: a command under a lock, like flock(1) across machines.

mod job;
mod options;
mod signals;
mod terminal;

use std::time::Duration;

use lock_core::__private::release_token;
use lock_core::{Client, Error, Guard};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use self::job::Job;
pub use self::options::Options;
use self::signals::Signals;
use crate::connect::Target;
use crate::exit::{Exit, Failure};
use crate::{hint, output};

/// How often to look for processes whose end sends us no signal.
const POLL: Duration = Duration::from_millis(100);
/// How long to wait after KILL. What is left by then is stuck in the kernel, or another user's.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How long a CONT that has already woken this process may take to be seen.
const CONT_PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(target: &Target, options: &Options) -> Result<Exit, Failure> {
    let client = target.client().await?;
    hint::about_pasted_name(target, &client, &options.key).await;
    let lock = options.lock(&client);
    let mut signals = Signals::default();
    signals.catch(&signals::ENDING)?;
    let outcome = tokio::select! {
        biased;
        signal = signals.next() => Err(Exit::Signal(signal.as_raw())),
        guard = lock.acquire() => Ok(guard),
    };
    let result = match outcome {
        Ok(Ok(guard)) => hold(&client, guard, &mut signals, options).await,
        Ok(Err(busy @ Error::Busy { .. })) => {
            if !options.quiet {
                output::warn(busy);
            }
            Ok((options.conflict_exit_code).map_or(Exit::Busy, |code| Exit::Command(code.into())))
        }
        Ok(Err(error)) => Err(error.into()),
        Err(interrupted) => Ok(interrupted),
    };
    client.close(Duration::ZERO).await;
    let interrupt = Signal::INT.as_raw();
    if matches!(result, Ok(Exit::Signal(signal)) if signal == interrupt) {
        // bash goes on with its script after Ctrl-C unless its child died of the signal.
        let _ = signal_hook::low_level::emulate_default_handler(interrupt);
    }
    result
}

async fn hold(
    client: &Client,
    guard: Guard,
    signals: &mut Signals,
    options: &Options,
) -> Result<Exit, Failure> {
    signals.catch(&signals::JOB_CONTROL)?;
    let mut exit = None;
    if guard.is_held() {
        let mut job = match Job::start(&options.command, &guard) {
            Ok(job) => job,
            Err(failure) => {
                // A release would leave the key taken, and keep the hosts out that can run it.
                if !options.min_hold.is_zero()
                    && let Err(error) = release_token(client, &options.key, guard.token()).await
                {
                    output::warn(format_args!(
                        "the lock may stay taken until --min-hold ends: {error}"
                    ));
                }
                return Err(failure);
            }
        };
        signals::unblock_essential();
        exit = supervise(&mut job, &guard, signals, options.kill_after).await;
        if exit.is_none() {
            stop(&mut job, options.kill_after).await;
        }
    }
    let lost = |reason: &str, aftermath| {
        let message = format!("lock {:?} was lost: {reason}; {aftermath}", options.key);
        Failure::new(Exit::Lost, message)
    };
    match (guard.release().await, exit) {
        (Ok(()), Some(exit)) => Ok(exit),
        (Err(Error::Lost { reason, .. }), Some(_)) => Err(lost(
            &reason,
            "the command ran to its end, perhaps unprotected",
        )),
        (Err(error), Some(exit)) => {
            output::warn(format_args!(
                "the lock may stay taken until its lease ends: {error}"
            ));
            Ok(exit)
        }
        (Err(Error::Lost { reason, .. }), None) => Err(lost(&reason, "the command was stopped")),
        (_, None) => Err(lost("its hold ended", "the command was stopped")),
    }
}

/// Passes signals on until the job ends. Returns `None` if the lock is lost first.
async fn supervise(
    job: &mut Job,
    guard: &Guard,
    signals: &mut Signals,
    kill_after: Duration,
) -> Option<Exit> {
    let mut explained = false;
    loop {
        if let Some(exit) = job.outcome() {
            return Some(exit);
        }
        job.follow_stop();
        // The clock is asked too: after a suspension, the watchdog may not have run yet.
        if !guard.is_held() {
            return None;
        }
        job.resume_if_due();
        tokio::select! {
            biased;
            () = guard.lost() => return None,
            signal = signals.next() => job.pass_on(signal),
            () = sleep(CONT_PATIENCE), if job.is_awaiting_shell() => {
                output::warn("ending the command: it needs the terminal, and no shell can give it");
                stop(job, kill_after).await;
            }
            () = sleep(POLL), if job.is_winding_down() => {
                if !std::mem::replace(&mut explained, true) {
                    output::warn(format_args!("keeping the lock until process group {} has ended", job.group()));
                }
            }
        }
    }
}

async fn stop(job: &mut Job, kill_after: Duration) {
    for (signal, patience) in [(Signal::TERM, kill_after), (Signal::KILL, KILL_PATIENCE)] {
        job.end_with(signal);
        let ended = async {
            while job.outcome().is_none() {
                sleep(POLL / 10).await;
            }
        };
        if timeout(patience, ended).await.is_ok() {
            return;
        }
    }
    output::warn("some of the command's processes could not be killed");
}
