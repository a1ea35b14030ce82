//! Which client takes the lock.

use std::sync::Arc;

use lock_core::{Client, distributed_lock};

use crate::world::{Seen, assert_locks, on_redis, own_client, taken};

struct Shop {
    locks: Client,
    sales: u32,
}

impl Shop {
    const fn locks(&self) -> &Client {
        &self.locks
    }

    const fn next_sale(&mut self) -> u32 {
        self.sales += 1;
        self.sales
    }

    #[distributed_lock(key = self.next_sale(), client = self.locks)]
    async fn sell(&mut self) -> Seen {
        self.next_sale();
        Ok(taken())
    }

    #[distributed_lock(key = "count", client = self.locks())]
    async fn count(&self) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "close:{self.sales}", client = self.locks)]
    async fn close(self) -> Seen {
        drop(self);
        Ok(taken())
    }
}

#[tokio::test]
async fn a_field_of_any_receiver_overrides_the_default() {
    on_redis(async {
        let locks = own_client().await;
        let mut shop = Shop { locks, sales: 0 };
        assert_locks(shop.sell(), &["own:1"]).await;
        assert_locks(shop.count(), &["own:count"]).await;
        assert_locks(shop.close(), &["own:close:2"]).await;
    })
    .await;
}

#[tokio::test]
async fn the_client_can_be_a_reference_an_arc_or_a_temporary() {
    #[distributed_lock(key = "reference", client = locks)]
    async fn reference(locks: &Client) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "arc", client = &locks)]
    async fn arc(locks: Arc<Client>) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "temporary", client = own_client().await)]
    async fn temporary() -> Seen {
        Ok(taken())
    }

    on_redis(async {
        let locks = Arc::new(own_client().await);
        assert_locks(reference(&locks), &["own:reference"]).await;
        assert_locks(arc(locks), &["own:arc"]).await;
        assert_locks(temporary(), &["own:temporary"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_reference_can_come_out_of_a_question_mark_or_a_branch() {
    async fn find<T>(locks: &T) -> Result<&T, lock_core::Error> {
        tokio::task::yield_now().await;
        Ok(locks)
    }

    #[distributed_lock(key = "found", client = find::<Client>(locks).await?)]
    async fn found(locks: &Client) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "arc", client = find(locks).await?.clone())]
    async fn arc(locks: &Arc<Client>) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = "branch", client = if first { both[0] } else { both[1] })]
    async fn branch(first: bool, both: [&Client; 2]) -> Seen {
        Ok(taken())
    }

    on_redis(async {
        let locks = Arc::new(own_client().await);
        assert_locks(found(&locks), &["own:found"]).await;
        assert_locks(arc(&locks), &["own:arc"]).await;
        assert_locks(branch(true, [&locks; 2]), &["own:branch"]).await;
    })
    .await;
}
