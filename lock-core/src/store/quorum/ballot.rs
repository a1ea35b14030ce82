//! One batch before a quorum: what each server is asked, and what their answers add up to. No I/O.

use std::sync::Arc;

use super::reader_tokens;
use super::tally::{self, Progress};
use crate::protocol::{Outcome, Request};

#[derive(Clone)]
pub(crate) struct Ballot {
    requests: Arc<[Request]>,
    servers: usize,
}

impl Ballot {
    pub(crate) fn new(requests: &[Request], servers: usize) -> Self {
        let reserve = |request| reader_tokens::reserve(request, servers);
        let requests = requests.iter().map(reserve).collect();
        Self { requests, servers }
    }

    /// What goes to each server.
    pub(crate) fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// One server's outcomes, as they are counted.
    pub(crate) fn votes_of(&self, server: usize, mut outcomes: Vec<Outcome>) -> Vec<Outcome> {
        reader_tokens::pick(&self.requests, &mut outcomes, server, self.servers);
        outcomes
    }

    pub(crate) fn progress(&self, answers: &[Vec<Outcome>]) -> Progress {
        if answers.len() < tally::majority(self.servers) {
            return Progress::Open;
        }
        let of_each = self.tallies(answers).map(|(progress, _)| progress);
        of_each.min().unwrap_or(Progress::Decided)
    }

    /// One outcome for each request, if no more answers come.
    pub(crate) fn outcomes(&self, answers: &[Vec<Outcome>]) -> Vec<Outcome> {
        self.tallies(answers).map(|(_, outcome)| outcome).collect()
    }

    fn tallies(&self, answers: &[Vec<Outcome>]) -> impl Iterator<Item = (Progress, Outcome)> {
        self.requests.iter().enumerate().map(|(index, request)| {
            let votes = Vec::from_iter(answers.iter().filter_map(|votes| votes.get(index)));
            tally::tally(self.servers, request.action, &votes)
        })
    }
}
