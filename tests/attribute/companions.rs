//! The attribute beside `async_trait`, `tracing::instrument`, axum and itself.

use std::rc::Rc;

use async_trait::async_trait;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use lock_core::{Client, Error, distributed_lock};
use lock_tests::Logs;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::world::{Seen, assert_locks, on_redis, own_client, rival_holds, server, taken};

struct Shop {
    locks: Client,
    name: String,
}

#[async_trait]
trait Store: Sync {
    async fn restock(&mut self, place: (u8, u8), count: u32) -> Seen;
    async fn lock_above(&self, id: u32) -> Seen;
    async fn lock_below(&self, ids: (u32, u32)) -> Seen;
    async fn close(self: Box<Self>) -> Seen;

    #[distributed_lock(key = "audit:{year}", bind = held)]
    async fn audit(&self, year: &str) -> Seen {
        assert_eq!(held.key(), format!("audit:{year}"));
        Ok(taken())
    }
}

#[async_trait]
impl Store for Shop {
    #[distributed_lock(key = "{self.name}:{row}:{count}", client = self.locks)]
    async fn restock(&mut self, (row, _): (u8, u8), mut count: u32) -> Seen {
        count += 1;
        self.name = count.to_string();
        if count > 1 {
            return Ok(taken());
        }
        Ok(Vec::new())
    }

    #[distributed_lock(key = "{self.name}:{id}")]
    #[tracing::instrument(skip(self))]
    async fn lock_above(&self, id: u32) -> Seen {
        tracing::info!("in the body");
        Ok(taken())
    }

    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "{self.name}:{id}")]
    async fn lock_below(&self, (id, _): (u32, u32)) -> Seen {
        tracing::info!("in the body");
        Ok(taken())
    }

    #[distributed_lock(key = self::shout(&self.name))]
    async fn close(self: Box<Self>) -> Seen {
        drop(self);
        Ok(taken())
    }
}

fn shout(name: &str) -> String {
    name.to_uppercase()
}

async fn store() -> Box<dyn Store + Send> {
    let (locks, name) = (own_client().await, "shop".to_owned());
    Box::new(Shop { locks, name })
}

#[tokio::test]
async fn async_trait_methods_lock_in_the_impl_and_in_the_trait() {
    on_redis(async {
        let mut store = store().await;
        assert_locks(store.audit("1999"), &["audit:1999"]).await;
        assert_locks(store.restock((1, 2), 3), &["own:shop:1:3"]).await;
        assert_locks(store.close(), &["4"]).await;
        assert_locks(self::store().await.close(), &["SHOP"]).await;
    })
    .await;
}

#[tokio::test]
async fn async_trait_methods_need_not_be_send() {
    #[async_trait(?Send)]
    trait Local {
        #[distributed_lock(key = "local:{id}")]
        async fn locked(&self, id: Rc<u32>) -> Seen {
            Ok(taken())
        }
    }
    impl Local for () {}

    on_redis(async { assert_eq!(().locked(Rc::new(1)).await.unwrap(), ["local:1"]) }).await;
}

#[tokio::test]
async fn async_trait_methods_take_instrument_in_either_order() {
    let logs = Logs::capture();
    on_redis(async {
        let store = store().await;
        assert_locks(store.lock_above(1), &["shop:1"]).await;
        assert_locks(store.lock_below((2, 0)), &["shop:2"]).await;
    })
    .await;
    assert!(logs.contains(&["lock_above", "in the body"]));
    assert!(logs.contains(&["lock_below", "in the body"]));
}

#[tokio::test]
async fn instrument_works_in_either_order() {
    #[distributed_lock(key = "job:{id}")]
    #[tracing::instrument(err)]
    async fn span_outside(id: u32, only_logged: u32) -> Seen {
        tracing::info!("in the body");
        Ok(taken())
    }

    #[tracing::instrument(err)]
    #[distributed_lock(key = "job:{id}")]
    async fn span_inside(id: u32, only_logged: u32) -> Seen {
        tracing::info!("in the body");
        Ok(taken())
    }

    let logs = Logs::capture();
    on_redis(async {
        assert_locks(span_outside(1, 81), &["job:1"]).await;
        assert_locks(span_inside(2, 82), &["job:2"]).await;

        let _rival = rival_holds("job:3").await;
        let impatient = Client::builder().wait(std::time::Duration::ZERO);
        let impatient = impatient.connect(&server().url()).await.unwrap();
        assert!(impatient.with_default(span_outside(3, 0)).await.is_err());
        assert!(impatient.with_default(span_inside(3, 0)).await.is_err());
    })
    .await;
    assert!(logs.contains(&["span_outside", "81", "in the body"]));
    assert!(logs.contains(&["span_inside", "82", "in the body"]));
    assert!(logs.contains(&["ERROR", "span_outside", "job:3"]));
    assert!(!logs.contains(&["ERROR", "span_inside", "job:3"]));
}

#[tokio::test]
async fn of_two_stacked_attributes_the_lower_is_taken_first() {
    #[distributed_lock(key = "upper:{id}", bind = upper)]
    #[distributed_lock(key = "lower:{id}", bind = lower)]
    async fn locked(id: u32) -> Seen {
        assert!(lower.token() < upper.token());
        Ok(taken())
    }

    on_redis(assert_locks(locked(1), &["lower:1", "upper:1"])).await;
}

struct Conflict;

impl From<Error> for Conflict {
    fn from(_: Error) -> Self {
        Self
    }
}

impl IntoResponse for Conflict {
    fn into_response(self) -> Response {
        StatusCode::CONFLICT.into_response()
    }
}

#[distributed_lock(key = "order:{id}", client = locks, wait = "0s")]
async fn handler(
    State(locks): State<Client>,
    Path(id): Path<u32>,
    request: Request,
) -> Result<impl IntoResponse, Conflict> {
    let info = locks.inspect(&format!("order:{id}")).await?;
    Ok(format!("{} held={}", request.method(), info.is_some()))
}

async fn get(listening: std::net::SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(listening).await.unwrap();
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn an_axum_handler_locks_on_its_extractors() {
    on_redis(async {
        let app = axum::Router::new()
            .route("/orders/{id}", axum::routing::get(handler))
            .with_state(own_client().await);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());

        let _rival = rival_holds("own:order:2").await;
        assert!(get(address, "/orders/1").await.ends_with("GET held=true"));
        assert!(get(address, "/orders/2").await.contains("409 Conflict"));
    })
    .await;
}
