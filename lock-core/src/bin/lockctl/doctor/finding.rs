//! What a check found, and what that means.

use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ok,
    /// The server would not say.
    Unknown,
    /// Locks work, but are slower, or unsafe after a fault.
    Warning,
    /// Locks do not work, or are unsafe with no fault at all.
    Danger,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Warning => "warning",
            Self::Danger => "danger",
        }
    }
}

pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub found: String,
    pub meaning: &'static str,
}

impl Finding {
    pub fn about(check: &'static str, found: impl Display) -> Observation {
        Observation {
            check,
            found: found.to_string(),
        }
    }
}

/// A fact that has yet to be judged.
pub struct Observation {
    check: &'static str,
    found: String,
}

impl Observation {
    pub fn ok(self, meaning: &'static str) -> Finding {
        self.judge(Level::Ok, meaning)
    }

    pub fn unknown(self, meaning: &'static str) -> Finding {
        self.judge(Level::Unknown, meaning)
    }

    pub fn warning(self, meaning: &'static str) -> Finding {
        self.judge(Level::Warning, meaning)
    }

    pub fn danger(self, meaning: &'static str) -> Finding {
        self.judge(Level::Danger, meaning)
    }

    fn judge(self, level: Level, meaning: &'static str) -> Finding {
        Finding {
            check: self.check,
            level,
            found: self.found,
            meaning,
        }
    }
}
