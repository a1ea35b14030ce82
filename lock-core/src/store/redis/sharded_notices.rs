//! Hearing of Redisson's releases in a Cluster, where newer versions publish on sharded channels.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Msg, ProtocolVersion, PushInfo, PushKind};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;

use super::deployment::Deployment;
use super::dial::{tcp_settings, within};
use super::subscriber::{DENIED_RETRY, Subscriber};
use super::{Redis, fault};
use crate::lease;
use crate::settings::Settings;
use crate::store::{ClientEvent, Fault};

/// Runs until it is dropped, on a thread of its own: the `redis` crate's Cluster client calls the
/// program's logger, which may block.
pub(super) async fn listen(redis: Arc<Redis>, settings: Settings) {
    let (_running, stopped) = oneshot::channel::<()>();
    let thread = tokio::task::spawn_blocking(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().ok()?;
        runtime.block_on(async {
            tokio::select! {
                () = keep_listening(&redis, &settings) => {}
                _ = stopped => {}
            }
        });
        Some(())
    });
    if let Err(Ok(panic)) = thread.await.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

async fn keep_listening(redis: &Redis, settings: &Settings) {
    loop {
        let Err(fault) = session(redis, settings).await;
        let pause = if fault.is_passing() {
            lease::backoff(u32::MAX)
        } else {
            DENIED_RETRY
        };
        (redis.log)(ClientEvent::NoRedissonNotices(fault));
        tokio::time::sleep(pause).await;
    }
}

async fn session(redis: &Redis, settings: &Settings) -> Result<Infallible, Fault> {
    let (sender, mut pushes) = mpsc::unbounded_channel();
    let mut connection = connect(&redis.deployment, settings, sender).await?;
    let subscriber = &redis.subscriber;
    let (mut changes, mut subscribed) = (subscriber.changes(), HashSet::new());
    loop {
        let channel = tokio::select! {
            Some(channel) = changes.recv() => channel,
            push = pushes.recv() => {
                let push = push.ok_or_else(|| Fault::passing("the connection was closed"))?;
                match on_push(subscriber, push).and_then(|dropped| subscribed.take(&dropped)) {
                    Some(dropped) => dropped,
                    None => continue,
                }
            }
        };
        let result = match subscriber.is_watched(&channel) {
            true if subscribed.insert(channel.clone()) => connection.ssubscribe(&channel).await,
            false if subscribed.remove(&channel) => connection.sunsubscribe(&channel).await,
            _ => Ok(()),
        };
        result.map_err(|error| fault::of(&error, "cluster"))?;
        subscriber.notify_watcher(&channel);
    }
}

/// Returns a channel that the server dropped, as it does when its slot moves.
fn on_push(subscriber: &Subscriber, push: PushInfo) -> Option<String> {
    if push.kind == PushKind::SUnsubscribe {
        return redis::from_redis_value_ref(push.data.first()?).ok();
    }
    subscriber.notify_watcher(Msg::from_push_info(push)?.get_channel_name());
    None
}

async fn connect(
    deployment: &Deployment,
    settings: &Settings,
    pushes: mpsc::UnboundedSender<PushInfo>,
) -> Result<ClusterConnection, Fault> {
    let seed = deployment.node_for_notices()?.dialer.server().await?;
    // A silent node is waited for twice, as a seed and as a slot's owner.
    let builder = ClusterClient::builder([seed.info().clone()])
        .connection_timeout(settings.timeout / 3)
        .response_timeout(settings.timeout)
        .retries(4)
        .min_retry_wait(5)
        .max_retry_wait(20)
        .tcp_settings(tcp_settings())
        .use_protocol(ProtocolVersion::RESP3)
        .push_sender(pushes);
    #[cfg(feature = "tls")]
    let builder = super::tls::configure_cluster(builder, settings);
    let connect = async { builder.build()?.get_async_connection().await };
    within(settings.timeout, &seed.address(), connect).await
}
