//! The faults in force and the counts, shared by a proxy's handle and its connections.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::request::Request;
use super::{Aftermath, Times};

pub(super) type LinkId = u64;

#[derive(Default)]
pub(super) struct State {
    pub target: Option<u16>,
    pub refusing: bool,
    pub silent: bool,
    pub request_delay: Duration,
    pub reply_delay: Duration,
    pub reply_byte_time: Duration,
    pub traps: Vec<Armed>,
    pub links: HashMap<LinkId, Link>,
    pub accepted: u64,
    pub requests: u64,
    pub word_counts: HashMap<Vec<u8>, u64>,
}

/// One open connection. It closes when it leaves [`State::links`].
#[derive(Default)]
pub(super) struct Link {
    pub subscriber: bool,
    /// Nothing passes in either direction.
    pub silent: bool,
    /// What the server sends next is lost, with this aftermath.
    pub reply_trap: Option<(Aftermath, Arc<AtomicBool>)>,
}

#[derive(Clone)]
pub(super) struct Armed {
    pub word: String,
    pub effect: Effect,
    pub times: Times,
    pub sprung: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    LoseRequest(Aftermath),
    LoseReply(Aftermath),
    FailRequest(&'static str),
    FailReply(&'static str),
}

impl State {
    /// Counts a request, and springs the first trap that it matches. Returns what the server gets
    /// in the place of the request, if the trap changes that.
    pub fn observe(&mut self, id: LinkId, request: &Request) -> Option<Vec<u8>> {
        self.requests += 1;
        // Names and owner ids would make the table grow without end.
        let plain_words = request.words.iter();
        for word in plain_words.filter(|word| word.iter().all(u8::is_ascii_alphabetic)) {
            *self
                .word_counts
                .entry(word.to_ascii_lowercase())
                .or_default() += 1;
        }
        let link = self.links.get_mut(&id)?;
        link.subscriber |= request.subscribes();
        if link.silent || link.reply_trap.is_some() {
            return None;
        }
        let index = self.traps.iter().position(|trap| request.has(&trap.word))?;
        let trap = match self.traps[index].times {
            Times::Once => self.traps.remove(index),
            Times::UntilHealed => self.traps[index].clone(),
        };
        // The server itself gives the error, which keeps the replies in order.
        let raise = |error| {
            trap.sprung.store(true, Ordering::SeqCst);
            packed(("EVAL", "return {err = ARGV[1]}", 0, error))
        };
        match trap.effect {
            Effect::LoseRequest(aftermath) => self.spring(id, aftermath, &trap.sprung),
            Effect::LoseReply(aftermath) => link.reply_trap = Some((aftermath, trap.sprung)),
            Effect::FailRequest(error) => return Some(raise(error)),
            Effect::FailReply(error) => {
                let mute = packed(("CLIENT", "REPLY", "SKIP"));
                return Some([&mute, request.bytes, &raise(error)].concat());
            }
        }
        None
    }

    /// Springs the trap that waits for this link's next reply, if there is one.
    pub fn observe_reply(&mut self, id: LinkId) {
        let trap = self
            .links
            .get_mut(&id)
            .and_then(|link| link.reply_trap.take());
        if let Some((aftermath, sprung)) = trap {
            self.spring(id, aftermath, &sprung);
        }
    }

    /// Whether the link is open, but its traffic has to wait.
    pub fn holds_back(&self, id: LinkId) -> bool {
        self.links
            .get(&id)
            .is_some_and(|link| self.silent || link.silent)
    }

    fn spring(&mut self, id: LinkId, aftermath: Aftermath, sprung: &AtomicBool) {
        match aftermath {
            Aftermath::Reset => drop(self.links.remove(&id)),
            Aftermath::Silence => drop(self.links.entry(id).and_modify(|link| link.silent = true)),
        }
        sprung.store(true, Ordering::SeqCst);
    }
}

fn packed(command: impl redis::ToRedisArgs) -> Vec<u8> {
    redis::Cmd::new().arg(command).get_packed_command()
}
