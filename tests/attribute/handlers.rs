//! `on_busy` and `on_error`.

use std::cell::Cell;
use std::fmt::Display;
use std::io;

use async_trait::async_trait;
use lock_core::{Error, Held, distributed_lock};

use crate::world::{Seen, assert_locks, connect, on_redis, rival_holds, server, taken};

/// Stands for another crate's error type, which has no `From<Error>`.
#[derive(Debug, PartialEq)]
struct Status(String);

fn describe(error: &Error) -> &'static str {
    match error {
        Error::Busy { .. } => "busy",
        Error::Invalid { .. } => "invalid",
        Error::Lost { body_finished, .. } if *body_finished => "lost at the end",
        Error::Lost { .. } => "lost midway",
        _ => "other",
    }
}

/// Frees the key in Redis with no await, so that the body goes on to its end.
fn steal(held: &Held) {
    let removed: u32 = server().query(("DEL", format!("lock:{}", held.key())));
    assert_eq!(removed, 1);
}

#[tokio::test]
async fn on_busy_is_evaluated_only_when_its_own_lock_is_busy() {
    #[distributed_lock(key = "inner", wait = "0s")]
    async fn inner() -> Result<&'static str, Error> {
        Ok("ran")
    }

    #[distributed_lock(key = name, wait = "0s", on_busy = { skips.set(skips.get() + 1); Ok("skipped") })]
    async fn outer(name: &str, skips: &Cell<u32>) -> Result<&'static str, Error> {
        inner().await
    }

    let skips = Cell::new(0);
    on_redis(async {
        assert_eq!(outer("outer", &skips).await.unwrap(), "ran");
        assert!(matches!(
            outer("", &skips).await,
            Err(Error::Invalid { .. })
        ));

        let _inner = rival_holds("inner").await;
        let passed_on = outer("outer", &skips).await;
        assert!(matches!(passed_on, Err(Error::Busy { key, .. }) if key == "inner"));
        assert_eq!(skips.get(), 0);

        let _outer = rival_holds("outer").await;
        assert_eq!(outer("outer", &skips).await.unwrap(), "skipped");
        assert_eq!(skips.get(), 1);
    })
    .await;
}

#[tokio::test]
async fn on_busy_can_await_and_hand_back_what_the_body_would_consume() {
    #[distributed_lock(key = "job", wait = "0s", on_busy = Ok(async { Err(order) }.await))]
    async fn place(order: String) -> Result<Result<Vec<u8>, String>, Error> {
        Ok(Ok(order.into_bytes()))
    }

    on_redis(async {
        assert_eq!(place("a".into()).await.unwrap(), Ok(b"a".to_vec()));
        let _rival = rival_holds("job").await;
        assert_eq!(place("b".into()).await.unwrap(), Err("b".into()));
    })
    .await;
}

#[tokio::test]
async fn on_error_makes_any_return_type_work() {
    #[distributed_lock(key = "job", wait = "0s", on_error = |error| Err(io::Error::other(error)))]
    async fn with_io(text: &str) -> io::Result<usize> {
        Ok(io::read_to_string(text.as_bytes())?.len())
    }

    #[distributed_lock(key = "job", wait = "0s", on_error = |_| None)]
    async fn optional(text: &str) -> Option<u8> {
        Some(text.parse::<u8>().ok()? + 1)
    }

    #[distributed_lock(key = "job", wait = "0s", on_error = |error| log.push(describe(&error)))]
    async fn nothing(log: &mut Vec<&str>, early: bool) {
        if early {
            return;
        }
        log.push("ran");
    }

    #[distributed_lock(key = "job", wait = "0s", on_error = |error| describe(&error))]
    async fn opaque() -> impl Display {
        "ran"
    }

    #[distributed_lock(key = "job", wait = "0s", on_busy = Box::new(0), on_error = |_| Box::new('e'))]
    async fn coerced() -> Box<dyn Display> {
        Box::new("ran")
    }

    #[distributed_lock(key = "job", wait = "0s", on_error = Err)]
    async fn by_function() -> Seen {
        Ok(taken())
    }

    let mut log = Vec::new();
    assert_eq!(coerced().await.to_string(), "e");
    nothing(&mut log, false).await;
    on_redis(async {
        assert_eq!(with_io("abc").await.unwrap(), 3);
        assert_eq!([optional("1").await, optional("x").await], [Some(2), None]);
        nothing(&mut log, true).await;
        nothing(&mut log, false).await;
        assert_eq!(opaque().await.to_string(), "ran");
        assert_eq!(coerced().await.to_string(), "ran");
        assert_locks(by_function(), &["job"]).await;

        let _rival = rival_holds("job").await;
        assert!(
            with_io("abc")
                .await
                .unwrap_err()
                .to_string()
                .contains("busy")
        );
        assert_eq!(optional("1").await, None);
        nothing(&mut log, false).await;
        assert_eq!(opaque().await.to_string(), "busy");
        assert_eq!(coerced().await.to_string(), "0");
        assert!(matches!(by_function().await, Err(Error::Busy { .. })));
    })
    .await;
    // The first call had no default client.
    assert_eq!(log, ["invalid", "ran", "busy"]);
}

#[tokio::test]
async fn on_error_does_not_see_the_bodys_errors() {
    #[distributed_lock(key = "outer", on_error = |error| panic!("{error}"))]
    async fn outer() -> Result<(), Error> {
        let inner = connect().await.lock("inner");
        inner
            .wait(std::time::Duration::ZERO)
            .run(|_| async {})
            .await
    }

    on_redis(async {
        let _rival = rival_holds("inner").await;
        assert!(matches!(outer().await, Err(Error::Busy { .. })));
    })
    .await;
}

#[tokio::test]
async fn handlers_work_under_async_trait() {
    struct Shop {
        name: String,
        log: Vec<&'static str>,
    }

    #[async_trait]
    trait Service {
        async fn buy(&self, sku: String, note: String) -> Result<String, Status>;
        async fn tick(&mut self);
    }

    #[async_trait]
    impl Service for Shop {
        #[distributed_lock(
            key = sku,
            wait = "0s",
            on_busy = Err(Status(note)),
            on_error = |error| Err(Status(format!("{} {sku:?} {}", self.name, describe(&error)))),
        )]
        async fn buy(&self, sku: String, note: String) -> Result<String, Status> {
            Ok(note + &self.name + &sku)
        }

        #[tracing::instrument(skip_all)]
        #[distributed_lock(key = "b", wait = "0s", on_busy = self.log.push("busy"), on_error = drop)]
        async fn tick(&mut self) {
            let _: () = tokio::task::yield_now().await;
            assert_eq!(taken(), ["b"]);
            self.log.push("ran");
        }
    }

    let (name, log) = ("shop".to_owned(), Vec::new());
    let mut shop = Shop { name, log };
    on_redis(async {
        shop.tick().await;
        let _rival = rival_holds("b").await;
        shop.tick().await;
        let buy = |sku: &str| shop.buy(sku.into(), "note".into());
        assert_eq!(buy("a").await, Ok("noteshopa".into()));
        assert_eq!(buy("b").await, Err(Status("note".into())));
        assert_eq!(buy("").await, Err(Status(r#"shop "" invalid"#.into())));
    })
    .await;
    assert_eq!(shop.log, ["ran", "busy"]);
}

#[tokio::test]
async fn after_a_loss_on_error_has_the_arguments_that_the_body_borrowed() {
    #[distributed_lock(
        key = "job",
        max_hold = "1s",
        on_error = move |error| { steps.push(describe(&error)); steps },
    )]
    async fn locked(
        mut steps: Vec<&'static str>,
        not_sync: Cell<u8>,
        lent: &mut Cell<u8>,
    ) -> Vec<&'static str> {
        steps.push("began");
        std::future::pending::<()>().await;
        lent.set(not_sync.get());
        Vec::new()
    }

    on_redis(async {
        let mut lent = Cell::new(0);
        let call: std::pin::Pin<Box<dyn Future<Output = _> + Send>> =
            Box::pin(locked(Vec::new(), Cell::new(1), &mut lent));
        assert_eq!(call.await, ["began", "lost midway"]);
    })
    .await;
}

#[tokio::test]
async fn a_loss_replaces_any_output_but_an_err() {
    type Outcome = Result<u8, Status>;

    #[distributed_lock(key = "job", bind = held)]
    async fn plain(output: anyhow::Result<u8>) -> anyhow::Result<u8> {
        steal(&held);
        output
    }

    #[distributed_lock(key = "job", bind = held, on_error = |error| Err(Status(describe(&error).into())))]
    async fn handled(output: Outcome) -> Outcome {
        steal(&held);
        output
    }

    #[distributed_lock(key = "job", bind = held, on_error = |error| Some(describe(&error)))]
    async fn optional() -> Option<&'static str> {
        steal(&held);
        None
    }

    #[distributed_lock(key = "job", bind = held, on_lost = "finish", on_error = |_| false)]
    async fn finishing() -> bool {
        steal(&held);
        true
    }

    on_redis(async {
        let lost = plain(Ok(1)).await.unwrap_err();
        assert_eq!(describe(lost.downcast_ref().unwrap()), "lost at the end");
        let own = plain(Err(anyhow::anyhow!("own"))).await.unwrap_err();
        assert_eq!(own.to_string(), "own");

        let status = |text: &str| Err(Status(text.into()));
        assert_eq!(handled(Ok(1)).await, status("lost at the end"));
        assert_eq!(handled(status("own")).await, status("own"));
        assert_eq!(optional().await, Some("lost at the end"));
        assert!(finishing().await);
    })
    .await;
}

#[tokio::test]
async fn a_mut_reference_that_on_error_uses_need_not_be_sync() {
    struct Counter(Cell<u8>);

    impl Counter {
        #[distributed_lock(key = "job", on_error = |_| self.0.get() + step.get())]
        async fn peek(&mut self, step: &mut Cell<u8>) -> u8 {
            self.0.get() * step.get()
        }
    }

    #[async_trait]
    trait Read {
        async fn read(&mut self) -> u8;
    }

    #[async_trait]
    impl Read for Counter {
        #[distributed_lock(key = "job", on_error = |_| self.0.get() + 1)]
        async fn read(&mut self) -> u8 {
            self.0.get()
        }
    }

    async fn both(counter: &mut Counter) -> [u8; 2] {
        fn send<F: Send>(call: F) -> F {
            call
        }
        let peeked = send(counter.peek(&mut Cell::new(2))).await;
        [peeked, counter.read().await]
    }

    let mut counter = Counter(Cell::new(5));
    // There is no default client yet.
    assert_eq!(both(&mut counter).await, [7, 6]);
    on_redis(async { assert_eq!(both(&mut counter).await, [10, 5]) }).await;
}
