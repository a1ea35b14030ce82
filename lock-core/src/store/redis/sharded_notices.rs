//! Hearing of releases that another library announces on a Cluster's sharded channels.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{Msg, ProtocolVersion, PushInfo, PushKind};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;

use super::connection::{Deployment, tcp_settings};
use super::errors;
use super::notices::{Subscriber, pause_after};
use crate::model::Settings;
use crate::protocol::StoreError;

/// Runs until it is dropped, on a thread of its own: the `redis` crate's Cluster client calls the
/// program's logger, which may block.
pub(super) async fn listen(
    subscriber: Arc<Subscriber>,
    deployment: Arc<Deployment>,
    settings: Settings,
) {
    let (_running, stopped) = oneshot::channel::<()>();
    let thread = tokio::task::spawn_blocking(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().ok()?;
        runtime.block_on(async {
            tokio::select! {
                () = keep_listening(&subscriber, &deployment, &settings) => {}
                _ = stopped => {}
            }
        });
        Some(())
    });
    if let Err(Ok(panic)) = thread.await.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}

async fn keep_listening(subscriber: &Subscriber, deployment: &Deployment, settings: &Settings) {
    loop {
        let Err(error) = session(subscriber, deployment, settings).await;
        subscriber.log_polling(error.clone());
        tokio::time::sleep(pause_after(&error, u32::MAX)).await;
    }
}

async fn session(
    subscriber: &Subscriber,
    deployment: &Deployment,
    settings: &Settings,
) -> Result<Infallible, StoreError> {
    let (sender, mut pushes) = mpsc::unbounded_channel();
    let mut connection = connect(deployment, settings, sender).await?;
    let (mut changes, mut subscribed) = (subscriber.changes(), HashSet::new());
    loop {
        let channel = tokio::select! {
            Some(channel) = changes.recv() => channel,
            push = pushes.recv() => {
                let push = push.ok_or_else(|| StoreError::transient("the connection was closed"))?;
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
        result.map_err(|error| errors::of(&error, "cluster"))?;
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
) -> Result<ClusterConnection, StoreError> {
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
    let builder = super::connection::tls::configure_cluster(builder, settings);
    let connect = async { builder.build()?.get_async_connection().await };
    seed.within(connect).await
}
