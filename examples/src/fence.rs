//! What a holder sends with each read and write, so that the data can refuse other holders.

use lock_core::Held;

/// A hold's token and id. Data admits a greater token than it has stored, or the same hold again.
pub struct Fence {
    token: u64,
    id: String,
}

impl Fence {
    /// The fence of `held`'s lock.
    pub fn of(held: &Held) -> Self {
        Self {
            token: held.token(),
            id: held.id(),
        }
    }

    /// A script's arguments: the token and the id, or 0 and an empty id outside the lock.
    pub fn args(fence: Option<&Self>) -> (u64, &str) {
        fence.map_or((0, ""), |fence| (fence.token, &fence.id))
    }
}
