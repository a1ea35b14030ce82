use async_trait::async_trait;
use lock_macros::distributed_lock;

#[distributed_lock(key = "job")]
fn not_async() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job")]
async fn no_result() {}

#[distributed_lock(key = "job")]
async fn opaque_result() -> impl Sized {}

#[distributed_lock(key = "job")]
struct NotAFunction;

trait Native {
    #[distributed_lock(key = "job")]
    async fn no_body(&self) -> Result<(), ()>;
}

#[async_trait]
trait Boxed {
    #[distributed_lock(key = "job")]
    async fn no_result(&self) {}

    #[distributed_lock(key = "job:{id}")]
    async fn unknown_name(&self, (_row, _): (u8, u8), _count: u32) -> Result<(), ()> {
        Ok(())
    }
}

fn main() {}
