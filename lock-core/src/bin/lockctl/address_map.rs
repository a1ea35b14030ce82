//! The rules of `--map-address`.

use url::Host;

/// `FROM=TO`, where each side is a host with or without a port.
#[derive(Clone)]
pub struct Rule {
    from: Side,
    to: Side,
}

#[derive(Clone)]
struct Side {
    host: String,
    port: Option<u16>,
}

pub fn parse(text: &str) -> Result<Rule, &'static str> {
    let rule = text.split_once('=').and_then(|(from, to)| {
        let (from, to) = (side(from.trim())?, side(to.trim())?);
        Some(Rule { from, to })
    });
    rule.ok_or("write HOST:PORT=HOST:PORT or HOST=HOST, with an IPv6 address in brackets")
}

fn side(text: &str) -> Option<Side> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (text, None),
    };
    let host = match Host::parse(host).ok()? {
        Host::Domain(name) if name.contains(['=', ',']) => return None,
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    Some(Side { host, port })
}

/// The first rule that fits decides.
pub fn apply(rules: &[Rule], host: &str, port: u16) -> (String, u16) {
    let fits = |Rule { from, .. }: &&Rule| {
        from.host.eq_ignore_ascii_case(host) && from.port.is_none_or(|from| from == port)
    };
    match rules.iter().find(fits) {
        Some(Rule { to, .. }) => (to.host.clone(), to.port.unwrap_or(port)),
        None => (host.to_owned(), port),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_decides_and_a_missing_port_stays() {
        let rules = ["Node:1 = a:2", "node=b", "[0::1]:3=[::2]"].map(|rule| parse(rule).unwrap());
        for (given, dialled) in [
            (("node", 1), ("a", 2)),
            (("NODE", 5), ("b", 5)),
            (("::1", 3), ("::2", 3)),
            (("::1", 4), ("::1", 4)),
        ] {
            let (host, port) = apply(&rules, given.0, given.1);
            assert_eq!((host.as_str(), port), dialled);
        }
    }

    #[test]
    fn a_rule_that_could_be_misread_is_refused() {
        for rule in [
            "a",
            "a=",
            "=b",
            "::1=b",
            "a:x=b",
            "a=b:70000",
            "a=b=c",
            "a=redis://b",
        ] {
            assert!(parse(rule).is_err(), "{rule}");
        }
    }
}
