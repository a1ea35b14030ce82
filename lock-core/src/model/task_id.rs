//! Who is calling, so that a task that waits for itself can be told so.

/// A task, or its thread outside a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskId {
    Task(tokio::task::Id),
    Thread(std::thread::ThreadId),
}

impl TaskId {
    pub(crate) fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(std::thread::current().id()), Self::Task)
    }
}
