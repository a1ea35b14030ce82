//! Calls go through the generated client and server, with no socket between them.

use tonic::Code;

use self::stock_client::StockClient;
use self::stock_server::{Stock, StockServer};
use crate::support::*;

recipe!("tonic_service");
recipe!("shop.Stock");

#[derive(Clone, prost::Message)]
pub struct Order {
    #[prost(string, tag = "1")]
    sku: String,
    #[prost(uint32, tag = "2")]
    count: u32,
}

#[derive(Clone, prost::Message)]
pub struct Receipt {
    #[prost(uint32, tag = "1")]
    left: u32,
}

/// Its writes are slow, so that callers without a lock would all read the same count.
struct Warehouse(AtomicU32);

impl Warehouse {
    async fn count(&self, _sku: &str) -> u32 {
        self.0.load(SeqCst)
    }

    async fn set_count(&self, _sku: &str, count: u32) {
        sleep(SECOND).await;
        self.0.store(count, SeqCst);
    }
}

const WAIT: Duration = Duration::from_secs(7);

fn shop_with_three_teapots(locks: &Client) -> StockServer<Shop> {
    StockServer::new(Shop {
        locks: locks.clone(),
        wait: WAIT,
        warehouse: Warehouse(3.into()),
    })
}

async fn reserve(shop: &StockServer<Shop>) -> Result<u32, Code> {
    let (sku, count) = ("teapot".into(), 1);
    let mut client = StockClient::new(shop.clone());
    let reply = client.reserve(Order { sku, count }).await;
    Ok(reply.map_err(|status| status.code())?.get_ref().left)
}

#[tokio::test(start_paused = true)]
async fn each_teapot_is_reserved_once() {
    let shop = shop_with_three_teapots(&on_tokio_clock().await);
    let replies = join_all((0..4).map(|_| reserve(&shop))).await;
    let sold_out = Err(Code::FailedPrecondition);
    assert_eq!(replies, [Ok(2), Ok(1), Ok(0), sold_out]);
}

#[tokio::test(start_paused = true)]
async fn each_lock_error_has_its_status() {
    let locks = on_tokio_clock().await;
    let (shop, simulator) = (shop_with_three_teapots(&locks), locks.simulator().unwrap());

    simulator.set_busy("stock:teapot", true);
    let start = Instant::now();
    assert_eq!(reserve(&shop).await, Err(Code::Aborted));
    assert_eq!(start.elapsed(), WAIT);
    simulator.set_busy("stock:teapot", false);

    let loss = async {
        sleep(SECOND / 2).await;
        simulator.lose("stock:teapot");
    };
    assert_eq!(tokio::join!(reserve(&shop), loss).0, Err(Code::Unknown));

    simulator.set_unavailable(true);
    assert_eq!(reserve(&shop).await, Err(Code::Unavailable));
}
