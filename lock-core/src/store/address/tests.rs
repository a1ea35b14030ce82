use proptest::prelude::*;

use super::*;
use crate::protocol::{Fault, Severity, StoreError};

/// One of each deployment that is reached over TCP, on database 0.
const URLS: [&str; 5] = [
    "redis://a",
    "valkey://a:6379/0",
    "redis+cluster://a,b",
    "redis+quorum://a,b,c/",
    "redis+sentinel://a,b/locks",
];
const SOCKET: &str = "redis+unix:///run/redis.sock";

#[track_caller]
fn parsed(url: &str) -> (Address, Remarks) {
    Address::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
}

#[track_caller]
fn assert_refused(url: &str, advice: &str) {
    let Err(Error::Invalid { reason }) = Address::parse(url) else {
        panic!("{url} was taken");
    };
    assert!(reason.contains(advice), "{url}: {reason}");
    assert!(!reason.contains("s3cret"), "{url}: {reason}");
}

#[track_caller]
fn assert_clean(url: &str) {
    assert_eq!(parsed(url).1.warning, None, "{url}");
}

fn data_login(url: &str) -> RedisConnectionInfo {
    let target = match parsed(url).0 {
        Address::Redis(target) => target,
        Address::Quorum(mut targets) => targets.remove(0),
        Address::Memory(_) => panic!("{url} has no login"),
    };
    match &target {
        Target::Server(info) | Target::Sentinel { primary: info, .. } => info,
        Target::Cluster(seeds) => &seeds[0],
    }
    .redis_settings()
    .clone()
}

#[test]
fn a_parameter_that_contradicts_the_address_is_refused_with_the_right_spelling() {
    for (query, advice) in [
        ("db=3", "/3"),
        ("DB=3", "/3"),
        ("%64b=3", "/3"),
        ("database=3", "/3"),
        ("defaultDatabase=3", "/3"),
        ("db=0&db=3", "/3"),
        ("pool=1;db=3", "/3"),
        ("pool=1?db=3", "/3"),
        ("pool=1&amp;db=3", "/3"),
        ("db=s3cret", "/N"),
        ("host=z", "host:6379"),
        ("addr=z:6379", "host:6379"),
        ("port=79", "host:6379"),
        ("unix_socket_path=/run/redis.sock", "redis+unix://"),
        ("master_name=other", "redis+sentinel://"),
        ("sentinelMasterId=other", "redis+sentinel://"),
        ("sentinel_pasword=s3cret", "sentinel_password"),
        ("username=app", "user:password@"),
        ("password=s3cret", ":password@"),
        ("auth=s3cret", ":password@"),
        ("ssl=true", "rediss://"),
        ("ssl", "rediss://"),
        ("TLS=1", "rediss://"),
        ("useSsl=maybe", "rediss://"),
        ("sslmode=require", "rediss://"),
        ("ssl_cert_reqs=none", "rediss://"),
        ("ssl_ca_certs=ca.pem", "rediss://"),
    ] {
        for url in URLS {
            assert_refused(&format!("{url}?{query}"), advice);
        }
    }
    assert_refused("redis://a/3?db=0", "/0");
    assert_refused(
        "redis://a?db=3",
        "ignores the parameter locks in database 0",
    );
    assert_refused("redis://a?cluster=true", "redis+cluster://");
    assert_refused("redis://a?sentinel_password=s3cret", "redis+sentinel://");
    let twice = "redis+sentinel://a/locks?sentinel_password=s3cret&sentinel_password=other";
    assert_refused(twice, "at most one");
}

#[test]
fn a_parameter_that_agrees_is_taken_in_silence() {
    for query in [
        "",
        "db=0",
        "db=&password=",
        "ssl=False",
        "user=default",
        "host=a",
        "protocol=resp3",
    ] {
        for url in URLS {
            assert_clean(&format!("{url}?{query}"));
        }
    }
    for url in [
        "redis://app:p%26;w@a:7000/3?db=3&username=app&password=p%26;w&port=7000",
        "redis+cluster://a,b?cluster=true&addr=b:6379",
        "redis+sentinel://a/locks/3?db=3&master_name=locks&sentinel_password=a+b;c?d",
        "unix:/run/redis.sock",
        "unix://localhost/run/redis@1.sock?db=3&user=app&pass=two+words;%2B",
    ] {
        assert_clean(url);
    }
}

#[test]
fn a_quorum_is_numbered_by_its_addresses_in_the_url_whatever_their_order() {
    let Address::Quorum(targets) = parsed("redis+quorum://c,a:7000,b").0 else {
        panic!("no quorum");
    };
    let servers = targets.iter().flat_map(Target::servers);
    let addresses = Vec::from_iter(servers.map(|server| server.addr().to_string()));
    assert_eq!(addresses, ["a:7000", "b:6379", "c:6379"]);
}

#[cfg(feature = "tls-no-provider")]
#[test]
fn the_sentinels_scheme_is_given_once_and_plainly() {
    assert_clean("rediss+sentinel://a/locks?sentinel_tls=False&tls=true");
    assert_clean("redis+sentinel://a/locks?sentinel_tls=1#insecure");
    for url in [
        "rediss://a?sentinel_tls=true",
        "rediss+sentinel://a/locks?sentinel_tls=maybe",
        "rediss+sentinel://a/locks?sentinel_tls=false&sentinel_tls=true",
        "redis+sentinel://a/locks?sentinel_tls",
        "redis+sentinel://a/locks?sentinelSsl=true",
    ] {
        assert_refused(url, "sentinel_tls=true or sentinel_tls=false");
    }
}

#[cfg(feature = "tls-no-provider")]
#[test]
fn tls_parameters_must_agree_with_the_scheme_and_the_fragment() {
    for url in URLS {
        let url = url.replace("redis", "rediss").replace("valkey", "valkeys");
        for tail in [
            "ssl=true&ssl_cert_reqs=CERT_REQUIRED",
            "skip_verify=false",
            "ssl_cert_reqs=none&skip_verify=true#insecure",
        ] {
            assert_clean(&format!("{url}?{tail}"));
        }
        for (tail, advice) in [
            ("ssl=false", "redis://"),
            ("ssl_cert_reqs=none", "#insecure"),
            ("tls_insecure_skip_verify=true", "#insecure"),
            ("verifyPeer=FULL#insecure", "#insecure"),
            ("ssl_ca_certs=ca.pem", "root_certificates"),
            ("ssl_password=s3cret", "client_certificate"),
        ] {
            assert_refused(&format!("{url}?{tail}"), advice);
        }
    }
}

#[test]
fn a_socket_takes_its_own_three_parameters_once() {
    for (query, advice) in [
        ("database=3", "?db=3"),
        ("db=1&db=2", "once"),
        ("username=app", "?user="),
        ("password=s3cret", "&pass="),
        ("pass=s3cret&pass=other", "once"),
        ("ssl=true", "no TLS"),
    ] {
        assert_refused(&format!("{SOCKET}?{query}"), advice);
    }
    for url in [
        "unix://app:s3cret@/run/redis.sock",
        "unix://:s3cret@localhost/run/redis.sock",
        "unix://run/redis.sock",
    ] {
        assert_refused(url, "redis+unix:///run/redis.sock?user=");
    }
}

#[test]
fn other_parameters_are_named_in_one_warning_without_their_values() {
    for url in URLS.into_iter().chain([SOCKET]) {
        let (_, remarks) = parsed(&format!("{url}?pool_size=s3cret&ssl_timeout#s3cret"));
        let expected = "ignored in the Redis URL: \
            the parameter \"pool_size\", the parameter \"ssl_timeout\", what follows the `#`";
        assert_eq!(remarks.warning.unwrap(), expected);
    }
}

#[test]
fn what_may_be_the_rest_of_a_password_is_never_named() {
    for start in [
        "redis+sentinel://a/locks?sentinel_password=front",
        "unix:///run/redis.sock?pass=front",
    ] {
        for rest in ["&s3cret", "&s3cret=1&s3cret", "#s3cret"] {
            let warning = parsed(&format!("{start}{rest}")).1.warning.unwrap();
            assert!(!warning.contains("s3cret"), "{warning}");
        }
        assert_refused(&format!("{start}&ssls3cret"), "after the password");
    }
}

#[test]
fn a_setting_is_never_taken_for_a_host_a_path_or_a_service() {
    assert_refused("redis+cluster://a:6379,ssl=True", "rediss://");
    assert_refused("redis://a:6379,password=s3cret", ":password@");
    assert_refused("redis+sentinel://a/locks&sentinel_password=s3cret", "`?`");
    assert_refused("unix:///run/redis.sock&pass=s3cret", "`?`");
}

#[test]
fn a_user_without_a_password_logs_in_unless_it_is_the_default_one() {
    for url in URLS {
        let login = |user| data_login(&url.replace("://", &format!("://{user}@")));
        assert_eq!(login("app").username(), Some("app"));
        assert_eq!(login("app").password(), Some(""));
        assert_eq!(login("app:pw").password(), Some("pw"));
        assert_eq!(login("default").password(), None);
    }
    assert_eq!(
        data_login(&format!("{SOCKET}?user=app")).password(),
        Some("")
    );
    let (address, _) = parsed("redis+sentinel://a/locks?sentinel_username=watcher");
    let Address::Redis(Target::Sentinel { sentinels, .. }) = address else {
        panic!("no sentinels");
    };
    assert_eq!(sentinels[0].redis_settings().password(), Some(""));
}

#[test]
fn only_a_refused_login_gets_the_advice() {
    let explained = |url: &str, reason: &str| {
        let fault = match reason {
            "WRONGPASS" => Fault::WrongLogin,
            _ => Fault::KeyDenied,
        };
        let error = StoreError::new(Severity::Rejected, reason).with_fault(fault);
        parsed(url).1.explain(error).to_string()
    };
    assert!(explained("redis://app@a", "WRONGPASS").contains(":password@"));
    assert!(explained("redis+cluster://:p@a,:p@b", "WRONGPASS").contains("first host"));
    assert!(explained("unix:///r.sock?user=app", "WRONGPASS").contains("&pass="));
    assert!(explained("redis://app@a", "NOPERM").ends_with("NOPERM"));
    assert!(explained("unix:///r.sock?pass=plain", "WRONGPASS").ends_with("WRONGPASS"));
}

proptest! {
    #![proptest_config(crate::util::seeded(2000))]

    #[test]
    fn no_password_parameter_is_repeated(
        url in proptest::sample::select([&URLS[..], &[SOCKET]].concat()),
        name in proptest::sample::select(vec!["pass", "password", "sentinel_password"]),
        password in "([&#=;?+%/@é]{0,2}(s3cret|ssl|db)){1,4}",
    ) {
        let said = match Address::parse(&format!("{url}?{name}={password}")) {
            Ok((_, remarks)) => format!("{remarks:?}"),
            Err(error) => error.to_string(),
        };
        prop_assert!(!said.contains("s3cret"), "{said}");
    }
}

#[test]
fn only_memory_takes_a_clock_and_only_tokios() {
    let clock = |url| match parsed(url).0 {
        Address::Memory(clock) => clock,
        _ => panic!("{url} is not in memory"),
    };
    assert_eq!(clock("memory://"), ClockSource::System);
    assert_eq!(clock("memory://?clock=tokio"), ClockSource::Tokio);
    for value in ["", "system", "Tokio", "s3cret"] {
        assert_refused(&format!("memory://?clock={value}"), "the only `clock` is");
    }
    for rest in ["?", "?clock", "?clock=tokio&db=1", "a?clock=tokio", "/"] {
        assert_refused(&format!("memory://{rest}"), "but ?clock=tokio");
    }
    for url in URLS.into_iter().chain([SOCKET]) {
        assert_refused(&format!("{url}?clock=tokio"), "only memory://");
    }
}
