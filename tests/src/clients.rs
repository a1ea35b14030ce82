//! Clients of a [`Deployment`].

use lock_core::{Client, ClientBuilder};

use crate::Deployment;

impl Deployment {
    /// A builder with the settings that this deployment needs. Connect it to [`url`](Self::url).
    pub fn builder(&self) -> ClientBuilder {
        let builder = Client::builder();
        match self {
            Self::ShardedEndpoint(_) => builder.sharded_endpoint(),
            Self::Replicas(group) => builder.replicas(group.replicas().len().try_into().unwrap()),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => builder.root_certificates(tls.authority().pem()),
            _ => builder,
        }
    }

    /// A new client with this prefix and otherwise default settings.
    pub async fn client(&self, prefix: &str) -> Client {
        let builder = self.builder().prefix(prefix);
        builder
            .connect(&self.url())
            .await
            .expect("a client connects")
    }
}
