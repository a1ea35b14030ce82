//! Turning a URL into the servers that it names. No message here repeats the URL: it may hold a password.

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::error::{Error, Result};

#[allow(
    clippy::large_enum_variant,
    reason = "there is one per client, briefly"
)]
pub(crate) enum Address {
    Redis(Target),
    Quorum(Vec<Target>),
    Memory,
}

/// One Redis deployment.
pub(crate) enum Target {
    Server(ConnectionInfo),
    Cluster(Vec<ConnectionInfo>),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        /// The primary's settings. Its address is a stand-in.
        primary: ConnectionInfo,
    },
}

const SCHEMES: &str = "start it with redis://, rediss://, redis+unix://, redis+cluster://, \
                       redis+sentinel://, redis+quorum:// or memory://";

fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the Redis URL is not valid: {problem}"))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        let (scheme, rest) = url.split_once(':').ok_or_else(|| invalid(SCHEMES))?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, deployment) = scheme.split_once('+').unwrap_or((&scheme, ""));
        match (protocol, deployment) {
            ("memory", "") if rest == "//" => Ok(Self::Memory),
            ("memory", "") => Err(invalid(
                "nothing may follow memory://; each client is its own world",
            )),
            ("unix", "") | ("redis" | "valkey", "unix") => {
                Ok(Self::Redis(Target::Server(server(url)?)))
            }
            ("rediss" | "valkeys", _) if !cfg!(feature = "tls") => Err(invalid(
                "it asks for TLS, which needs lock-core's `tls` feature",
            )),
            ("redis" | "rediss" | "valkey" | "valkeys", _) => {
                Parts::split(protocol, rest)?.address(deployment)
            }
            _ => Err(invalid(SCHEMES)),
        }
    }
}

fn server(url: &str) -> Result<ConnectionInfo> {
    let url = url::Url::parse(url).map_err(invalid)?;
    url.into_connection_info().map_err(invalid)
}

/// A URL with a list of hosts, which no URL parser accepts whole.
struct Parts<'a> {
    protocol: &'a str,
    credentials: &'a str,
    hosts: Vec<&'a str>,
    /// The path, the query and the fragment.
    tail: &'a str,
}

impl<'a> Parts<'a> {
    fn split(protocol: &'a str, rest: &'a str) -> Result<Self> {
        let rest = rest.strip_prefix("//").ok_or_else(|| invalid(SCHEMES))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise the start of a password could be taken for a host, and shown in an error.
        if tail.contains('@') {
            return Err(invalid(
                "in a password, write / ? # and @ as %2F %3F %23 and %40",
            ));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let hosts: Vec<_> = hosts
            .split(',')
            .map(str::trim)
            .filter(|host| !host.is_empty())
            .collect();
        if hosts.is_empty() {
            return Err(invalid("it names no host"));
        }
        Ok(Self {
            protocol,
            credentials,
            hosts,
            tail,
        })
    }

    fn url(&self, credentials: &str, host: &str, tail: &str) -> String {
        format!("{}://{credentials}@{host}{tail}", self.protocol)
    }

    fn address(&self, deployment: &str) -> Result<Address> {
        let node = |host: &&str| server(&self.url(self.credentials, host, self.tail));
        let nodes = || self.hosts.iter().map(node).collect::<Result<Vec<_>>>();
        match (deployment, self.hosts.as_slice()) {
            ("", [host]) => Ok(Address::Redis(Target::Server(node(host)?))),
            ("", _) => Err(invalid(
                "several hosts need redis+cluster://, redis+sentinel:// or redis+quorum://",
            )),
            ("cluster", _) => Ok(Address::Redis(Target::Cluster(nodes()?))),
            ("sentinel", _) => self.sentinel().map(Address::Redis),
            ("quorum", _) => quorum(nodes()?),
            _ => Err(invalid(SCHEMES)),
        }
    }

    fn sentinel(&self) -> Result<Target> {
        let url = url::Url::parse(&self.url("", "sentinel", self.tail)).map_err(invalid)?;
        let path = url.path().trim_matches('/');
        let (service, database) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err(invalid(
                "name the service, as in redis+sentinel://host:26379/mymaster",
            ));
        }
        let fragment = url
            .fragment()
            .map(|fragment| format!("#{fragment}"))
            .unwrap_or_default();

        let mut login = redis::RedisConnectionInfo::default();
        for (name, value) in url
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split_once('='))
        {
            login = match name {
                "sentinel_username" => login.set_username(decoded(value)),
                "sentinel_password" => login.set_password(decoded(value)),
                _ => {
                    return Err(invalid(
                        "its only parameters are sentinel_username and sentinel_password",
                    ));
                }
            };
        }
        let sentinel = |host: &&str| {
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            let port = if has_port { "" } else { ":26379" };
            Ok(server(&self.url("", &format!("{host}{port}"), &fragment))?
                .set_redis_settings(login.clone()))
        };
        Ok(Target::Sentinel {
            sentinels: self.hosts.iter().map(sentinel).collect::<Result<_>>()?,
            service: decoded(service),
            primary: server(&self.url(
                self.credentials,
                "primary",
                &format!("/{database}{fragment}"),
            ))?,
        })
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

fn quorum(nodes: Vec<ConnectionInfo>) -> Result<Address> {
    if nodes.len() < 3 {
        return Err(invalid("a quorum needs three or more servers"));
    }
    for (index, node) in nodes.iter().enumerate() {
        if nodes[..index]
            .iter()
            .any(|earlier| earlier.addr() == node.addr())
        {
            return Err(invalid(format_args!(
                "the quorum names {} twice, which would give it two votes",
                node.addr()
            )));
        }
    }
    Ok(Address::Quorum(
        nodes.into_iter().map(Target::Server).collect(),
    ))
}
