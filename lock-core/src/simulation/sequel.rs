//! Callers that downgrade a hold or pass it on, and the rules about tickets.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::faults::messages;
use super::job::Job;
use super::link::Link;
use super::plan::up_to;
use super::record::Record;
use super::rules::holds::at_least;
use super::rules::visit::Visit;
use super::themes::Theme;
use crate::api::Guard;
use crate::model::{Error, Kind, Result, Ticket};

/// A ticket on its way to its takers.
pub(super) struct Parcel {
    text: String,
    from: Rc<Visit>,
    token: u64,
    good_until: Duration,
    /// The calls of `resume` that have begun, less those that were told `Lost`.
    claims: Cell<u8>,
    takers: Cell<u8>,
    is_taken: Cell<bool>,
}

pub(super) async fn downgrade(record: &Record<'_>, guard: Guard) -> Result<Guard> {
    let (world, visit) = (&record.link.world, &record.visit);
    world.keys.borrow_mut()[visit.job.keys[0]]
        .holds
        .downgrade(visit);
    guard
        .downgrade()
        .await
        .inspect(|_| world.count("downgrades"))
}

pub(super) async fn detach(record: &Record<'_>, guard: Guard) -> Result<Parcel> {
    let (world, visit) = (&record.link.world, &record.visit);
    let (options, token) = (&visit.job.options, guard.token());
    let cap = options
        .max_hold
        .map(|max_hold| visit.asked + at_least(max_hold));
    let good_until = (world.now() + at_least(options.lease)).min(cap.unwrap_or(Duration::MAX));
    world.keys.borrow_mut()[visit.job.keys[0]]
        .holds
        .let_go(visit);
    let text = guard.detach().await?.to_string();
    world.note(|| format!("{visit} has detached"));

    let key = &mut world.keys.borrow_mut()[visit.job.keys[0]];
    key.waits.detach(world.now(), &world.plan);
    let owner = key.holds.keep(visit, good_until);
    world.excuses.borrow_mut().left_to_expire.extend(owner);
    Ok(Parcel {
        text,
        from: visit.clone(),
        token,
        good_until,
        claims: Cell::new(0),
        takers: Cell::new(0),
        is_taken: Cell::new(false),
    })
}

pub(super) async fn resume<'a>(link: &'a Link, parcel: &Parcel) -> Option<(Record<'a>, Guard)> {
    let (world, from) = (&link.world, &parcel.from);
    let (key, ticket) = (from.job.keys[0], parcel.text.parse::<Ticket>().unwrap());
    let job = Job {
        options: ticket.options.clone(),
        wait: Duration::ZERO,
        sequel: None,
        resumes: true,
        ..from.job.clone()
    };
    let mut record = Record::begin(link, job);
    // From here on the lock may be released, by a call that is dropped or fails.
    world.keys.borrow_mut()[key]
        .holds
        .keep(from, Duration::ZERO);
    parcel.claims.update(|claims| claims + 1);
    parcel.takers.update(|takers| takers + 1);

    if world.plan.theme == Theme::Tickets && world.draw(|dice| dice.bool()) {
        let length = world.draw(|dice| up_to(dice, 2 * world.plan.outage_wait));
        messages::lose_replies(world, link.process.host.id, length);
    }
    let mut result = link.process.client.resume(&ticket).await;
    if matches!(result, Err(Error::Unavailable { .. })) {
        record.end_wait(result.as_ref().err());
        (record, result) = resume_again(record, parcel, &ticket).await;
    }
    let visit = record.visit.clone();
    let is_calm = [&visit, from]
        .iter()
        .all(|visit| world.excuses.borrow().is_calm_for(visit));
    let guard = match result {
        Ok(guard) => guard,
        Err(Error::Lost { .. }) => {
            parcel.claims.update(|claims| claims - 1);
            let is_due = parcel.claims.get() == 0 && world.now() < parcel.good_until;
            assert!(!(is_due && is_calm), "ticket: nobody gets that of {from}");
            return None;
        }
        Err(error) => {
            record.end_wait(Some(&error));
            return None;
        }
    };
    if !world.excuses.borrow().has_lost_writes_since(from.asked) {
        assert!(
            !parcel.is_taken.replace(true),
            "ticket: that of {from} is used twice"
        );
        assert!(
            !world.keys.borrow()[key]
                .holds
                .has_had_rival(ticket.options.claim.kind, parcel.token + 1..guard.token()),
            "ticket: somebody has held the lock between {from} and {visit}"
        );
    }
    world.count("resumes");
    record.begin_hold(&guard);
    Some((record, guard))
}

/// A call that gives `Unavailable` releases nothing, so the ticket is still good on its client.
async fn resume_again<'a>(
    failed: Record<'a>,
    parcel: &Parcel,
    ticket: &Ticket,
) -> (Record<'a>, Result<Guard>) {
    let (link, first, floors) = (failed.link, failed.visit.clone(), failed.floors.clone());
    let world = &link.world;
    drop(failed);
    world.count("resumes tried again");
    // The call may have taken the lock over, which then has to expire.
    world.excuses.borrow_mut().may_strand_keys = true;
    let mut record = Record::begin(link, first.job.clone());
    if ticket.options.claim.kind != Kind::Exclusive {
        // Redis may have granted it at the first call, and others beside it since.
        record.floors = floors;
    }
    let result = link.process.client.resume(ticket).await;
    let good_until = (first.asked + at_least(ticket.options.lease)).min(parcel.good_until);
    assert!(
        !matches!(result, Err(Error::Lost { .. }))
            || parcel.takers.get() > 1
            || world.now() >= good_until
            || (world.excuses.borrow()).has_lost_writes_since(parcel.from.asked),
        "ticket: {first} has used it up by failing"
    );
    (record, result)
}
