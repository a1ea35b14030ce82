//! The rules about holds: exclusion, the order of tokens, and how long a hold lasts.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::excuses::Excuses;
use super::visit::Visit;
use crate::api::Held;
use crate::model::{EndReason, HoldState, Kind, Settings, lease};
use crate::simulation::host::millis;
use crate::simulation::stored::Owner;
use crate::util::Timestamp;

/// A hold of one key, from when its caller got it.
pub(crate) struct Hold {
    visit: Rc<Visit>,
    held: Rc<Held>,
    owner: Owner,
    state: Arc<HoldState>,
    token: u64,
    kind: Kind,
    /// Its key stays taken until then, with or without its guard.
    kept_until: Duration,
    /// Its caller has yet to begin giving it up.
    is_at_work: bool,
    /// When somebody first began to force it out.
    forced: Option<Duration>,
}

/// The least that `length` lasts. Two clocks time it, and each may be fast.
pub(crate) fn at_least(length: Duration) -> Duration {
    length.saturating_sub(lease::drift(length))
}

impl Hold {
    pub(crate) fn new(
        visit: Rc<Visit>,
        held: Rc<Held>,
        (owner, state): (Owner, Arc<HoldState>),
        token: u64,
    ) -> Self {
        let options = &visit.job.options;
        Self {
            kind: options.claim.kind,
            kept_until: visit.asked + at_least(options.min_hold),
            visit,
            held,
            owner,
            state,
            token,
            is_at_work: true,
            forced: None,
        }
    }

    fn weight(&self) -> u32 {
        self.visit.job.options.claim.weight
    }

    fn is_held(&self, now: Duration) -> bool {
        self.visit.host.at(now, || self.held.is_held())
    }

    fn is_kept(&self, now: Duration) -> bool {
        now < self.kept_until
    }
}

/// The holds of one key.
#[derive(Default)]
pub(crate) struct Holds {
    /// With whether the caller still has its guard. Those that are kept stay after that.
    present: Vec<(Hold, bool)>,
    highest_tokens: Vec<(Kind, u64)>,
    last_owner: Option<Owner>,
    ids: BTreeSet<String>,
}

/// What there was to see when a hold began.
pub(crate) struct Beginning {
    pub(crate) is_hand_over: bool,
    pub(crate) has_excused_overlap: bool,
}

impl Holds {
    pub(crate) fn highest_token(&self) -> u64 {
        let tokens = self.highest_tokens.iter().map(|(_, token)| *token);
        tokens.max().unwrap_or(0)
    }

    /// No fault excuses this.
    pub(crate) fn check_id(&mut self, id: String) {
        assert!(self.ids.insert(id), "two holds have the same id");
    }

    /// `floor` was the highest token when `new` asked.
    pub(crate) fn begin(
        &mut self,
        now: Duration,
        new: Hold,
        floor: u64,
        excuses: &Excuses,
    ) -> Beginning {
        self.present
            .retain(|(hold, has_guard)| *has_guard || hold.is_kept(now));
        let is_kept =
            |hold: &Hold| hold.is_kept(now) && !excuses.has_lost_writes_since(hold.visit.asked);
        let others = self
            .present
            .iter()
            .filter(|(hold, has_guard)| is_kept(hold) || (*has_guard && hold.is_held(now)));
        let mut others = Vec::from_iter(others.map(|(hold, _)| hold));
        let overlaps = !admit(&others, &new);
        if !excuses.cover_hold(now, new.owner) {
            others.retain(|other| !excuses.cover_hold(now, other.owner));
            assert!(
                admit(&others, &new),
                "exclusion: {} enters beside {:?}",
                new.visit,
                Vec::from_iter(others.iter().map(|other| other.visit.to_string())),
            );
            let twin = others.iter().find(|other| other.token == new.token);
            assert!(
                twin.is_none(),
                "token order: {} has the token of a hold beside it",
                new.visit
            );
            self.check_order(&new, floor);
        }
        let is_hand_over = self.last_owner.replace(new.owner) == Some(new.owner);
        self.present.push((new, true));
        Beginning {
            is_hand_over,
            has_excused_overlap: overlaps,
        }
    }

    /// Holders that admit each other can see their grants in any order, so of those only the ones
    /// count that began before `new` asked.
    fn check_order(&mut self, new: &Hold, floor: u64) {
        let (kind, token) = (new.kind, new.token);
        let rivals = self
            .highest_tokens
            .iter()
            .filter(|(other, _)| kind.excludes(*other));
        for earlier in rivals.map(|(_, token)| *token).chain([floor]) {
            assert!(
                earlier < token,
                "token order: {} has {token}, after {earlier}",
                new.visit
            );
        }
        match self
            .highest_tokens
            .iter_mut()
            .find(|(other, _)| *other == kind)
        {
            Some((_, highest)) => *highest = token.max(*highest),
            None => self.highest_tokens.push((kind, token)),
        }
    }

    fn of(&mut self, visit: &Visit) -> Option<&mut Hold> {
        let mut holds = self.present.iter_mut().map(|(hold, _)| hold);
        holds.find(|hold| hold.visit.number == visit.number)
    }

    /// From now on `visit` admits readers. It must still keep writers out.
    pub(crate) fn downgrade(&mut self, visit: &Visit) {
        let hold = self.of(visit).unwrap();
        (hold.kind, hold.is_at_work) = (Kind::Shared, false);
    }

    pub(crate) fn let_go(&mut self, visit: &Visit) {
        _ = self.of(visit).map(|hold| hold.is_at_work = false);
    }

    pub(crate) fn force(&mut self, now: Duration) {
        for (hold, _) in &mut self.present {
            hold.forced.get_or_insert(now);
        }
    }

    /// Whether `owner` knows that it was forced out after `since`, and its caller still works.
    pub(crate) fn lingers(&self, owner: Owner, since: Duration) -> bool {
        self.present.iter().any(|(hold, has_guard)| {
            (hold.owner, *has_guard, hold.is_at_work) == (owner, true, true)
                && hold.forced > Some(since)
                && hold.state.end(Timestamp::now()) == Some(EndReason::Forced)
        })
    }

    /// Those whose callers still have their guards.
    pub(crate) fn owners(&self) -> Vec<Owner> {
        let holders = self.present.iter().filter(|(_, has_guard)| *has_guard);
        holders.map(|(hold, _)| hold.owner).collect()
    }

    /// Sets until when the key of `visit` must stay taken. Returns its owner, unless that is long over.
    pub(crate) fn keep(&mut self, visit: &Visit, until: Duration) -> Option<Owner> {
        let hold = self.of(visit)?;
        hold.kept_until = until;
        Some(hold.owner)
    }

    /// Whether a hold that excludes `kind` has begun with one of these `tokens`.
    pub(crate) fn has_had_rival(&self, kind: Kind, tokens: Range<u64>) -> bool {
        let mut highest = self.highest_tokens.iter();
        highest.any(|&(other, highest)| kind.excludes(other) && tokens.contains(&highest))
    }

    pub(crate) fn end(&mut self, visit: &Visit) {
        for (hold, has_guard) in &mut self.present {
            *has_guard &= hold.visit.number != visit.number;
        }
    }
}

fn admit(holders: &[&Hold], new: &Hold) -> bool {
    let taken: u32 = holders.iter().map(|holder| holder.weight()).sum();
    let limits = holders
        .iter()
        .chain([&new])
        .filter_map(|hold| hold.kind.limit());
    let is_full = (limits.min()).is_some_and(|limit| taken + new.weight() > limit);
    !is_full && holders.iter().all(|holder| !holder.kind.excludes(new.kind))
}

/// Between which ages of its visit a hold ends by itself.
pub(crate) struct Term {
    /// Unless there is a fault.
    earliest: Duration,
    latest: Duration,
    /// No `extend` moves these.
    caps: (Duration, Duration),
    has_begun_in_calm: bool,
    /// From when it has a default lease or more, if it asks for one. A pushed grant starts with less.
    default_lease_from: Option<Duration>,
}

impl Term {
    pub(crate) fn new(now: Duration, visit: &Visit, excuses: &Excuses) -> Self {
        let (options, began) = (&visit.job.options, visit.age(now));
        let span = |length: Option<Duration>| {
            length.map_or((Duration::MAX, Duration::MAX), |length| {
                (at_least(length), began + length)
            })
        };
        let (earliest, latest) = span((!options.renew).then_some(options.lease));
        Self {
            earliest,
            latest,
            caps: span(options.max_hold),
            has_begun_in_calm: excuses.is_calm_for(visit),
            default_lease_from: (options.lease >= Settings::default().lease)
                .then_some(now + millis(250)),
        }
    }

    /// Follows an `extend` that was called at `called`. One that has failed may still have run.
    pub(crate) fn extend(
        &mut self,
        visit: &Visit,
        (called, now): (Duration, Duration),
        length: Duration,
        has_worked: bool,
    ) {
        self.latest = self.latest.max(visit.age(now) + lease::ttl_leaving(length));
        if has_worked {
            self.earliest = self.earliest.max(visit.age(called) + length);
        }
    }

    /// For a hold that has ended. A call may fail in a silence, but a default lease rides that out.
    pub(crate) fn check_loss(&self, now: Duration, visit: &Visit, excuses: &Excuses) {
        let rides_out = |from| self.has_begun_in_calm && excuses.can_ride_out(visit, from);
        assert!(
            !self.default_lease_from.is_some_and(rides_out)
                || visit.age(now) >= self.earliest.min(self.caps.0),
            "{visit} has lost its lock to a short silence"
        );
    }

    pub(crate) fn check(&self, now: Duration, visit: &Visit, is_held: bool, excuses: &Excuses) {
        let age = visit.age(now);
        if is_held {
            let latest = self.latest.min(self.caps.1);
            assert!(
                age < latest,
                "{visit} holds beyond its fixed lease or `max_hold`"
            );
        } else if self.has_begun_in_calm && excuses.can_renew_for(visit) {
            let earliest = self.earliest.min(self.caps.0);
            assert!(age >= earliest, "{visit} has lost its lock without a fault");
        }
    }
}
