//! A stream that is logged in, and the kinds of connection that it can become.

use redis::aio::PubSub;
use redis::{AsyncConnectionConfig, ProtocolVersion, PushInfo, RedisConnectionInfo, RedisResult};
use tokio::sync::mpsc;

use super::handshake::Identity;
use super::multiplexed::Multiplexed;
use super::server::Server;
use super::session::{Accept, Session};
use super::stream::Stream;
use crate::protocol::StoreError;
use crate::store::redis::errors;

/// A new connection, with what its handshake found out.
#[derive(Clone)]
pub(crate) struct Opened<T> {
    pub(crate) connection: T,
    pub(crate) identity: Identity,
    pub(crate) session: Session,
}

impl Server {
    /// A new connection for commands, whatever the server's role.
    pub(crate) async fn connect(&self) -> Result<Opened<Multiplexed>, StoreError> {
        let config = AsyncConnectionConfig::new();
        let start = |stream| Multiplexed::new(no_login(), stream, config);
        self.open(Accept::Unexpired, start).await
    }

    /// Connects with RESP3, in which one connection can both ask and listen.
    pub(crate) async fn connect_with_pushes(
        &self,
        pushes: mpsc::UnboundedSender<PushInfo>,
    ) -> Result<Opened<Multiplexed>, StoreError> {
        let config = AsyncConnectionConfig::new().set_push_sender(pushes);
        let login = no_login().set_protocol(ProtocolVersion::RESP3);
        let start = |stream| Multiplexed::new(login, stream, config);
        self.open(Accept::Unexpired, start).await
    }

    pub(crate) async fn subscriber(&self, accept: Accept) -> Result<Opened<PubSub>, StoreError> {
        let start = |stream| async { PubSub::new(&no_login(), stream).await };
        self.open(accept, start).await
    }

    /// Refuses a replica: one that takes writes would grant the primary's locks a second time.
    pub(crate) fn if_primary<T>(&self, opened: Opened<T>) -> Result<Opened<T>, StoreError> {
        if opened.identity.is_replica {
            return Err(errors::replica().at(self.address()));
        }
        Ok(opened)
    }

    pub(super) async fn open<T, F: Future<Output = RedisResult<T>>>(
        &self,
        accept: Accept,
        start: impl FnOnce(Stream) -> F,
    ) -> Result<Opened<T>, StoreError> {
        let ((stream, identity), session) = self.log_in(accept).await?;
        Ok(Opened {
            connection: self.within(start(stream)).await?,
            identity,
            session,
        })
    }
}

/// With these settings the `redis` crate adds nothing to our handshake.
fn no_login() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_skip_set_lib_name()
}
