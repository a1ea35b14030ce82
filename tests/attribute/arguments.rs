//! Arguments are dropped as they would be without the attribute.

use std::sync::Mutex;

use lock_core::{Error, distributed_lock};

use crate::world::{Seen, assert_locks, on_redis, taken};

/// The name of each dropped value, and whether a lock was held then.
type Drops = Mutex<Vec<(&'static str, bool)>>;

struct Noisy<'a> {
    name: &'static str,
    drops: &'a Drops,
}

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        let locked = !taken().is_empty();
        self.drops.lock().unwrap().push((self.name, locked));
    }
}

macro_rules! method_with_many_arguments {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        async fn $name(self, a: Self, _b: Self, pair: (Self, Self), in_key: Self) -> Result<(), Error> {
            let (drops, name) = (self.drops, "local");
            let _local = Noisy { name, drops };
            tokio::task::yield_now().await;
            assert_eq!([a.name, pair.1.name], ["a", "pair.1"]);
            Ok(())
        }
    };
}

impl Noisy<'_> {
    method_with_many_arguments!(
        #[expect(unused_variables)]
        plain
    );
    method_with_many_arguments!(
        #[distributed_lock(key = "{in_key.name}")]
        locked
    );
}

#[tokio::test]
async fn arguments_drop_in_the_usual_order_while_the_lock_is_held() {
    let (plain, locked) = (Drops::default(), Drops::default());
    on_redis(async {
        let new = |name| Noisy {
            name,
            drops: &plain,
        };
        let pair = (new("pair.0"), new("pair.1"));
        let call = new("self").plain(new("a"), new("b"), pair, new("key"));
        call.await.unwrap();

        let new = |name| Noisy {
            name,
            drops: &locked,
        };
        let pair = (new("pair.0"), new("pair.1"));
        let call = new("self").locked(new("a"), new("b"), pair, new("key"));
        call.await.unwrap();
    })
    .await;

    let plain = plain.into_inner().unwrap();
    let expected: Vec<_> = plain.iter().map(|&(name, _)| (name, true)).collect();
    assert_eq!(expected.len(), 7);
    assert_eq!(locked.into_inner().unwrap(), expected);
}

#[tokio::test]
async fn beside_on_error_and_in_a_plain_fn_the_order_is_the_same() {
    #[distributed_lock(key = "job", on_error = |error| panic!("{}: {error}", lent.name))]
    async fn lending(a: Noisy<'_>, lent: Noisy<'_>, b: Noisy<'_>) {
        assert_eq!([a.name, lent.name, b.name], ["a", "lent", "b"]);
    }

    #[distributed_lock(blocking, key = "job")]
    fn blocking(a: Noisy<'_>, b: Noisy<'_>) -> Result<(), Error> {
        assert_eq!([a.name, b.name], ["a", "b"]);
        Ok(())
    }

    let drops = &Drops::default();
    let new = |name| Noisy { name, drops };
    let dropped = || std::mem::take(&mut *drops.lock().unwrap());
    on_redis(async {
        lending(new("a"), new("lent"), new("b")).await;
        assert_eq!(dropped(), [("b", true), ("a", true), ("lent", false)]);
        blocking(new("a"), new("b")).unwrap();
        assert_eq!(dropped(), [("b", true), ("a", true)]);
    })
    .await;
}

#[tokio::test]
async fn an_unnamed_argument_outlives_the_body() {
    #[distributed_lock(key = "unnamed")]
    async fn locked(_: Noisy<'_>, drops: &Drops) -> Seen {
        assert!(drops.lock().unwrap().is_empty());
        Ok(taken())
    }

    let (name, drops) = ("unnamed", &Drops::default());
    let call = locked(Noisy { name, drops }, drops);
    on_redis(assert_locks(call, &["unnamed"])).await;
    assert_eq!(drops.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn the_key_has_a_mut_arguments_first_value() {
    #[distributed_lock(key = "page:{page}")]
    async fn locked(mut page: u32, #[cfg(any())] _absent: u32) -> Seen {
        page += 1;
        assert_eq!(page, 2);
        Ok(taken())
    }

    on_redis(assert_locks(locked(1), &["page:1"])).await;
}
