//! Telling a forked child from its parent.
//!
//! A child has the parent's sockets and memory, but not its threads, so any mutex may be locked for
//! good. It must touch none of them.

/// The process in which this value was made. Asking costs no system call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Process(forkguard::Guard);

impl Process {
    /// Whether the caller runs in a process that was forked from that one.
    pub(crate) fn is_forked_child(&self) -> bool {
        self.0.clone().detected_fork()
    }
}
