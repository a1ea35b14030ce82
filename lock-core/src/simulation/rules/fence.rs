//! No update is lost under the check of `docs/guarantees.md`. No fault excuses that.

/// A row with the columns `fence` and `holder`.
#[derive(Clone, Default)]
pub(crate) struct Row {
    fence: u64,
    holder: String,
    balance: u64,
}

impl Row {
    fn admits(&mut self, token: u64, id: &str) -> bool {
        let admitted = self.fence < token || (self.fence == token && self.holder == id);
        if admitted {
            self.fence = token;
            id.clone_into(&mut self.holder);
        }
        admitted
    }

    pub(crate) fn read(&mut self, token: u64, id: &str) -> Option<u64> {
        self.admits(token, id).then_some(self.balance)
    }

    /// Stores one more than what the hold has `read`. Returns whether it was admitted.
    pub(crate) fn write(&mut self, token: u64, id: &str, read: u64) -> bool {
        let admitted = self.admits(token, id);
        if admitted {
            assert!(
                self.balance == read,
                "the write with token {token} loses an update"
            );
            self.balance = read + 1;
        }
        admitted
    }
}
