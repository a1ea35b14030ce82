use crate::support::*;

recipe!("cache_stampede");

#[derive(Default)]
struct Cache(Mutex<Option<u64>>);

impl Cache {
    async fn get(&self, _sku: &str) -> Option<u64> {
        *self.0.lock().unwrap()
    }

    async fn set(&self, _sku: &str, price: u64) {
        *self.0.lock().unwrap() = Some(price);
    }
}

#[derive(Default)]
struct Catalog {
    queries: AtomicU32,
}

impl Catalog {
    async fn work_out_price(&self, _sku: &str) -> u64 {
        self.queries.fetch_add(1, SeqCst);
        sleep(SECOND).await;
        42
    }
}

async fn cold_start() -> (Client, Cache, Catalog) {
    (on_tokio_clock().await, Cache::default(), Catalog::default())
}

#[tokio::test(start_paused = true)]
async fn a_hundred_misses_make_one_query() {
    let (locks, cache, catalog) = cold_start().await;
    let prices = join_all((0..100).map(|_| price(&locks, &cache, &catalog, "teapot"))).await;
    assert_eq!(prices, [42; 100]);
    assert_eq!(catalog.queries.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_a_miss_goes_on_unlocked_and_a_hit_does_not_wait() {
    let (locks, cache, catalog) = cold_start().await;
    locks.simulator().unwrap().set_unavailable(true);
    for seconds in [3, 0] {
        let start = Instant::now();
        assert_eq!(price(&locks, &cache, &catalog, "teapot").await, 42);
        assert_eq!(start.elapsed(), SECOND * seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_loses_the_lock_finishes_its_query() {
    let (locks, cache, catalog) = cold_start().await;
    let loss = async {
        sleep(SECOND / 2).await;
        assert!(locks.force_release("price:teapot").await.unwrap());
    };
    let (price, ()) = tokio::join!(price(&locks, &cache, &catalog, "teapot"), loss);
    assert_eq!((price, catalog.queries.load(SeqCst)), (42, 1));
}
