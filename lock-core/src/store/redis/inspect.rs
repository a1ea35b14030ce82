//! Looking at a lock, and freeing it by force.

use std::time::Duration;

use redis::Value;

use super::script::{FORCE_RELEASE, INSPECT};
use super::{Redis, errors};
use crate::model::{Holder, LockInfo, LockKind};
use crate::protocol::{Displaced, StoreError};

/// The reply of `inspect.lua`: kind, holders, holder, hold count, PTTL, the time, waiters.
type Reply = (String, u32, Vec<u8>, u32, i64, u64, u32);

/// The holder of a lock as a server showed it; of several, the one with the highest token.
#[derive(Clone)]
pub(crate) struct SeenHolder {
    stored: Vec<u8>,
    /// 0 for Redisson's.
    token: u64,
}

impl Redis {
    pub(crate) async fn inspect(&self, name: &str) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.look(name).await?.map(|(info, _)| info))
    }

    /// Looks first and deletes only what it saw, so that a repeated request hits no later holder.
    pub(crate) async fn force_release(&self, name: &str) -> Result<Displaced, StoreError> {
        let seen = self.latest_holder(name).await?;
        self.remove_holders(name, seen.as_slice()).await
    }

    pub(crate) async fn latest_holder(&self, name: &str) -> Result<Option<SeenHolder>, StoreError> {
        match self.look(name).await? {
            Some((info, _)) if info.kind == LockKind::Foreign => Err(StoreError::not_a_lock()),
            view => Ok(view.map(|(info, stored)| SeenHolder {
                stored,
                token: info.token.unwrap_or(0),
            })),
        }
    }

    /// Removes the `seen` holders, and the readers or permit holders that entered before them.
    pub(crate) async fn remove_holders(
        &self,
        name: &str,
        seen: &[SeenHolder],
    ) -> Result<Displaced, StoreError> {
        let Some(token) = seen.iter().map(|holder| holder.token).max() else {
            return Ok(None);
        };
        let mut arguments = vec![self.encoder.others.as_bytes()];
        arguments.extend(seen.iter().map(|holder| holder.stored.as_slice()));
        let call = self.encoder.about(&FORCE_RELEASE, name, &arguments);
        match self.run(&FORCE_RELEASE, name, &call).await? {
            Value::Int(removed) => Ok((removed > 0).then_some(token)),
            _ => Err(errors::garbled()),
        }
    }

    async fn look(&self, name: &str) -> Result<Option<(LockInfo, Vec<u8>)>, StoreError> {
        let reply = self
            .run(&INSPECT, name, &self.encoder.about(&INSPECT, name, &[]))
            .await?;
        read(name, reply)
    }
}

/// Reads the reply of `inspect.lua`. Also returns the holder as it is stored.
pub(super) fn read(name: &str, reply: Value) -> Result<Option<(LockInfo, Vec<u8>)>, StoreError> {
    let reply: Option<Reply> = redis::from_redis_value(reply).map_err(|_| errors::garbled())?;
    let Some((kind, holders, holder, hold_count, ttl, now, waiters)) = reply else {
        return Ok(None);
    };
    let ours = parse_holder(&String::from_utf8_lossy(&holder), now);
    let info = LockInfo {
        key: name.to_owned(),
        kind: parse_kind(&kind),
        holders,
        token: ours.as_ref().map(|(_, token)| *token),
        holder: ours.map(|(holder, _)| holder),
        hold_count,
        time_left: ttl.try_into().ok().map(Duration::from_millis),
        waiters,
    };
    Ok(Some((info, holder)))
}

fn parse_kind(kind: &str) -> LockKind {
    match (kind, kind.strip_prefix("permits:").map(str::parse)) {
        ("exclusive", _) => LockKind::Exclusive,
        ("shared", _) => LockKind::Shared,
        (_, Some(Ok(limit))) => LockKind::Permits(limit),
        _ => LockKind::Foreign,
    }
}

/// Reads `host:pid:client:serial:token`. A token is the server's time of the grant, in microseconds.
fn parse_holder(field: &str, now: u64) -> Option<(Holder, u64)> {
    let field = field.strip_prefix("kept ").unwrap_or(field);
    let [host, pid, _, _, token] = field.split(':').collect::<Vec<_>>()[..] else {
        return None;
    };
    let token = token.parse().ok()?;
    let age = Duration::from_micros(now.saturating_sub(token));
    Some((
        Holder {
            host: host.to_owned(),
            pid: pid.parse().ok()?,
            age,
        },
        token,
    ))
}
