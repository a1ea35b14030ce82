//! Sending beats: once a second, and when a request needs one.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::primary::Primary;
use super::state::Gate;
use crate::protocol::{ClientEvent, Notice, StoreError};
use crate::trust::{Doubt, Report};
use crate::util::{Timestamp, locked, sleep_until};

/// Other clients that notice the same thing change the marker too, and each takes a new look.
const MAX_LOOKS: usize = 4;

impl Gate {
    /// Runs until it is dropped.
    pub(crate) async fn keep_beating(&self, primary: &impl Primary) {
        while self.rules.grace.is_zero() {
            sleep_until(Timestamp::now() + self.rules.beat()).await;
            primary.ping().await;
        }
        let mut beats = FuturesUnordered::new();
        loop {
            if Timestamp::now() >= self.next_beat() {
                beats.push(self.beat(primary, self.begin_beat(), false));
            }
            tokio::select! {
                biased;
                Some(_) = beats.next() => {}
                () = sleep_until(self.next_beat()) => {}
            }
        }
    }

    fn next_beat(&self) -> Timestamp {
        let (state, interval) = (locked(&self.state), self.rules.beat());
        let ((latest, begun), (answered, last_answer)) = (state.begun, state.answered);
        // While trust runs out, a beat that has no answer is not waited for: it may be lost.
        let is_urgent = answered < latest && begun < last_answer + self.rules.grace;
        let next = begun + if is_urgent { interval / 4 } else { interval };
        let grace_ends = state.monitor.grace().map(|grace| grace.ends);
        match grace_ends.filter(|ends| *ends > begun) {
            _ if latest == 0 => Timestamp::START,
            Some(ends) => next.min(ends),
            None => next,
        }
    }

    fn begin_beat(&self) -> u64 {
        let begun = &mut locked(&self.state).begun;
        *begun = (begun.0 + 1, Timestamp::now());
        begun.0
    }

    /// Waits for a beat that begins after this call. Callers of the same moment share one.
    pub(crate) async fn refresh(&self, primary: &impl Primary) -> Result<(), StoreError> {
        let (latest, begun) = locked(&self.state).begun;
        let shared = async {
            let mut ended = self.ended.subscribe();
            let later = ended.wait_for(|(number, _)| *number > latest).await;
            later.map_or(Ok(()), |later| later.1.clone())
        };
        let own = async {
            let _turn = self.turn.lock().await;
            if self.ended.borrow().1.is_err() {
                sleep_until(begun + self.rules.beat() / 20).await;
            }
            self.beat(primary, self.begin_beat(), false).await
        };
        tokio::select! {
            biased;
            result = shared => result,
            result = own => result,
        }
    }

    /// Has every client check its holds here after its next beat.
    pub(super) async fn count_forced_release(
        &self,
        primary: &impl Primary,
    ) -> Result<(), StoreError> {
        self.beat(primary, self.begin_beat(), true).await
    }

    /// How much of a grace goes with the slots that `primary` has given away. It changes nothing.
    pub(crate) async fn grace_left(&self, primary: &impl Primary) -> Option<Duration> {
        let report = self.report(primary).await.ok()??;
        Some(locked(&self.state).monitor.grace_left(&report))
    }

    async fn beat(
        &self,
        primary: &impl Primary,
        number: u64,
        is_forced: bool,
    ) -> Result<(), StoreError> {
        let result = match self.settle_marker(primary, number, is_forced).await {
            Ok(Some(report)) => {
                self.vouch(primary, &report).await;
                Ok(())
            }
            other => other.map(drop).map_err(StoreError::before_sending),
        };
        self.ended.send_if_modified(|ended| {
            let is_latest = number > ended.0;
            if is_latest {
                *ended = (number, result.clone());
            }
            is_latest
        });
        result
    }

    /// Gets a report, brings the marker up to date, and tells the monitor. `None` if that was of no use.
    async fn settle_marker(
        &self,
        primary: &impl Primary,
        number: u64,
        mut is_forced: bool,
    ) -> Result<Option<Report>, StoreError> {
        for _ in 0..MAX_LOOKS {
            let Some(report) = self.report(primary).await? else {
                let mut state = locked(&self.state);
                (state.is_mute, state.answered) = (true, state.begun);
                return Ok(None);
            };
            let inherited = self.inherited_grace(primary, &report).await;
            let (answered, (marker, differs)) = {
                let state = locked(&self.state);
                if report.sent < state.answered.1 {
                    // The monitor has seen later facts, against which these would look like an incident.
                    continue;
                }
                let new_id = fastrand::u64(..);
                let revised = (state.monitor).revise(&report, inherited, is_forced, new_id);
                (state.answered, revised)
            };
            if differs {
                let text = marker.to_string();
                let swap = Some((&*report.marker, &*text));
                let stored = primary.call_marker(&report, &report.marker_key, swap);
                if stored.await?.as_ref() != Some(&text) {
                    continue;
                }
                is_forced = false;
                // A flush just before this swap would have left the new place as empty as it was.
                let has_moved = report.elsewhere.iter().any(|(_, text)| !text.is_empty());
                if has_moved && report.marker.is_empty() {
                    continue;
                }
            }
            let mut state = locked(&self.state);
            if report.sent < state.answered.1 {
                return Ok(None);
            } else if state.answered != answered {
                // An earlier beat has come in meanwhile, against which this marker may hide a flush.
                continue;
            }
            (state.is_mute, state.answered) = (false, (number.max(state.answered.0), report.sent));
            let news = state.monitor.observe(&report, marker);
            drop(state);
            if let Some(grace) = news.grace {
                primary.log(ClientEvent::Grace {
                    server: primary.address(),
                    incident: grace.incident,
                    left: grace.ends - report.received,
                });
            }
            if news.is_turning_point {
                primary.notify(Notice::PrimaryChanged);
            }
            return Ok(Some(report));
        }
        Err(StoreError::transient("other clients keep changing its marker").at(primary.address()))
    }

    async fn inherited_grace(&self, primary: &impl Primary, report: &Report) -> Duration {
        let owners = locked(&self.state).monitor.former_owners(report);
        let graces = join_all(Vec::from_iter(
            owners.iter().map(|owner| primary.grace_left_at(owner)),
        ));
        let graces = graces.await.into_iter();
        let longest = graces.map(|left| left.unwrap_or(self.rules.grace)).max();
        longest.unwrap_or_default()
    }

    /// Gathers the evidence that the primary of `report` has not been replaced.
    async fn vouch(&self, primary: &impl Primary, report: &Report) {
        let limit = self.rules.beat() / 4;
        let awaited = locked(&self.state).monitor.awaited_replicas();
        if let Some(replicas) = awaited
            && let Some(facts) = primary.await_replicas(report, replicas, limit).await
        {
            locked(&self.state).monitor.read_offsets(&facts);
        }
        let Some(replicas) = locked(&self.state).monitor.testimony_needed(report) else {
            return locked(&self.state).doubt = None;
        };
        let testimony = primary.testimony(&replicas, 2 * limit).await;
        if primary.connection() != Some(report.connection) {
            // It may be about another primary by now.
            return;
        }
        let mut state = locked(&self.state);
        let verdict = testimony.and_then(|testimony| {
            state.monitor.hear(report, &testimony).map_err(|doubt| {
                if doubt == Doubt::AddressLeadsElsewhere {
                    primary.redial();
                }
                StoreError::transient(doubt)
            })
        });
        let Err(doubt) = verdict else {
            return state.doubt = None;
        };
        let doubt = StoreError::transient(format_args!(
            "it may have been replaced as the primary: a replica is missing, and {doubt}"
        ));
        if state.doubt.is_none() {
            primary.log(ClientEvent::Unvouched(doubt.clone().at(primary.address())));
        }
        state.doubt = Some((doubt, Timestamp::now()));
    }
}
