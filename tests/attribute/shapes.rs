//! Every form of function that the attribute goes on.

use std::cell::Cell;
use std::fmt::Display;
use std::num::ParseIntError;
use std::rc::Rc;
use std::sync::Arc;

use lock_core::{Error, distributed_lock};

use crate::world::{Seen, assert_locks, on_redis, taken};

struct Shelf {
    name: String,
}

impl Shelf {
    fn new() -> Self {
        let name = "top".to_owned();
        Self { name }
    }

    #[distributed_lock(key = "new:{id}")]
    async fn associated(id: u32) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "shelf:{self.name}")]
    async fn by_reference(&self) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "shelf:{self.name}")]
    async fn by_value(mut self) -> Seen {
        self.name.clear();
        drop(self);
        Ok(taken())
    }

    #[distributed_lock(key = "shelf:{self.name}")]
    async fn by_arc(self: Arc<Self>) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "shelf:{self.name}")]
    async fn lend_name(&mut self) -> Result<&mut String, Error> {
        assert_eq!(taken(), ["shelf:top"]);
        Ok(&mut self.name)
    }
}

#[tokio::test]
async fn methods_take_every_receiver() {
    on_redis(async {
        assert_locks(Shelf::associated(1), &["new:1"]).await;
        assert_locks(Shelf::new().by_reference(), &["shelf:top"]).await;
        assert_locks(Shelf::new().by_value(), &["shelf:top"]).await;
        assert_locks(Arc::new(Shelf::new()).by_arc(), &["shelf:top"]).await;
    })
    .await;
}

#[tokio::test]
async fn the_result_can_borrow_from_an_argument() {
    let mut shelf = Shelf::new();
    on_redis(async { shelf.lend_name().await.unwrap().push('!') }).await;
    assert_eq!(shelf.name, "top!");
}

#[tokio::test]
async fn native_async_trait_methods_lock() {
    trait Job: Sync {
        fn required(&self, id: u32) -> impl Future<Output = Seen> + Send;

        #[distributed_lock(key = "provided")]
        async fn provided(&self) -> Seen {
            Ok(taken())
        }
    }

    impl Job for Shelf {
        #[distributed_lock(key = "{self.name}:{id}")]
        async fn required(&self, id: u32) -> Seen {
            Ok(taken())
        }
    }

    on_redis(async {
        assert_locks(Shelf::new().required(1), &["top:1"]).await;
        assert_locks(Shelf::new().provided(), &["provided"]).await;
    })
    .await;
}

#[tokio::test]
async fn generic_functions_lock() {
    #[distributed_lock(key = "{id}:{suffix}")]
    async fn locked<T, E, const N: usize>(id: &T, suffix: impl Display) -> Result<[String; N], E>
    where
        T: Display + Sync + ?Sized,
        E: From<Error>,
    {
        Ok(taken().try_into().unwrap())
    }

    on_redis(async {
        let seen = locked::<str, anyhow::Error, 1>("a", 2).await;
        assert_eq!(seen.unwrap(), ["a:2"]);
    })
    .await;
}

#[tokio::test]
async fn the_result_can_hold_impl_trait() {
    #[distributed_lock(key = "opaque")]
    async fn locked(times: usize) -> Result<impl Iterator<Item = impl Display>, Error> {
        Ok(taken().into_iter().cycle().take(times))
    }

    on_redis(async {
        let seen: Vec<_> = locked(2).await.unwrap().map(|s| format!("{s}!")).collect();
        assert_eq!(seen, ["opaque!", "opaque!"]);
    })
    .await;
}

#[tokio::test]
async fn destructured_arguments_reach_the_key_and_the_body() {
    #[distributed_lock(key = "{name}:{row}:{first}")]
    async fn locked(
        Shelf { name }: Shelf,
        (row, mut column): (u8, u8),
        &[first, _]: &[u8; 2],
    ) -> Seen {
        column += row;
        assert_eq!((name.as_str(), column), ("top", 3));
        Ok(taken())
    }

    let call = locked(Shelf::new(), (1, 2), &[8, 9]);
    on_redis(assert_locks(call, &["top:1:8"])).await;
}

#[tokio::test]
async fn question_marks_and_early_returns_convert_as_usual() {
    #[derive(Debug, thiserror::Error)]
    enum ShopError {
        #[error(transparent)]
        Lock(#[from] Error),
        #[error(transparent)]
        Parse(#[from] ParseIntError),
    }
    type Outcome<T> = Result<T, ShopError>;

    #[distributed_lock(key = "parse")]
    async fn parse(text: &str) -> Outcome<Box<dyn Display + Send>> {
        if text.is_empty() {
            return Ok(Box::new(taken().concat()));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }

    on_redis(async {
        assert_eq!(parse("").await.unwrap().to_string(), "parse");
        assert_eq!(parse("12").await.unwrap().to_string(), "12");
        assert!(matches!(parse("x").await, Err(ShopError::Parse(_))));
        assert_eq!(taken(), [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn an_argument_need_not_be_sync_for_the_future_to_be_send() {
    #[distributed_lock(key = count.get())]
    async fn locked(count: Cell<u32>) -> Seen {
        tokio::task::yield_now().await;
        assert_eq!(count.get(), 3);
        Ok(taken())
    }

    on_redis(assert_locks(locked(Cell::new(3)), &["3"])).await;
}

#[tokio::test]
async fn a_body_need_not_be_send() {
    #[distributed_lock(key = "local:{id}")]
    async fn locked(id: Rc<u32>) -> Seen {
        tokio::task::yield_now().await;
        assert_eq!(*id, 3);
        Ok(taken())
    }

    on_redis(async { assert_eq!(locked(Rc::new(3)).await.unwrap(), ["local:3"]) }).await;
}

#[tokio::test]
async fn a_recursive_call_reenters() {
    #[distributed_lock(key = "tree", wait = "0s", bind = held)]
    async fn descend(levels: u32) -> Result<u32, Error> {
        match levels {
            0 => Ok(held.hold_count()),
            _ => Box::pin(descend(levels - 1)).await,
        }
    }

    on_redis(async { assert_eq!(descend(2).await.unwrap(), 3) }).await;
}

#[tokio::test]
async fn macro_rules_can_supply_any_part() {
    macro_rules! with_own_argument {
        ($name:ident, $key:literal, $wait:expr, $output:ty, $sum:expr) => {
            #[distributed_lock(key = $key, wait = $wait)]
            async fn $name(id: u32) -> $output {
                assert_eq!($sum * 2, 6);
                Ok(taken())
            }
        };
    }
    macro_rules! with_given_body {
        ($name:ident($argument:ident), $held:ident, $body:block) => {
            #[distributed_lock(key = "given:{id}", bind = $held)]
            async fn $name($argument: u32) -> Seen $body
        };
    }
    macro_rules! with_given_item {
        ($key:expr, $item:item) => {
            #[distributed_lock(key = $key)]
            $item
        };
    }
    with_own_argument!(own, "own:{id}", "1s", Seen, 1 + 2);
    with_given_body!(given(id), held, {
        assert_eq!(held.key(), format!("given:{id}"));
        Ok(taken())
    });
    with_given_item!(
        id + 1,
        async fn item(id: u32) -> Seen {
            Ok(taken())
        }
    );

    on_redis(async {
        assert_locks(own(1), &["own:1"]).await;
        assert_locks(given(2), &["given:2"]).await;
        assert_locks(item(3), &["4"]).await;
    })
    .await;
}

#[tokio::test]
async fn the_expansion_neither_sees_nor_hides_the_users_names() {
    #[expect(dead_code)]
    mod shadowed {
        struct Some;
        struct None;
        struct Vec;
        struct Client;
        trait ToString {}
        mod core {}
        mod std {}
        mod lock_core {}

        #[::lock_core::distributed_lock(keys = [__names, "{__lock}"], lease = "5s")]
        pub async fn locked(__names: u8, __lock: u8, __output: u8) -> crate::world::Seen {
            assert_eq!([__names, __lock, __output], [1, 2, 3]);
            Ok(crate::world::taken())
        }
    }

    on_redis(assert_locks(shadowed::locked(1, 2, 3), &["1", "2"])).await;
}
