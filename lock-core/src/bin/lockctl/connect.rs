//! The options that say which servers to use, and how.

use std::time::Duration;

use clap::Args;
use lock_core::__private::{Access, Primaries};
use lock_core::{Client, ClientBuilder};

use crate::address_map::{self, Rule};
use crate::exit::{Exit, Failure};
use crate::{output, password};

/// It has no `Debug`: the URL and the key are secrets.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// A redis://, redis+cluster://, redis+sentinel:// or redis+quorum:// URL. Other users can see
    /// arguments, so put one with a password in the environment [default: redis://127.0.0.1/, but
    /// `run` has none]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,

    /// A shell command that prints the password or token of the URL's user. It runs whenever a
    /// connection opens, and must end within --timeout
    ///
    /// The first line of its output counts. If it fails, prints nothing or hangs, that is an outage. It
    /// cannot prompt at the terminal.
    #[arg(long, global = true, value_name = "COMMAND")]
    password_command: Option<String>,

    /// What every key starts with [default: "lock:", or none with --redisson-compatible]
    ///
    /// An empty LOCK_PREFIX means no prefix. Characters such as * have no special meaning in it.
    #[arg(long, global = true, env = "LOCK_PREFIX", hide_env_values = true)]
    prefix: Option<String>,

    /// How long one request may take
    #[arg(long, global = true, value_name = "DURATION", default_value = "2s")]
    #[arg(value_parser = lock_duration::parse)]
    pub timeout: Duration,

    /// For how long a primary that may have forgotten a lock grants none; 0 turns that off. Give the
    /// same value as every client that shares the locks [default: the URL's, or 5s]
    ///
    /// On a Redis that has just started, connecting takes up to this long.
    #[arg(long, global = true, value_name = "DURATION")]
    #[arg(value_parser = lock_duration::parse)]
    grace: Option<Duration>,

    /// Go on granting locks on a server that evicts keys, though two holders can then run at once
    #[arg(long, global = true)]
    pub allow_eviction: bool,

    /// Count a grant or a renewal only once this many replicas have it
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    pub replicas: u32,

    /// The server is a proxy that spreads keys over several servers
    #[arg(long, global = true)]
    pub sharded_endpoint: bool,

    /// Share locks with Java's Redisson
    #[arg(long, global = true)]
    pub redisson_compatible: bool,

    /// Dial TO in place of FROM, as in 10.0.0.5:6379=gateway:7005. Separate several with commas
    ///
    /// 10.0.0.5=gateway covers every port. The first rule that fits decides.
    #[arg(long, global = true, value_name = "FROM=TO", value_delimiter = ',')]
    #[arg(value_parser = address_map::parse)]
    map_address: Vec<Rule>,

    /// Expect this name in the servers' certificates, instead of the host that is dialled
    #[cfg(feature = "tls-no-provider")]
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,

    #[cfg(feature = "tls-no-provider")]
    #[command(flatten)]
    certificates: crate::certificates::Files,
}

impl Target {
    #[cfg(unix)]
    pub fn has_url(&self) -> bool {
        (self.redis_url.as_ref()).is_some_and(|url| !url.trim().is_empty())
    }

    fn url(&self) -> &str {
        self.redis_url.as_deref().unwrap_or("redis://127.0.0.1/")
    }

    fn builder(&self) -> Result<ClientBuilder, Failure> {
        let mut builder = Client::builder()
            .timeout(self.timeout)
            .replicas(self.replicas);
        if let Some(command) = self.password_command.clone() {
            builder = password::from_command(builder, Access::url_user(self.url())?, command);
        }
        if let Some(prefix) = &self.prefix {
            builder = builder.prefix(prefix);
        }
        if let Some(grace) = self.grace {
            builder = builder.grace(grace);
        }
        if self.allow_eviction {
            builder = builder.allow_eviction();
        }
        if self.sharded_endpoint {
            builder = builder.sharded_endpoint();
        }
        if self.redisson_compatible {
            builder = builder.redisson_compatible();
        }
        let rules = self.map_address.clone();
        builder = builder.map_address(move |host, port| address_map::apply(&rules, host, port));
        #[cfg(feature = "tls-no-provider")]
        if let Some(name) = &self.tls_server_name {
            builder = builder.tls_server_name(name);
        }
        #[cfg(feature = "tls-no-provider")]
        let builder = self.certificates.give_to(builder)?;
        Ok(builder)
    }

    pub async fn client(&self) -> Result<Client, Failure> {
        let client = self.builder()?.connect(self.url()).await?;
        if client.simulator().is_ok() {
            return Err(Failure::new(
                Exit::Invalid,
                "memory:// would exclude no other process; give the URL of a Redis server",
            ));
        }
        Ok(client)
    }

    pub fn prefix(&self) -> Result<String, Failure> {
        Ok(Access::new(self.builder()?)?.prefix().to_owned())
    }

    /// The library logs this, but nothing here shows its log.
    pub fn warn_of_ignored_parts(&self) {
        if let Some(warning) = Access::url_warning(self.url()) {
            output::warn(warning);
        }
    }

    /// Raw connections to the primaries, and the names to use on them.
    pub async fn primaries(&self) -> Result<(Access, Primaries), Failure> {
        let access = Access::new(self.builder()?)?;
        let primaries = access.primaries(self.url()).await?;
        Ok((access, primaries))
    }
}
