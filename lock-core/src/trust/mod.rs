//! One holder, even when a server forgets: the rules, as a state machine with no I/O and no clock.
//!
//! > A primary that may have forgotten a lock grants nothing for `grace`. A holder relies on one copy
//! > of its lock for less than `grace`.
//!
//! A client has a [`Monitor`] for each primary, and feeds it a *beat* about once a second:
//!
//! 1. The primary sends a [`Report`] of itself and of its *marker*. [`revise`](Monitor::revise) says
//!    what the marker should be. If the primary may have forgotten, that begins a grace (`grace.rs`).
//! 2. Once that is stored, [`observe`](Monitor::observe) takes it in. After a grace, a forced release
//!    or a move of slots, a new *era* begins, and the holds of the old one must be confirmed anew.
//! 3. The replicas' [offsets](Monitor::read_offsets), or else [testimony](Monitor::hear), show that
//!    no other primary has taken this one's place. That extends the era's trust (`vouching.rs`).
//!
//! Requests then ask it for a [`Pass`].
//!
//! # Why it is safe
//!
//! Say that a primary forgets, or is replaced, at the time F. No beat that is sent after F extends the
//! old era, so its holders stop before F + `grace`. Every grace begins at F or later.

mod grace;
mod marker;
mod report;
mod rules;
mod vouching;

use std::collections::BTreeSet;
use std::time::Duration;

use self::grace::{Inquiry, LastBeat};
pub(crate) use self::marker::{MARKER_TTL, Marker};
pub(crate) use self::report::{ConnectionId, Facts, Membership, Replica, Report, Testimony};
pub(crate) use self::rules::Rules;
pub(crate) use self::vouching::Doubt;
use self::vouching::Evidence;
use crate::model::{EraEnd, Incident, Trust, lease};
use crate::util::Timestamp;

#[derive(Debug)]
pub(crate) struct Monitor {
    rules: Rules,
    last: Option<LastBeat>,
    /// That of the present era.
    trust: Trust,
    evidence: Evidence,
    /// The grace that the last beat showed. Only a later beat ends it.
    grace: Option<Grace>,
    /// Who had its slots before its first beat, as far as this client has seen.
    predecessors: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grace {
    pub(crate) incident: Incident,
    /// By then it has surely ended, unless another has begun.
    pub(crate) ends: Timestamp,
}

/// What a beat has changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct News {
    /// A grace that this client had not heard of. It may be over already.
    pub(crate) grace: Option<Grace>,
    /// An era or a grace has ended, so holders and waiters should ask again.
    pub(crate) is_turning_point: bool,
}

/// On what terms requests may go to the primary.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    /// Only this one is known to lead to it.
    pub(crate) connection: ConnectionId,
    /// For whatever it confirms.
    pub(crate) trust: Trust,
    pub(crate) closed: Option<Closed>,
    /// Whether the last beat showed the requests' hash slot as its own.
    pub(crate) covers_slot: bool,
    /// On a server that can evict, a grant counts only if its count of evictions is still this.
    pub(crate) evictions: Option<u64>,
}

/// Why no grant would count now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Closed {
    Grace(Grace),
    Unvouched,
}

/// The primary's side.
impl Monitor {
    pub(crate) fn new(rules: Rules) -> Self {
        Self {
            rules,
            last: None,
            trust: Trust::default(),
            evidence: Evidence::default(),
            grace: None,
            predecessors: BTreeSet::new(),
        }
    }

    fn inquire<'a>(&'a self, report: &'a Report) -> Inquiry<'a> {
        Inquiry::new(self.rules, report, self.last.as_ref())
    }

    /// The marker's key at the last beat, and the marker, if the same run of the server answered that.
    pub(crate) fn last_place(&self, report: &Report) -> Option<(Vec<u8>, Marker)> {
        let is_same_run = |last: &&LastBeat| last.marker.run_id == report.facts.run_id;
        let last = self.last.as_ref().filter(is_same_run)?;
        Some((last.report.marker_key.clone(), last.marker.clone()))
    }

    /// The primaries to ask for their [`grace_left`](Self::grace_left), if this one has new slots.
    pub(crate) fn former_owners(&self, report: &Report) -> Vec<String> {
        let inquiry = self.inquire(report);
        let unrecorded =
            (self.predecessors.iter()).filter(|_| !inquiry.has_recorded_a_succession());
        let owners = BTreeSet::from_iter(unrecorded.chain(inquiry.former_owners()));
        owners.into_iter().cloned().collect()
    }

    /// After the first beat, the marker tells.
    pub(crate) fn add_former_owner(&mut self, address: &str) {
        if self.last.is_none() {
            self.predecessors.insert(address.to_owned());
        }
    }

    /// How much of a grace goes with the slots that this primary has given away.
    pub(crate) fn grace_left(&self, report: &Report) -> Duration {
        let inquiry = self.inquire(report);
        if !inquiry.former_owners().is_empty() {
            return self.rules.grace;
        }
        let marker = inquiry.revise(Duration::ZERO, 0);
        marker.grace_ends.saturating_sub(report.clock)
    }

    /// The marker that must be stored, and whether it differs from the one that is.
    pub(crate) fn revise(
        &self,
        report: &Report,
        inherited: Duration,
        counts_a_forced_release: bool,
        new_id: u64,
    ) -> (Marker, bool) {
        let mut marker = self.inquire(report).revise(inherited, new_id);
        let forced = u64::from(counts_a_forced_release);
        marker.forced_releases = marker.forced_releases.wrapping_add(forced);
        if self.evidence.may_forget_replicas() && self.is_same_era(report, &marker) {
            let replicas = report.facts.replicas.iter();
            marker.replicas = replicas.map(|replica| replica.address.clone()).collect();
            marker.replicas.sort();
        }
        let differs = Marker::parse(&report.marker).as_ref() != Some(&marker);
        if differs {
            marker.written = report.clock;
        }
        (marker, differs)
    }

    /// Takes a beat that is later than all before it, once `marker` is stored.
    pub(crate) fn observe(&mut self, report: &Report, marker: Marker) -> News {
        let left = marker.grace_ends.saturating_sub(report.clock);
        let latest_grace = marker.incident.map(|incident| Grace {
            incident,
            ends: report.received + left + lease::drift(left) * u32::from(!left.is_zero()),
        });
        let (before, running) = (self.grace, latest_grace.filter(|_| !left.is_zero()));
        let mut news = News {
            grace: running.filter(|_| self.last.is_none()),
            is_turning_point: before.is_some() && running.is_none(),
        };
        if !self.is_same_era(report, &marker) {
            if let Some(end) = self.era_end(report, &marker) {
                self.trust.end_era(end);
                news.is_turning_point = true;
                // Evictions that go on are one piece of news.
                let is_news = |grace: &Grace| before.is_none_or(|b| b.incident != grace.incident);
                if matches!(end, EraEnd::Incident(_)) {
                    news.grace = latest_grace.filter(is_news);
                }
            }
            let rival = running.filter(|grace| self.may_have_a_rival(report, grace.incident));
            let rivalled_until = rival.map_or(self.trust.rivalled_until(), |grace| grace.ends);
            self.trust = Trust::new_era(&marker.run_id, report.received, rivalled_until);
            self.evidence = Evidence::default();
        }
        self.grace = running;
        self.predecessors.clear();
        self.evidence.add_beat(report);
        let report = report.clone();
        let facts = report.facts.clone();
        self.last = Some(LastBeat { report, marker });
        self.read_offsets(&facts);
        news
    }

    /// Another node of the Cluster has its slots now. Returns whether that is news.
    pub(crate) fn depose(&mut self) -> bool {
        let was_news = self.last.is_some() && self.trust.era_end().is_none();
        self.trust.end_era(EraEnd::Incident(Incident::FailedOver));
        was_news
    }

    fn is_same_era(&self, report: &Report, marker: &Marker) -> bool {
        self.last.is_some() && self.era_end(report, marker).is_none()
    }

    fn era_end(&self, report: &Report, marker: &Marker) -> Option<EraEnd> {
        let last = self.last.as_ref()?;
        let (id, graces, run_id) = (last.marker.id, last.marker.graces, &last.marker.run_id);
        if (marker.id, marker.graces, &marker.run_id) != (id, graces, run_id) {
            Some(EraEnd::Incident(
                marker.incident.unwrap_or(Incident::Replaced),
            ))
        } else if marker.forced_releases != last.marker.forced_releases {
            Some(EraEnd::ForcedRelease)
        } else if marker.slots != last.marker.slots || report.marker_key != last.report.marker_key {
            Some(EraEnd::SlotsMoved)
        } else {
            self.trust.era_end().map(|_| EraEnd::SlotsMoved)
        }
    }

    /// Whether this primary's locks may have come from another, which some clients still trust.
    fn may_have_a_rival(&self, report: &Report, incident: Incident) -> bool {
        let Some(LastBeat {
            report: last,
            marker,
        }) = &self.last
        else {
            return true;
        };
        let is_another =
            (&marker.run_id, &marker.history) != (&report.facts.run_id, &report.facts.history);
        let had_replicas = !marker.replicas.is_empty() || last.counted_replicas > 0;
        (is_another && had_replicas) || incident == Incident::TookOverSlots
    }
}

/// The holder's side.
impl Monitor {
    /// How many replicas have to acknowledge the last beat, if they have not yet.
    pub(crate) fn awaited_replicas(&self) -> Option<usize> {
        let last = self.last.as_ref()?;
        let known = last.marker.replicas.len().max(last.report.counted_replicas);
        let present = last.report.facts.replicas.len();
        (self.evidence.awaits_replicas() && present >= known).then_some(present)
    }

    /// Takes the facts of any connection, which count only if they are of this primary.
    pub(crate) fn read_offsets(&mut self, facts: &Facts) {
        if let Some(LastBeat { report, marker }) = &self.last
            && (&facts.run_id, &facts.history) == (&marker.run_id, &marker.history)
            && !facts.is_replica
            && self.trust.era_end().is_none()
        {
            let known = (marker, report.counted_replicas);
            (self.evidence).read_offsets(self.rules, facts, known, &self.trust);
        }
    }

    /// The known replicas, if the beat of `report` needs testimony.
    pub(crate) fn testimony_needed(&self, report: &Report) -> Option<Vec<String>> {
        let last = self.last.as_ref()?;
        let is_needed = self.evidence.needs_testimony(self.rules, report.sent);
        is_needed.then(|| last.marker.replicas.clone())
    }

    /// Takes testimony that was asked for after the beat of `report`.
    pub(crate) fn hear(&mut self, report: &Report, testimony: &Testimony) -> Result<(), Doubt> {
        match &self.last {
            // A beat can vouch only for the era that it saw.
            Some(last) if self.trust.covers(report.received) && self.trust.era_end().is_none() => {
                (self.evidence).hear(self.rules, (report, &last.marker), testimony, &self.trust)
            }
            _ => Ok(()),
        }
    }

    /// The terms for requests about a hash `slot`, unless `connection` has yet to carry a beat.
    pub(crate) fn pass(
        &self,
        now: Timestamp,
        connection: ConnectionId,
        slot: Option<u16>,
    ) -> Option<Pass> {
        let LastBeat { report, marker } = self.last.as_ref()?;
        let is_vouched = self.trust.until() - now >= self.rules.beat();
        let must_count = report.facts.can_evict && !self.rules.allow_eviction;
        (report.connection == connection && self.trust.era_end().is_none()).then(|| Pass {
            connection,
            trust: self.trust.clone(),
            closed: (self.grace.map(Closed::Grace)).or((!is_vouched).then_some(Closed::Unvouched)),
            covers_slot: slot.is_none_or(|slot| marker.owns(slot)),
            evictions: must_count.then_some(marker.evictions),
        })
    }

    pub(crate) fn grace(&self) -> Option<Grace> {
        self.grace
    }

    pub(crate) fn uptime(&self) -> Option<Duration> {
        Some(self.last.as_ref()?.report.facts.uptime)
    }

    /// The `run_id` of the server that answered the last beat.
    pub(crate) fn server(&self) -> Option<&str> {
        self.trust.server()
    }
}
