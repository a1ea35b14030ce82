//! Bringing the hold count in the store into line with the local one.

use super::{CountSync, Hold, Need, Next};
use crate::engine::context::Context;
use crate::engine::interface::Confirmation;
use crate::protocol::{Action, Outcome, Request};

impl Hold {
    pub(in crate::engine::key) fn count_request(&mut self, cx: &Context) -> Request {
        self.count = CountSync::Sent;
        for (need, _) in &mut self.callers {
            if *need == Need::NextCount {
                *need = Need::SentCount;
            }
        }
        let count = self.state().count();
        let ttl = self.ask_for(cx.now, self.renewed_ttl());
        let action = if self.stored.is_downgraded {
            Action::Downgrade { count, ttl }
        } else {
            Action::Count { count, ttl }
        };
        self.stored.request(cx.name, action)
    }

    pub(in crate::engine::key) fn on_count_reply(
        &mut self,
        cx: &mut Context,
        outcome: Outcome,
    ) -> Next {
        let (confirmation, next) = match outcome {
            Outcome::Gone => return self.on_missing_key(),
            Outcome::Failed(error) => {
                self.failures = self.failures.saturating_add(1);
                // If it runs late, it leaves a wrong count.
                self.window.forbid();
                (
                    Confirmation::Failed(error),
                    CountSync::RetryAt(cx.now + cx.backoff(self.failures)),
                )
            }
            _ => (Confirmation::Done, CountSync::Stored),
        };
        if self.count == CountSync::Sent {
            self.count = next;
        }
        self.answer_callers(cx, &confirmation, |need| need == Need::SentCount);
        Next::Continue
    }
}
