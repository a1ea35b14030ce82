//! Counting and reading latches. `scripts/count_down.lua` describes what is stored.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{Cmd, Value};

use super::connection::Delivery;
use super::encode::millis;
use super::keys::Layout;
use super::notices::Watched;
use super::script::{COUNT_DOWN, DESCRIBE_LATCH, READ_LATCHES, RESET_LATCH, Script};
use super::{Redis, errors};
use crate::model::{LatchInfo, Name};
use crate::protocol::{CountDown, LatchState, StoreError};

impl Redis {
    pub(crate) async fn count_down(
        &self,
        name: &str,
        count_down: &CountDown,
    ) -> Result<LatchState, StoreError> {
        let call = call(&self.encoder.layout, name, count_down);
        read(self.change_latch(&COUNT_DOWN, name, &call).await?)
    }

    pub(crate) async fn reset_latch(&self, name: &str) -> Result<(), StoreError> {
        let call = RESET_LATCH.call((1, self.encoder.layout.latch(name)));
        self.change_latch(&RESET_LATCH, name, &call).await.map(drop)
    }

    pub(crate) async fn describe_latch(&self, name: &str) -> Result<Option<LatchInfo>, StoreError> {
        let call = DESCRIBE_LATCH.call((1, self.encoder.layout.latch(name)));
        let reply = self.run(&DESCRIBE_LATCH, name, &call).await?;
        let found: Option<(u32, i64, BTreeSet<String>)> = errors::parse_reply(reply)?;
        let member = |field: &String| field.strip_prefix("member ").map(str::to_owned);
        Ok(found.map(|(count, left, fields)| LatchInfo {
            key: name.to_owned(),
            count,
            members: fields.iter().filter_map(member).collect(),
            time_left: left.try_into().ok().map(Duration::from_millis),
        }))
    }

    async fn change_latch(
        &self,
        script: &Script,
        name: &str,
        call: &Cmd,
    ) -> Result<Value, StoreError> {
        let delivery = Delivery {
            replicas: self.replicas,
            ..Delivery::plain(self.timeout)
        };
        self.run_with(&self.node_for(name)?, script, call, delivery)
            .await
    }

    /// `names` must be able to share a batch.
    pub(crate) async fn read_latches(
        &self,
        names: &[Name],
    ) -> Result<Vec<Option<LatchState>>, StoreError> {
        let mut call = READ_LATCHES.call(names.len());
        for name in names {
            call.arg(self.encoder.layout.latch(name));
        }
        let replies = self.run_for_each(&READ_LATCHES, names, &call).await?;
        let state = |reply| (reply != Value::Nil).then(|| read(reply)).transpose();
        replies.into_iter().map(state).collect()
    }

    /// Subscribes for good, since the least ACL has no `UNSUBSCRIBE`.
    pub(crate) fn listen_for_latches(&self) {
        let channel = self.encoder.layout.latch_channel();
        if !self.subscriber.is_watched(&channel) {
            self.subscriber.watch(channel, Some(Watched::Latches));
        }
    }
}

pub(super) fn call(layout: &Layout, name: &str, count_down: &CountDown) -> Cmd {
    let CountDown { count, member, ttl } = count_down;
    let mut call = COUNT_DOWN.call((1, layout.latch(name)));
    call.arg((count, member, millis(*ttl), layout.latch_channel(), name));
    call
}

pub(crate) fn read(reply: Value) -> Result<LatchState, StoreError> {
    let (count, members) = errors::parse_reply(reply)?;
    Ok(LatchState { count, members })
}
