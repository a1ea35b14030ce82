//! Checking a URL's parameters against what the rest of it says.
//!
//! Other clients take the database, the login or TLS from parameters. Ignoring one would lock in
//! the wrong place or send a password in clear. Obeying it would part this client from any that
//! ignores it and has the same URL. So it must agree with the address, or the URL is refused.

use redis::{ConnectionAddr, ConnectionInfo, RedisConnectionInfo};

use super::{Address, Remarks, Target, decoded, invalid};
use crate::model::Result;

/// What follows a URL's path, still encoded.
pub(super) struct Query<'a> {
    pairs: Vec<&'a str>,
    fragment: Option<&'a str>,
}

impl<'a> Query<'a> {
    pub(super) fn of(url: &'a str) -> Self {
        let (url, fragment) = match url.split_once('#') {
            Some((url, fragment)) => (url, Some(fragment)),
            None => (url, None),
        };
        let query = url.split_once('?').map_or("", |(_, query)| query);
        Self {
            pairs: query.split('&').collect(),
            fragment,
        }
    }

    pub(super) fn value(&self, name: &str) -> Option<&'a str> {
        let mut pairs = self.pairs.iter();
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether the value of `name` may have been cut short, or decoded though it was not encoded.
    pub(super) fn may_have_misread(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| {
            let is_last = self.pairs.last().map(|pair| name_and_value(pair).0) == Some(name);
            value.contains(['+', '%']) || !is_last || self.fragment.is_some()
        })
    }

    /// Also those behind a `;` or a second `?`, which some clients take for an `&`.
    fn parameters(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let split = |pair: &&'a str| {
            let is_text = Meaning::of(name_and_value(pair).0).is_some_and(Meaning::is_login);
            pair.split(move |c| !is_text && matches!(c, ';' | '?'))
        };
        let pairs = self.pairs.iter().flat_map(split);
        pairs.filter(|pair| !pair.is_empty()).map(name_and_value)
    }

    /// Reads `grace`, refuses a parameter that contradicts `address`, and warns of those that have no effect.
    pub(super) fn check(&self, address: &Address, remarks: &mut Remarks) -> Result<()> {
        let Some(facts) = Facts::of(address) else {
            return Ok(());
        };
        let mut ignored = Vec::new();
        let mut follows_password = false;
        for (name, value) in self.parameters() {
            // It may be the rest of a password that has an `&` in it.
            let shown = if follows_password {
                "a parameter after the password".to_owned()
            } else {
                format!("the parameter {name:?}")
            };
            if name.eq_ignore_ascii_case("grace") {
                let grace = lock_duration::parse(&decoded(value).replace('+', " "));
                // The cause may quote the value, and that may be part of a password.
                let grace =
                    grace.map_err(|_| invalid("write its grace as grace=5s, or grace=0"))?;
                if remarks
                    .grace
                    .replace(grace)
                    .is_some_and(|first| first != grace)
                {
                    return Err(invalid("it gives two different values of `grace`"));
                }
                continue;
            }
            let meaning = Meaning::of(name);
            match meaning {
                Some(meaning) if !facts.agree_with(meaning, value) => {
                    let advice = facts.advice(meaning, value);
                    return Err(invalid(format_args!("remove {shown}; {advice}")));
                }
                None if name != "protocol" => ignored.push(shown),
                _ => {}
            }
            follows_password |= meaning.is_some_and(Meaning::is_password);
        }
        if !facts.has_any_tls && self.fragment.is_some_and(|fragment| !fragment.is_empty()) {
            ignored.push("what follows the `#`".to_owned());
        }
        ignored.dedup();
        if !ignored.is_empty() {
            let ignored = ignored.join(", ");
            remarks.warning = Some(format!("ignored in the Redis URL: {ignored}"));
        }
        Ok(())
    }
}

fn is_tls(address: &ConnectionAddr) -> bool {
    matches!(address, ConnectionAddr::TcpTls { .. })
}

fn name_and_value(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

/// What a parameter says about where, as whom, how securely or on which clock to connect.
#[derive(Clone, Copy)]
enum Meaning {
    Database,
    Host,
    Port,
    Socket,
    Cluster,
    Service,
    User,
    Password,
    SentinelUser,
    SentinelPassword,
    SentinelTls,
    OtherSentinelSetting,
    Tls,
    Verify,
    SkipVerify,
    OtherTlsSetting,
    Clock,
}

impl Meaning {
    /// Knows a name in any case, and with any punctuation.
    fn of(name: &str) -> Option<Self> {
        let mut name = decoded(name).to_ascii_lowercase();
        name.retain(|c| c.is_ascii_alphanumeric());
        let tls_setting = name.strip_prefix("ssl").or(name.strip_prefix("tls"));
        Some(match tls_setting.unwrap_or(&name) {
            other if other.ends_with("timeout") => return None,
            "" | "enable" | "enabled" | "mode" if tls_setting.is_some() => Self::Tls,
            "usessl" | "usetls" | "enablessl" | "enabletls" | "secure" | "scheme" => Self::Tls,
            "verify" | "verifypeer" | "verifymode" | "certreqs" | "checkhostname"
            | "rejectunauthorized" => Self::Verify,
            "insecure" | "skipverify" | "insecureskipverify" => Self::SkipVerify,
            _ if tls_setting.is_some() => Self::OtherTlsSetting,
            "ca" | "cacert" | "cacerts" | "cafile" | "cert" | "certfile" | "keyfile" | "sni"
            | "starttls" => Self::OtherTlsSetting,
            "db" | "database" | "dbindex" | "dbnum" | "defaultdatabase" | "select" => {
                Self::Database
            }
            "host" | "hosts" | "hostname" | "addr" | "addrs" | "address" | "node" | "server" => {
                Self::Host
            }
            "clock" => Self::Clock,
            "port" => Self::Port,
            "path" | "socket" | "unixsocket" | "unixsocketpath" => Self::Socket,
            "cluster" | "clustermode" | "rediscluster" => Self::Cluster,
            "master"
            | "mastername"
            | "service"
            | "servicename"
            | "sentinelmasterid"
            | "sentinelservicename"
            | "redissentinel" => Self::Service,
            "user" | "username" | "login" | "authuser" => Self::User,
            "pass" | "passwd" | "pwd" | "auth" | "authpass" | "authtoken" | "requirepass" => {
                Self::Password
            }
            "sentinelusername" => Self::SentinelUser,
            "sentinelpassword" => Self::SentinelPassword,
            "sentineltls" | "sentinelssl" => Self::SentinelTls,
            other if other.starts_with("sentinel") => Self::OtherSentinelSetting,
            other if other.ends_with("password") => Self::Password,
            _ => return None,
        })
    }

    fn is_password(self) -> bool {
        matches!(self, Self::Password | Self::SentinelPassword)
    }

    fn is_login(self) -> bool {
        self.is_password() || matches!(self, Self::User | Self::SentinelUser)
    }
}

/// The connection that the URL describes.
struct Facts<'a> {
    /// The servers that the URL names.
    hosts: Vec<&'a ConnectionAddr>,
    data_server: &'a ConnectionInfo,
    is_cluster: bool,
    /// On the data servers or on the sentinels.
    has_any_tls: bool,
    sentinel: Option<(&'a str, &'a RedisConnectionInfo)>,
}

impl<'a> Facts<'a> {
    fn of(address: &'a Address) -> Option<Self> {
        let targets = match address {
            Address::Redis(target) => std::slice::from_ref(target),
            Address::Quorum(targets) => targets,
            Address::Memory(_) => return None,
        };
        let named = |target: &'a Target| match target {
            Target::Server(server) => std::slice::from_ref(server),
            Target::Cluster(seeds) => seeds,
            Target::Sentinel { sentinels, .. } => sentinels,
        };
        let target = targets.first()?;
        let first = named(target).first()?;
        let (data_server, sentinel) = match target {
            Target::Sentinel {
                service, primary, ..
            } => (primary, Some((service.as_str(), first.redis_settings()))),
            _ => (first, None),
        };
        let hosts = targets.iter().flat_map(named).map(ConnectionInfo::addr);
        Some(Self {
            hosts: hosts.collect(),
            data_server,
            has_any_tls: target.servers().any(|server| is_tls(server.addr())),
            is_cluster: matches!(target, Target::Cluster(_)),
            sentinel,
        })
    }

    fn is_socket(&self) -> bool {
        matches!(self.data_server.addr(), ConnectionAddr::Unix(_))
    }

    fn is_tls(&self) -> bool {
        self.verifies().is_some()
    }

    /// `None` without TLS.
    fn verifies(&self) -> Option<bool> {
        match self.data_server.addr() {
            ConnectionAddr::TcpTls { insecure, .. } => Some(!insecure),
            _ => None,
        }
    }

    fn agree_with(&self, meaning: Meaning, encoded: &str) -> bool {
        let value = decoded(encoded);
        // Form encoders write a space as `+`.
        let is = |text: &str| value == text || decoded(&encoded.replace('+', " ")) == text;
        let is_user = |login: &RedisConnectionInfo| match login.username() {
            None | Some("" | "default") => is("") || is("default"),
            Some(user) => is(user),
        };
        let is_password = |login: &RedisConnectionInfo| is(login.password().unwrap_or(""));
        let login = self.data_server.redis_settings();
        let mut hosts = self.hosts.iter().map(ToString::to_string);
        match meaning {
            Meaning::Database => value.parse().ok().or(is("").then_some(0)) == Some(login.db()),
            Meaning::Host | Meaning::Socket => hosts.any(|host| {
                is(&host) || host.rsplit_once(':').is_some_and(|(name, _port)| is(name))
            }),
            Meaning::Port => hosts.all(|host| host.ends_with(&format!(":{value}"))),
            Meaning::Cluster => switch(&value) == Some(self.is_cluster),
            Meaning::Service => self.sentinel.is_some_and(|(service, _)| is(service)),
            Meaning::User => is_user(login),
            Meaning::Password => is_password(login),
            Meaning::SentinelUser => self.sentinel.is_some_and(|(_, login)| is_user(login)),
            Meaning::SentinelPassword => self.sentinel.is_some_and(|(_, login)| is_password(login)),
            Meaning::SentinelTls => {
                self.sentinel.is_some()
                    && self
                        .hosts
                        .iter()
                        .all(|host| switch(&value) == Some(is_tls(host)))
            }
            Meaning::Tls => switch(&value) == Some(self.is_tls()),
            Meaning::Verify => self.is_tls() && switch(&value) == self.verifies(),
            Meaning::SkipVerify => self.is_tls() && switch(&value).map(|on| !on) == self.verifies(),
            Meaning::OtherSentinelSetting | Meaning::OtherTlsSetting | Meaning::Clock => false,
        }
    }

    /// How to say it instead. Of the value, only a database's number is repeated.
    fn advice(&self, meaning: Meaning, value: &str) -> String {
        let advice = match meaning {
            Meaning::Database => {
                let number = value.parse::<u16>().map_or("N".into(), |n| n.to_string());
                let spelling = match self.sentinel {
                    _ if self.is_socket() => "once, as ?db=",
                    Some(_) => "in the path, as /service/",
                    None => "in the path, as /",
                };
                let in_effect = self.data_server.redis_settings().db();
                return format!(
                    "name the database {spelling}{number}, but note that \
                     a client that ignores the parameter locks in database {in_effect}"
                );
            }
            Meaning::Host | Meaning::Port => "servers go after the scheme, as redis://host:6379",
            Meaning::Clock => "Redis keeps its own time, so only memory:// takes a `clock`",
            Meaning::Socket => "a socket is written redis+unix:///run/redis.sock",
            Meaning::Cluster => "a Cluster is written redis+cluster://, and nothing else is",
            Meaning::Service => "a service is written redis+sentinel://host:26379/service",
            Meaning::User | Meaning::Password if self.is_socket() => {
                "give a socket's login once, as ?user=app&pass=secret, and write & in it as %26"
            }
            Meaning::User | Meaning::Password => {
                "the login goes before the host, as user:password@ or :password@"
            }
            Meaning::SentinelUser | Meaning::SentinelPassword | Meaning::OtherSentinelSetting => {
                "sentinels are written redis+sentinel://host:26379/service, \
                 with at most one sentinel_username and one sentinel_password"
            }
            Meaning::SentinelTls => {
                "a redis+sentinel:// URL takes one sentinel_tls=true or sentinel_tls=false"
            }
            _ if self.is_socket() => "a socket has no TLS; for that, write rediss://host",
            _ if !self.is_tls() => "for TLS, write rediss:// in place of redis://",
            Meaning::Tls => "rediss:// always uses TLS, and redis:// never does",
            Meaning::Verify | Meaning::SkipVerify => {
                "the certificate is verified in full, unless the URL ends with #insecure"
            }
            Meaning::OtherTlsSetting => {
                "TLS is set up by the builder's `root_certificates`, `client_certificate` and \
                 `tls_server_name`, or by lockctl's --cacert, --cert and --tls-server-name"
            }
        };
        advice.to_owned()
    }
}

/// On or off, as other clients spell them. A name alone is on.
pub(super) fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "" | "1" | "true" | "yes" | "on" | "require" | "required" | "cert_required" | "full"
        | "tls" | "rediss" => Some(true),
        "0" | "false" | "no" | "off" | "none" | "cert_none" | "disable" | "disabled" | "tcp"
        | "redis" => Some(false),
        _ => None,
    }
}
