//! Sending batches from the driver's thread, and giving the engine their outcomes.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{FusedFuture, FutureExt};

use super::shared::Shared;
use crate::protocol::{Batch, ClientEvent, Outcome, Severity, StoreError, all_failed};
use crate::store::{Pipeline, Reply};
use crate::util::catch_panic;

impl Shared {
    pub(super) fn dispatch_all(self: &Arc<Self>, mut batches: Vec<Batch>) {
        if let Some(redis) = self.store.redis().filter(|_| self.first_contact.is_made()) {
            for pipeline in redis.pipelines(&mut batches) {
                self.runtime.spawn(self.clone().send_pipeline(pipeline));
            }
        }
        batches.into_iter().for_each(|batch| self.dispatch(batch));
    }

    pub(super) fn dispatch(self: &Arc<Self>, batch: Batch) {
        let shared = self.clone();
        self.runtime.spawn(async move {
            let outcomes = shared.execute(&batch).await;
            shared.change(|engine| engine.handle_replies(&batch, outcomes));
        });
    }

    async fn execute(&self, batch: &Batch) -> Vec<Outcome> {
        let outcomes = match self.check_contact().await {
            Ok(()) => (catch_panic(self.store.execute(&batch.requests)).await)
                .map_err(|cause| self.report_panic(cause)),
            Err(error) => Err(error),
        };
        outcomes.unwrap_or_else(|error| all_failed(&batch.requests, error))
    }

    /// Gives the engine the outcomes of a batch that took a shortcut, or sends it the usual way.
    pub(super) fn handle_reply(self: &Arc<Self>, batch: Batch, reply: Reply) {
        match reply {
            Reply::Answered(outcomes) => {
                self.change(|engine| engine.handle_replies(&batch, outcomes))
            }
            Reply::Returned => self.dispatch(batch),
            Reply::Awaited => drop(self.runtime.spawn(self.clone().wake_queue(batch))),
        }
    }

    /// Follows a bare release with the usual one. Its caller waits for that, since a process may exit
    /// next. But the lock is free and waiters also poll, so it succeeds before its timeout in any case.
    async fn wake_queue(self: Arc<Self>, batch: Batch) {
        let mut waking = pin!(self.execute(&batch).fuse());
        let deadline = batch.sent + self.settings.timeout / 2;
        self.before(Some(deadline), &mut waking).await;
        self.change(|engine| engine.handle_replies(&batch, vec![Outcome::Done]));
        if !waking.is_terminated() {
            waking.await;
        }
    }

    async fn send_pipeline(self: Arc<Self>, pipeline: Pipeline) {
        let Some(redis) = self.store.redis() else {
            return;
        };
        let replies = catch_panic(redis.execute_pipeline(&pipeline)).await;
        let replies = replies.unwrap_or_else(|cause| {
            let error = self.report_panic(cause);
            let fail = |(batch, _): &(Batch, _)| {
                Reply::Answered(all_failed(&batch.requests, error.clone()))
            };
            pipeline.batches.iter().map(fail).collect()
        });
        let mut unanswered = Vec::new();
        self.change(|engine| {
            for ((batch, _), reply) in pipeline.batches.into_iter().zip(replies) {
                match reply {
                    Reply::Answered(outcomes) => engine.handle_replies(&batch, outcomes),
                    reply => unanswered.push((batch, reply)),
                }
            }
        });
        for (batch, reply) in unanswered {
            self.handle_reply(batch, reply);
        }
    }

    /// Returns the error for the requests whose task has panicked.
    fn report_panic(&self, cause: String) -> StoreError {
        let error = StoreError::new(Severity::Unknown, format_args!("internal error: {cause}"));
        let task = "request";
        (self.reporter).client_event(ClientEvent::TaskPanicked { task, cause });
        error.after_sending()
    }
}
