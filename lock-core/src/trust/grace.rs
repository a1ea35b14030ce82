//! The primary's side: whether it may have forgotten a lock, and since when.

use std::time::Duration;

use super::marker::Marker;
use super::report::{Facts, Report};
use super::rules::Rules;
use crate::model::Incident;

/// A beat that a client has taken in, and the marker that was stored after it.
#[derive(Debug)]
pub(super) struct LastBeat {
    pub(super) report: Report,
    pub(super) marker: Marker,
}

/// A report, beside what the client knew before.
pub(super) struct Inquiry<'a> {
    rules: Rules,
    report: &'a Report,
    last: Option<&'a LastBeat>,
    found: Option<Marker>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(rules: Rules, report: &'a Report, last: Option<&'a LastBeat>) -> Self {
        let mut markers =
            Vec::from_iter(report.places().filter_map(|(_, text)| Marker::parse(text)));
        if let Some(last) = last.filter(|last| last.marker.run_id == report.facts.run_id) {
            let is_known = |marker: &Marker| marker.id == last.marker.id;
            let old_key = &last.report.marker_key;
            let old_place = report.places().find(|(key, _)| *key == old_key);
            let still_there = old_place.and_then(|(_, text)| Marker::parse(text));
            let was_kept = still_there.as_ref().is_some_and(is_known);
            // A slot that comes back brings the marker that left with it, also after a flush.
            markers.retain(|marker| was_kept || !is_known(marker));
            let has_moved = was_kept && *old_key != report.marker_key;
            let was_evicted = markers.is_empty()
                && rules.allow_eviction
                && report.facts.evictions > last.report.facts.evictions;
            if has_moved || was_evicted {
                markers.insert(0, last.marker.clone());
            }
        }
        Self {
            rules,
            report,
            last,
            found: markers.into_iter().max_by_key(Marker::recency),
        }
    }

    /// The primaries from which it may have got hash slots since the marker was written.
    pub(super) fn former_owners(&self) -> &[String] {
        let Some((marker, membership)) = self.found.as_ref().zip(self.report.membership.as_ref())
        else {
            return &[];
        };
        let has_gained = marker.slots != membership.slots
            && (membership.slots.iter().cloned().flatten()).any(|slot| !marker.owns(slot));
        if has_gained { &marker.peers } else { &[] }
    }

    /// Whether some client has begun a grace because this primary took another's place.
    pub(super) fn has_recorded_a_succession(&self) -> bool {
        let incident = self.found.as_ref().and_then(|marker| marker.incident);
        matches!(
            incident,
            Some(Incident::FailedOver | Incident::TookOverSlots)
        )
    }

    /// The marker that should be stored now. The former owners have `inherited` of a grace left.
    pub(super) fn revise(&self, inherited: Duration, new_id: u64) -> Marker {
        let (now, grace) = (self.report.clock, self.rules.grace);
        let mut marker = self.found.clone().unwrap_or_else(|| self.successor(new_id));
        let mut incident = self.seen_by_all();
        if let Some((incident, began)) = incident {
            marker.begin_grace(incident, began, grace);
        }
        if let Some(seen) = self.seen_by_this_client(&marker) {
            marker.begin_grace(seen, now, grace);
            incident = Some((seen, now));
        }
        if now + inherited > marker.grace_ends.max(now) {
            marker.begin_grace(Incident::TookOverSlots, now, inherited);
        }
        if matches!(
            incident,
            Some((Incident::FailedOver | Incident::Replaced, _))
        ) {
            // Those were another primary's.
            marker.replicas.clear();
        }
        self.record_facts(&mut marker);
        marker
    }

    /// A new marker. The replicas of a lost one may yet be promoted, so they stay known.
    fn successor(&self, id: u64) -> Marker {
        let lost = self.last.map(|last| last.marker.clone());
        let lost = lost.unwrap_or_default();
        Marker {
            id,
            history: lost.history,
            former_history: lost.former_history,
            replicas: lost.replicas,
            ..Marker::default()
        }
    }

    /// What the facts and the marker show to any client, and from when its grace runs.
    fn seen_by_all(&self) -> Option<(Incident, Duration)> {
        let (facts, now) = (&self.report.facts, self.report.clock);
        let may_be_promoted = facts.former_history.is_some();
        let known_evictions = self.found.as_ref().map_or(0, |marker| marker.evictions);
        let incident = match &self.found {
            Some(marker) if marker.run_id != facts.run_id => self.what_replaced_it(),
            Some(marker) if may_be_promoted && marker.history != facts.history => {
                Incident::FailedOver
            }
            _ if facts.evictions != known_evictions && !self.rules.allow_eviction => {
                Incident::Evicted
            }
            // Its clock went back, which must not make a grace last that much longer.
            Some(marker) if marker.grace_began > now => marker.incident?,
            Some(_) => return None,
            None if may_be_promoted => self.what_replaced_it(),
            // To a client that knew a marker, it may also have kept its data, and been flushed since.
            None if facts.uptime < self.rules.grace && self.last.is_none() => {
                return Some((Incident::Started, now.saturating_sub(facts.uptime)));
            }
            None => return None,
        };
        Some((incident, now))
    }

    /// What only a client that knew another marker can see. A grace since its last beat covers that.
    fn seen_by_this_client(&self, marker: &Marker) -> Option<Incident> {
        let last = self.last.filter(|last| last.marker.id != marker.id)?;
        let grace_age = self.report.clock.saturating_sub(marker.grace_began);
        let is_covered = marker.incident.is_some()
            && (grace_age.is_zero() || grace_age <= self.report.sent - last.report.received);
        (!is_covered).then(|| self.what_replaced_it())
    }

    /// Names the reason why the marker is missing, or is not this server's.
    fn what_replaced_it(&self) -> Incident {
        let Report { facts, clock, .. } = self.report;
        // The same process can have been a replica meanwhile.
        if let Some(last) = self.last.filter(|last| last.marker.run_id == facts.run_id)
            && (facts.former_history.is_none() || facts.history == last.marker.history)
        {
            return Incident::Flushed;
        }
        // A restart from a snapshot looks like a promotion, but for the uptime.
        let since_beat = self
            .last
            .map(|last| self.report.received - last.report.sent);
        let since_marker = (self.found.as_ref()).map(|marker| clock.saturating_sub(marker.written));
        let unseen_for = since_beat.or(since_marker).unwrap_or(self.rules.grace);
        match facts.former_history {
            _ if facts.uptime <= unseen_for => Incident::Restarted,
            Some(_) => Incident::FailedOver,
            None if self.last.is_some() => Incident::Replaced,
            None => Incident::Restarted,
        }
    }

    fn record_facts(&self, marker: &mut Marker) {
        let facts = &self.report.facts;
        marker.run_id.clone_from(&facts.run_id);
        if marker.history != facts.history {
            marker.former_history = std::mem::replace(&mut marker.history, facts.history.clone());
        }
        if !self.rules.allow_eviction {
            marker.evictions = facts.evictions;
        }
        marker.replicas = absent(&marker.replicas, facts);
        (marker.replicas).extend(facts.replicas.iter().map(|one| one.address.clone()));
        marker.replicas.sort();
        if let Some(membership) = &self.report.membership {
            marker.slots.clone_from(&membership.slots);
            // The owner of slots that nobody has now must be remembered until somebody takes them.
            if membership.is_complete {
                marker.peers.clone_from(&membership.peers);
            }
        }
    }
}

/// Those of the `known` replicas that the primary no longer lists.
pub(super) fn absent(known: &[String], facts: &Facts) -> Vec<String> {
    let mut absent = known.to_vec();
    for replica in &facts.replicas {
        let index = absent.iter().position(|known| *known == replica.address);
        _ = index.map(|index| absent.remove(index));
    }
    absent
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Settings;
    use crate::trust::{ConnectionId, Monitor};
    use crate::util::Timestamp;

    /// From a server that has no marker, `second` seconds into the test.
    fn report(second: u64, run_id: &str, uptime: u64) -> Report {
        let clock = Duration::from_secs(second);
        Report {
            connection: ConnectionId(second),
            sent: Timestamp::START + clock,
            received: Timestamp::START + clock,
            facts: Facts {
                run_id: run_id.into(),
                uptime: Duration::from_secs(uptime),
                ..Facts::default()
            },
            counted_replicas: 0,
            membership: None,
            marker_key: Vec::new(),
            marker: String::new(),
            elsewhere: Vec::new(),
            clock,
        }
    }

    #[test]
    fn a_grace_from_the_start_does_not_cover_a_flush_after_it() {
        let mut monitor = Monitor::new(Rules::new(&Settings::default()));
        let (before, after) = (report(100, "old", 100), report(110, "new", 3));
        let grace_ends = |monitor: &Monitor| {
            let (marker, _) = monitor.revise(&after, Duration::ZERO, false, 2);
            marker.grace_ends.as_secs()
        };
        assert_eq!(grace_ends(&monitor), 112, "for a client that is new");
        let (marker, _) = monitor.revise(&before, Duration::ZERO, false, 1);
        monitor.observe(&before, marker);
        assert_eq!(grace_ends(&monitor), 115);
    }

    #[test]
    fn a_marker_has_moved_only_if_it_is_still_there_to_be_found() {
        let mut monitor = Monitor::new(Rules::new(&Settings::default()));
        let mut before = report(100, "node", 100);
        before.marker_key = b"old".to_vec();
        let (marker, _) = monitor.revise(&before, Duration::ZERO, false, 1);
        let known = &*marker.to_string();
        monitor.observe(&before, marker);

        let flush = Some(Incident::Flushed);
        for (case, here, (other_key, there), incident) in [
            ("a slot is gained", "", ("old", known), None),
            ("and a flush follows", "", ("old", ""), flush),
            ("it brings an old marker back", known, ("old", ""), flush),
            ("the old place is lost", "", ("next", ""), flush),
        ] {
            let after = Report {
                marker_key: b"new".to_vec(),
                marker: here.into(),
                elsewhere: vec![(other_key.into(), there.into())],
                ..report(101, "node", 101)
            };
            let (marker, _) = monitor.revise(&after, Duration::ZERO, false, 2);
            assert_eq!(marker.incident, incident, "{case}");
        }
    }
}
