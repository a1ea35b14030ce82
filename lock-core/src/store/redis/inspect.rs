//! Looking at a lock, and freeing it by force.

use std::slice;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, Value};

use super::encode::{Encoder, millis};
use super::script::{FORCE_RELEASE, INSPECT};
use super::{Redis, errors};
use crate::model::{Card, HoldInfo, HoldStatus, LockInfo, LockKind, Name};
use crate::protocol::{Displaced, HoldRecord, StoreError, TakenLock};
use crate::store::gate::ForcedStep;
use crate::util::unescape;

/// The reply of `inspect.lua`: kind, holders, holder, hold count, PTTL, the time, waiters, card.
type Reply = (String, u32, Vec<u8>, u32, i64, u64, u32, Vec<u8>);

/// The holder of a lock as a server showed it; of several, the one with the highest token.
#[derive(Clone)]
pub(crate) struct SeenHolder {
    stored: Vec<u8>,
    /// 0 for Redisson's.
    token: u64,
}

#[cfg(feature = "cli")]
impl SeenHolder {
    /// Stands for the holder that was granted `token`, and for no earlier one.
    pub(crate) fn with_token(token: u64) -> Self {
        let stored = token.to_string().into();
        Self { stored, token }
    }
}

impl Redis {
    pub(crate) async fn inspect(
        &self,
        names: &[Name],
    ) -> Result<Vec<Option<TakenLock>>, StoreError> {
        let call = self.encoder.about(&INSPECT, names, &[]);
        let replies = self.run_for_each(&INSPECT, names, &call).await?;
        let read = |(name, reply): (&Name, _)| read(name, reply);
        names.iter().zip(replies).map(read).collect()
    }

    /// Looks first and deletes only what it saw, so that a repeated request hits no later holder.
    pub(crate) async fn force_release(&self, name: &Name) -> Result<Displaced, StoreError> {
        let seen = self.latest_holder(name).await?;
        self.remove_holders(name, seen.as_slice()).await
    }

    pub(crate) async fn latest_holder(
        &self,
        name: &Name,
    ) -> Result<Option<SeenHolder>, StoreError> {
        match self.inspect(slice::from_ref(name)).await?.pop().flatten() {
            Some(seen) if seen.info.kind == LockKind::Foreign => Err(StoreError::not_a_lock()),
            seen => Ok(seen.map(|seen| SeenHolder {
                stored: seen.holder,
                token: seen.info.token.unwrap_or(0),
            })),
        }
    }

    /// Removes the `seen` holders, and the readers or permit holders that entered before them.
    pub(crate) async fn remove_holders(
        &self,
        name: &Name,
        seen: &[SeenHolder],
    ) -> Result<Displaced, StoreError> {
        let Some(token) = seen.iter().map(|holder| holder.token).max() else {
            return Ok(None);
        };
        let holders = Vec::from_iter(seen.iter().map(|holder| holder.stored.as_slice()));
        let run = |step| {
            let call = forcing_call(&self.encoder, name, step, &holders);
            async move { read_forcing(self.run(&FORCE_RELEASE, name, &call).await?) }
        };
        let node = self.node_for(name)?;
        let primary = self.primary(&node);
        // Inline, a beat's deep future would use up the caller's recursion limit.
        let was_found = node.gate.force_release(&primary, run).boxed().await?;
        Ok(was_found.then_some(token))
    }
}

/// A call of `force_release.lua`.
pub(super) fn forcing_call(
    encoder: &Encoder,
    name: &Name,
    step: ForcedStep,
    holders: &[&[u8]],
) -> Cmd {
    let step = match step {
        ForcedStep::Remove => "remove".to_owned(),
        ForcedStep::Replace => "replace".to_owned(),
        ForcedStep::Limit(limit) => millis(limit).to_string(),
    };
    let arguments = [&[encoder.others.as_bytes(), step.as_bytes()], holders].concat();
    encoder.about(&FORCE_RELEASE, slice::from_ref(name), &arguments)
}

pub(crate) fn read_forcing(reply: Value) -> Result<Option<Duration>, StoreError> {
    let left: Option<u64> = errors::parse_reply(reply)?;
    Ok(left.map(Duration::from_millis))
}

/// Reads what `inspect.lua` says of one lock.
pub(crate) fn read(name: &str, reply: Value) -> Result<Option<TakenLock>, StoreError> {
    let reply: Option<Reply> = errors::parse_reply(reply)?;
    let Some((kind, holders, holder, hold_count, ttl, now, waiters, card)) = reply else {
        return Ok(None);
    };
    let (kind, card) = (
        parse_kind(&kind),
        Card::parse(&String::from_utf8_lossy(&card)),
    );
    let ours = parse_hold(&String::from_utf8_lossy(&holder), now);
    let info = LockInfo {
        key: name.to_owned(),
        kind,
        holders,
        token: None,
        note: None,
        holder: None,
        hold_count,
        time_left: ttl.try_into().ok().map(Duration::from_millis),
        waiters,
    };
    let info = info.showing(ours.map(|hold| HoldRecord::new(hold, kind, card).info));
    Ok(Some(TakenLock { info, holder }))
}

pub(super) fn parse_kind(kind: &str) -> LockKind {
    match (kind, kind.strip_prefix("permits:").map(str::parse)) {
        ("exclusive", _) => LockKind::Exclusive,
        ("shared", _) => LockKind::Shared,
        (_, Some(Ok(limit))) => LockKind::Permits(limit),
        _ => LockKind::Foreign,
    }
}

/// Reads `host:pid:client:serial:token`, and the weight and the note that may follow the serial. A token
/// is the server's time of the grant, in microseconds.
pub(super) fn parse_hold(field: &str, now: u64) -> Option<HoldInfo> {
    let (status, field) = match field.split_once(' ') {
        None => (HoldStatus::Held, field),
        Some(("forced", field)) => (HoldStatus::ForcedOut, field),
        Some((_, field)) => (HoldStatus::KeptByMinHold, field),
    };
    let [host, pid, _, serial, token] = field.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (serial, note) = serial
        .split_once('~')
        .map_or((serial, None), |(serial, note)| (serial, unescape(note)));
    let token = token.parse().ok()?;
    Some(HoldInfo {
        host: host.to_owned(),
        pid: pid.parse().ok()?,
        age: Duration::from_micros(now.saturating_sub(token)),
        time_left: Duration::ZERO,
        token,
        weight: serial
            .split_once('*')
            .map_or(Some(1), |(_, weight)| weight.parse().ok())?,
        note,
        status,
        detached: false,
        site: None,
        waits_for: Vec::new(),
    })
}
