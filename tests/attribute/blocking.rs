//! `blocking` functions, called with no runtime.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use lock_core::{Client, Error, distributed_lock};
use lock_tests::Server;

struct Shop {
    locks: Client,
    rival: Client,
    name: String,
    server: Server,
}

impl Shop {
    fn new() -> Self {
        let server = Server::start();
        let connect = || Client::blocking_connect(&server.url()).unwrap();
        Self {
            locks: connect(),
            rival: connect(),
            name: "shop".to_owned(),
            server,
        }
    }

    fn is_taken(&self, name: &str) -> bool {
        self.server.query(("EXISTS", format!("lock:{name}")))
    }

    #[distributed_lock(blocking, key = "{self.name}", client = self.locks)]
    fn lend_name(&mut self) -> Result<&mut String, Error> {
        assert!(self.is_taken("shop"));
        Ok(&mut self.name)
    }

    #[distributed_lock(blocking, key = "{id}", client = self.locks, wait = Duration::ZERO)]
    fn parse<T, E>(&self, id: impl Display, text: &str) -> Result<Option<T>, E>
    where
        T: std::str::FromStr,
        E: From<Error> + From<T::Err>,
    {
        assert!(self.is_taken(&id.to_string()));
        if text.is_empty() {
            return Ok(None);
        }
        Ok(Some(text.parse()?))
    }
}

impl Iterator for Shop {
    type Item = bool;

    #[distributed_lock(blocking, key = "next", client = self.locks, on_error = |_| None)]
    fn next(&mut self) -> Option<bool> {
        Some(self.is_taken("next"))
    }
}

#[test]
fn methods_generics_and_trait_impls_lock() {
    let mut shop = Shop::new();
    shop.lend_name().unwrap().push('!');
    assert_eq!(shop.name, "shop!");
    assert_eq!(shop.next(), Some(true));

    let parse = |text| shop.parse::<u8, anyhow::Error>(7, text);
    assert_eq!([parse("").unwrap(), parse("1").unwrap()], [None, Some(1)]);
    assert!(parse("x").unwrap_err().is::<std::num::ParseIntError>());
    assert!(!["shop", "next", "7"].iter().any(|name| shop.is_taken(name)));

    let _rival = shop.rival.lock("7").blocking_acquire().unwrap();
    assert!(matches!(
        parse("1").unwrap_err().downcast(),
        Ok(Error::Busy { .. })
    ));
}

#[test]
fn threads_take_turns_and_a_nested_call_reenters() {
    #[distributed_lock(blocking, key = "count", client = locks, bind = held)]
    fn add(locks: &Client, count: &AtomicU32, depth: u32) -> Result<u32, Error> {
        if depth > 1 {
            return add(locks, count, depth - 1);
        }
        let before = count.load(Relaxed);
        std::thread::sleep(Duration::from_millis(1));
        count.store(before + 1, Relaxed);
        Ok(held.hold_count())
    }

    let (shop, count) = (Shop::new(), &AtomicU32::new(0));
    std::thread::scope(|scope| {
        for locks in [&shop.locks, &shop.rival].repeat(2) {
            scope.spawn(move || (0..10).for_each(|_| assert_eq!(add(locks, count, 2).unwrap(), 2)));
        }
    });
    assert_eq!(count.load(Relaxed), 40);
}

#[test]
fn handlers_get_the_functions_own_errors() {
    #[distributed_lock(
        blocking,
        key = name,
        client = shop.locks,
        wait = "0s",
        on_busy = log.push("skipped".into()),
        on_error = |error| log.push(format!("{name}: {error}")),
    )]
    fn tick(shop: &Shop, name: &str, log: &mut Vec<String>) {
        match shop.parse::<u8, anyhow::Error>("inner", "1") {
            Ok(_) => log.push("ran".into()),
            Err(_) => log.push("inner failed".into()),
        }
        if name == "stolen" {
            shop.server.query::<u32>(("DEL", "lock:stolen"));
        }
    }

    let (shop, mut log) = (Shop::new(), Vec::new());
    tick(&shop, "stolen", &mut log);
    let _inner = shop.rival.lock("inner").blocking_acquire().unwrap();
    tick(&shop, "free", &mut log);
    tick(&shop, "inner", &mut log);

    let lost = log.remove(1);
    assert!(
        lost.starts_with("stolen: ") && lost.contains("ran to its end"),
        "{lost}"
    );
    assert_eq!(log, ["ran", "inner failed", "skipped"]);
}

#[test]
fn a_panic_releases() {
    #[distributed_lock(blocking, key = "job", client = locks, lease = "1h", on_error = |error| panic!("{error}"))]
    fn doomed(locks: &Client) -> ! {
        panic!("in the body")
    }

    let shop = Shop::new();
    let panic = catch_unwind(AssertUnwindSafe(|| doomed(&shop.locks))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"in the body"));
    drop(shop.rival.lock("job").blocking_acquire().unwrap());
}

#[test]
fn with_no_default_client_the_body_does_not_start() {
    #[distributed_lock(blocking, key = "job")]
    fn locked() -> Result<(), Error> {
        panic!("the body started without the lock");
    }

    assert!(matches!(locked(), Err(Error::Invalid { .. })));
}
