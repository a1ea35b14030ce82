//! Makes a log subscriber or a metrics recorder block or panic on chosen text.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use crate::eventually;

/// The tripwires of one subscriber or recorder, which shows all that it receives to [`pass`](Self::pass).
#[derive(Default)]
pub struct Tripwires(Mutex<Vec<Arc<Wire>>>);

/// What happens to the thread that trips a wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Until the [`Tripwire`] is dropped.
    Block,
    Panic,
}

/// In force until it is dropped.
#[must_use]
pub struct Tripwire(Arc<Wire>);

struct Wire {
    words: Vec<String>,
    mishap: Mishap,
    armed: AtomicBool,
    tripped: AtomicBool,
}

impl Tripwires {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Any text that contains every one of `words` trips the wire.
    pub fn set(&self, mishap: Mishap, words: &[&str]) -> Tripwire {
        let wire = Arc::new(Wire {
            words: words.iter().map(ToString::to_string).collect(),
            mishap,
            armed: AtomicBool::new(true),
            tripped: AtomicBool::new(false),
        });
        self.0.lock().unwrap().push(Arc::clone(&wire));
        Tripwire(wire)
    }

    pub fn pass(&self, text: &str) {
        let catches = |wire: &&Arc<Wire>| {
            wire.armed.load(Ordering::SeqCst) && wire.words.iter().all(|word| text.contains(word))
        };
        let Some(wire) = self.0.lock().unwrap().iter().find(catches).cloned() else {
            return;
        };
        wire.tripped.store(true, Ordering::SeqCst);
        if wire.mishap == Mishap::Panic {
            // Without the hook, whose backtrace would take long.
            panic::resume_unwind(Box::new("panicking on purpose"));
        }
        while wire.armed.load(Ordering::SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Tripwire {
    /// Waits until a thread has met the mishap.
    pub async fn tripped(&self) {
        eventually(&format!("{:?} is reported", self.0.words), || {
            self.0.tripped.load(Ordering::SeqCst)
        })
        .await;
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.0.armed.store(false, Ordering::SeqCst);
    }
}
