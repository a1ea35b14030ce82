//! Sending batches from the driver's thread, and giving the engine their outcomes.

use std::sync::Arc;

use super::shared::Shared;
use crate::protocol::{Batch, ClientEvent, Severity, StoreError, all_failed};
use crate::store::Pipeline;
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
            let outcomes = match shared.check_contact().await {
                Ok(()) => (catch_panic(shared.store.execute(&batch.requests)).await)
                    .map_err(|cause| shared.report_panic(cause)),
                Err(error) => Err(error),
            };
            let outcomes = outcomes.unwrap_or_else(|error| all_failed(&batch.requests, error));
            shared.change(|engine| engine.handle_replies(&batch, outcomes));
        });
    }

    async fn send_pipeline(self: Arc<Self>, pipeline: Pipeline) {
        let Some(redis) = self.store.redis() else {
            return;
        };
        let replies = catch_panic(redis.execute_pipeline(&pipeline)).await;
        let replies = replies.unwrap_or_else(|cause| {
            let error = self.report_panic(cause);
            let fail = |(batch, _): &(Batch, _)| Some(all_failed(&batch.requests, error.clone()));
            pipeline.batches.iter().map(fail).collect()
        });
        let mut returned = Vec::new();
        self.change(|engine| {
            for ((batch, _), outcomes) in pipeline.batches.into_iter().zip(replies) {
                match outcomes {
                    Some(outcomes) => engine.handle_replies(&batch, outcomes),
                    None => returned.push(batch),
                }
            }
        });
        returned.into_iter().for_each(|batch| self.dispatch(batch));
    }

    /// Returns the error for the requests whose task has panicked.
    fn report_panic(&self, cause: String) -> StoreError {
        let error = StoreError::new(Severity::Unknown, format_args!("internal error: {cause}"));
        let task = "request";
        (self.reporter).client_event(ClientEvent::TaskPanicked { task, cause });
        error.after_sending()
    }
}
