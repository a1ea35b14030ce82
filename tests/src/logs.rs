use std::io::{self, Write};
use std::sync::{Mutex, Once};

use tracing::Level;

use crate::{Mishap, Tripwire, Tripwires};

static RECORDED: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static TRIPWIRES: Tripwires = Tripwires::new();

/// What the whole process has logged, at every level, since [`Logs::capture`].
///
/// The library logs from its own threads, so the lines of parallel tests are mixed:
/// look for a name or a port that only one test uses.
pub struct Logs {
    start: usize,
}

impl Logs {
    /// Installs the global subscriber on first use.
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt()
                .with_max_level(Level::TRACE)
                .with_writer(|| Recorder)
                .init();
        });
        Self {
            start: RECORDED.lock().unwrap().len(),
        }
    }

    /// Makes the subscriber block or panic on each line that contains every one of `words`.
    pub fn tripwire(&self, mishap: Mishap, words: &[&str]) -> Tripwire {
        TRIPWIRES.set(mishap, words)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&RECORDED.lock().unwrap()[self.start..]).into_owned()
    }

    /// The lines that contain every one of `words`. A line holds its level too, such as `WARN`.
    pub fn lines_with(&self, words: &[&str]) -> Vec<String> {
        self.text()
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .map(str::to_owned)
            .collect()
    }

    /// Whether one line contains every one of `words`.
    pub fn contains(&self, words: &[&str]) -> bool {
        !self.lines_with(words).is_empty()
    }
}

struct Recorder;

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TRIPWIRES.pass(&String::from_utf8_lossy(bytes));
        RECORDED.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
