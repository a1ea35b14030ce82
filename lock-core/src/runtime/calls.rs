//! The calls that a task makes on the engine and then awaits.
//!
//! If such a call leads to the client's only round, the task sends that itself on a direct socket,
//! and reads the reply, and any grant that is pushed there, while it awaits its [`Answer`].

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::shared::{Shared, State, WaitResult};
use crate::engine::{AcquireRequest, Confirmation, Exit, Update};
use crate::model::{Error, Name, Result};
use crate::protocol::{Batch, StoreError, WaiterId};
use crate::store::{DirectReply, Receipt, Route};
use crate::util::Timestamp;

/// The engine's answer to a call, or `None` if it has stopped, or has given back a chain's attempt.
pub(crate) struct Answer<'a, T> {
    shared: &'a Arc<Shared>,
    receiver: oneshot::Receiver<T>,
    /// The duty to read a direct socket. Dropping it leaves that to the driver.
    receipt: Option<Receipt>,
}

impl Shared {
    pub(crate) fn acquire(
        self: &Arc<Self>,
        name: &Name,
        request: &Arc<AcquireRequest>,
    ) -> Result<(WaiterId, Answer<'_, WaitResult>)> {
        let (id, answer) = self.call(name, |State { engine, waits, .. }| {
            let id = engine.acquire(name, request.clone(), waits.next());
            let receiver = id.is_ok().then(|| waits.add());
            (id, receiver)
        });
        Ok((id?, answer.ok_or_else(|| self.why_unanswered())?))
    }

    /// Starts a chain over the first of `names`, or over none of them.
    pub(crate) fn acquire_chain(
        self: &Arc<Self>,
        names: &[&Name],
        request: &AcquireRequest,
    ) -> Vec<(WaiterId, Answer<'_, WaitResult>)> {
        let mut answers = Vec::new();
        let (ids, deferred) = self.change_state(|State { engine, waits, .. }| {
            engine.acquire_chain(names, request, || {
                let caller = waits.next();
                answers.push(Answer {
                    shared: self,
                    receiver: waits.add(),
                    receipt: None,
                });
                caller
            })
        });
        self.carry_out(deferred);
        ids.into_iter().zip(answers).collect()
    }

    pub(crate) fn update(
        self: &Arc<Self>,
        name: &Name,
        id: WaiterId,
        update: Update,
    ) -> Option<Answer<'_, Confirmation>> {
        let ((), answer) = self.call(
            name,
            |State {
                 engine, updates, ..
             }| {
                engine.update(name, id, update, updates.next());
                ((), Some(updates.add()))
            },
        );
        answer
    }

    /// There is an answer to await if the store is being told.
    pub(crate) fn exit(
        self: &Arc<Self>,
        name: &Name,
        id: WaiterId,
    ) -> (Exit, Option<Answer<'_, Confirmation>>) {
        self.call(
            name,
            |State {
                 engine, updates, ..
             }| {
                let exit = engine.exit(name, id, Some(updates.next()));
                (exit, exit.asks_the_store().then(|| updates.add()))
            },
        )
    }

    /// Runs a `job` that uses the store but not the engine, on the thread that owns the connections.
    pub(crate) async fn call_store<T, F>(
        self: &Arc<Self>,
        job: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<Result<T, StoreError>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        self.check_running()?;
        let (shared, job) = (self.clone(), job(self.clone()));
        // Inline, the store's deep futures would use up the caller's recursion limit.
        let job: BoxFuture<'_, _> = Box::pin(async move {
            shared.check_contact().await?;
            job.await
        });
        if self.is_on_tokio_clock() {
            // It has no connections, and its runtime may not be running.
            return Ok(job.await);
        }
        self.runtime.spawn(job).await.map_err(Error::defect)
    }

    fn call<R, T>(
        self: &Arc<Self>,
        name: &Name,
        change: impl FnOnce(&mut State) -> (R, Option<oneshot::Receiver<T>>),
    ) -> (R, Option<Answer<'_, T>>) {
        let ((result, receiver, route, batch), deferred) = self.change_state(|state| {
            let (result, receiver) = change(state);
            let mut batch = Batch {
                requests: Vec::new(),
                sent: state.engine.now(),
            };
            let mut route = Route::Driver;
            if receiver.is_some() && state.engine.is_only_round(name) {
                route = self.route_for(name, batch.sent);
            }
            if let Route::Direct(_) = route {
                batch.requests = Vec::with_capacity(2);
                state.engine.poll_round(&mut batch.requests);
            }
            (result, receiver, route, batch)
        });
        let receipt = self.follow(route, batch);
        self.carry_out(deferred);
        (
            result,
            receiver.map(|receiver| Answer {
                shared: self,
                receiver,
                receipt,
            }),
        )
    }

    fn route_for(&self, name: &Name, now: Timestamp) -> Route {
        // A runtime without I/O shows only by a panic, which must be able to unwind.
        let is_allowed = self.settings.direct_socket && cfg!(panic = "unwind");
        match self.store.redis() {
            Some(redis) if is_allowed && self.first_contact.is_made() => redis.route_for(name, now),
            _ => Route::Driver,
        }
    }

    /// Sends `batch`, which has requests only if its route is direct.
    fn follow(self: &Arc<Self>, route: Route, batch: Batch) -> Option<Receipt> {
        match route {
            Route::Direct(lane) if !batch.requests.is_empty() => {
                let sent = self.store.redis()?.send_directly(lane, batch);
                return sent.map_err(|batch| self.dispatch(batch)).ok();
            }
            Route::WantsSocket(node) => self.spawn("direct socket", move |shared| {
                let node = node.clone();
                async move {
                    if let Some(redis) = shared.store.redis() {
                        let deliver = |reply| shared.handle_direct_reply(reply);
                        redis.tend_direct_socket(&node, deliver).await;
                    }
                }
            }),
            Route::Direct(_) | Route::Driver => {}
        }
        None
    }

    fn handle_direct_reply(self: &Arc<Self>, reply: DirectReply) {
        match reply {
            DirectReply::Reply(batch, reply) => self.handle_reply(batch, reply),
            DirectReply::Notice(notice) => self.handle_notice(notice),
        }
    }
}

impl<T> Answer<'_, T> {
    /// Takes the answer if it is there. A later one then wakes nobody, so that a task which brings
    /// its own answer is not polled once more.
    fn poll_quietly(&mut self) -> Poll<Option<T>> {
        let answer = Pin::new(&mut self.receiver).poll(&mut Context::from_waker(Waker::noop()));
        answer.map(Result::ok)
    }

    fn leave_socket(&mut self) {
        if let Some(receipt) = self.receipt.take().filter(|_| !self.shared.is_inherited()) {
            receipt.leave();
        }
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let shared = self.shared;
        while let Some((redis, receipt)) = shared.store.redis().zip(self.receipt.as_ref())
            && let Poll::Ready(reply) = redis.poll_directly(cx, receipt)
        {
            let Some(reply) = reply else {
                self.leave_socket();
                break;
            };
            let early = self.poll_quietly();
            shared.handle_direct_reply(reply);
            if early.is_ready() {
                return early;
            } else if let answer @ Poll::Ready(_) = self.poll_quietly() {
                return answer;
            }
        }
        Pin::new(&mut self.receiver).poll(cx).map(Result::ok)
    }
}

impl<T> Future for Answer<'_, T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        if self.shared.is_inherited() {
            return Poll::Ready(None);
        }
        let answer = ready!(self.poll_answer(cx));
        self.leave_socket();
        Poll::Ready(answer)
    }
}

impl<T> Drop for Answer<'_, T> {
    fn drop(&mut self) {
        self.leave_socket();
    }
}
