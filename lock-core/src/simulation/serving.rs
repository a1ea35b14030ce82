//! How a server answers.

use std::rc::Rc;

use super::message::{self, Answer, Body, Call, Message, Reply};
use super::plan::Shape;
use super::rules::{pushes, revivals};
use super::site::Site;
use super::view::range_of;
use super::world::World;
use super::{replication, stored};
use crate::protocol::StoreError;
use crate::store::redis::marker;

impl Site {
    fn run(&mut self, world: &World, request: &Message, call: &Call, session: u64) -> Reply {
        let (now, server) = (world.now(), request.server);
        let node = &mut self.nodes[server];
        if node.is_down {
            return message::refusal();
        } else if node.session != session {
            return Err(StoreError::transient("connection reset").after_sending());
        }
        let facts = || node.facts(now, &world.plan).into();
        let mut answer = Answer {
            facts: (call.wants_facts && call.wait.is_none()).then(facts),
            view: node.view,
            evictions: node.evictions,
            was_flushed: node.was_flushed,
            ..Answer::default()
        };
        let Some(words) = call.script.as_ref().map(stored::words) else {
            return Ok(answer);
        };
        let range = range_of(self.shape, words[3]);
        if self.shape == Shape::Cluster && node.view.owners[range] != server {
            // MOVED, as the gate sees it.
            return Err(StoreError::stale_pass());
        } else if node.follows.is_some() {
            return message::server_error("READONLY You can't write against a read only replica.");
        }
        let time = node.clock.read(now);
        answer.value = stored::execute(node.at(now), &words);
        let is_stored = || {
            let stored = marker::read(answer.value.clone());
            stored.is_ok_and(|(text, _)| words.last() == Some(&text.as_bytes()))
        };
        if call.is_strangers_marker
            && is_stored()
            && world.excuses.borrow_mut().meet_stranger(server)
        {
            world.note(|| format!("FAULT a stranger is first to find s{server} flushed"));
            node.closed_until = Default::default();
        }
        revivals::check_confirmed(&mut node.data, request.process, call, &answer.value);
        revivals::check_late(&mut node.data, time, request.process, call, &words);
        answer.is_too_soon = now < node.closed_until[range];
        node.offset += 1;

        self.latest_time = self.latest_time.max(time);
        for (channel, text) in node.data.take_published() {
            // No simulated caller waits for a latch.
            let Some(process) = stored::process_in(str::from_utf8(&channel).unwrap()) else {
                continue;
            };
            pushes::check_counted(&mut node.data, &text);
            if let Some(tokens) = stored::tokens_in(&text).filter(|_| answer.is_too_soon) {
                self.pushed_too_soon
                    .insert(*tokens.start(), (server, range));
            }
            // The sender's own waiter may have taken its whole lease in the same call.
            if process != request.process {
                pushes::check_length(&mut node.data, &text, self.latest_time - time);
            }
            // A subscriber may be left with any server.
            world.post(Message::new(process, server, Body::Notice(text)));
        }
        if !matches!(self.shape, Shape::Quorum(_)) && self.truth.owners[range] != server {
            world.excuses.borrow_mut().lose_writes(now);
        }
        world.count("script calls");
        replication::tell_replicas(world, self, server);
        Ok(answer)
    }
}

impl World {
    /// Runs a request, and posts its reply and its notices.
    pub(super) fn serve(self: &Rc<Self>, request: Message) {
        let Body::Request { call, session, .. } = &request.body else {
            unreachable!("only requests go to a server");
        };
        let notices_from = self.outbox.borrow().len();
        let reply = self.site.borrow_mut().run(self, &request, call, *session);
        match (reply, call.wait) {
            (Ok(answer), Some(wait)) => {
                replication::answer_once_copied(self, request, answer, wait)
            }
            (reply, _) => {
                let outbox = &mut *self.outbox.borrow_mut();
                outbox.splice(notices_from..notices_from, request.answer(reply));
            }
        }
    }
}
