//! Functions whose body would not run under the lock.

use std::pin::Pin;

use async_recursion::async_recursion;
use async_trait::async_trait;
use lock_core::{Error, distributed_lock};

#[async_recursion]
#[distributed_lock(key = "job")]
async fn rewritten_first() -> Result<(), Error> {
    rewritten_first().await
}

// This order is right.
#[distributed_lock(key = "job")]
#[async_recursion]
async fn locked_first() -> Result<(), Error> {
    locked_first().await
}

#[distributed_lock(key = "job", blocking)]
async fn blocking_and_async() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job")]
fn opaque() -> impl Future<Output = Result<(), Error>> {
    async { Ok(()) }
}

#[distributed_lock(key = "job", blocking)]
fn blocking_opaque() -> impl Future<Output = ()> {
    async {}
}

#[distributed_lock(key = "job", blocking, on_error = |_| todo!())]
fn blocking_boxed() -> Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async {})
}

#[async_trait]
trait Boxed {
    #[distributed_lock(key = "job", blocking)]
    async fn method(&self) -> Result<(), Error> {
        Ok(())
    }
}

fn main() {}
