//! A process's hold on the world: its tasks, its timers and its way to the servers.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::message::{Body, Call, Message, Reply};
use super::plan::Shape;
use super::process::Process;
use super::stored;
use super::tasks::Role;
use super::view::range_of;
use super::world::World;
use crate::protocol::TakenLock;
use crate::util::Timestamp;

#[derive(Clone)]
pub(super) struct Link {
    pub(super) world: Rc<World>,
    pub(super) process: Rc<Process>,
}

impl Link {
    /// The line to the primary of the lock `name`, if there is no quorum.
    pub(super) fn line_for(&self, name: &str) -> usize {
        match self.world.plan.shape {
            Shape::Cluster => {
                self.process.view.borrow().owners[range_of(Shape::Cluster, &stored::key(name))]
            }
            _ => 0,
        }
    }

    pub(super) fn spawn(&self, role: Role, task: impl AsyncFnOnce(Self) + 'static) {
        let link = self.clone();
        self.world
            .tasks
            .spawn(&self.process.host, role, async move { task(link).await });
    }

    pub(super) async fn ask(
        &self,
        server: usize,
        session: u64,
        call: Call,
        is_upkeep: bool,
    ) -> Reply {
        let (reply_to, reply) = oneshot::channel();
        let body = Body::Request {
            call: Rc::new(call),
            session,
            reply_to: Some(reply_to),
        };
        self.world.post(Message {
            is_upkeep,
            ..Message::new(self.process.host.id, server, body)
        });
        match reply.await {
            Ok(reply) => reply,
            // Nobody tells a client that its message was lost.
            Err(_) => pending().await,
        }
    }

    /// What `inspect`, `list` and `watch` would read at this moment, from each server that counts.
    pub(super) fn look_at(&self, name: &str) -> Vec<Option<TakenLock>> {
        let (site, now) = (&mut *self.world.site.borrow_mut(), self.world.now());
        let servers = site.homes(name).into_iter();
        let look =
            |server: usize| stored::inspect(site.nodes[server].at(now), &self.process.wire, name);
        servers.map(look).collect()
    }

    pub(super) async fn within<T>(
        &self,
        limit: Option<Duration>,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let deadline = limit.map(|limit| Timestamp::now() + limit);
        self.process.driver().before(deadline, future).await
    }
}
