//! After an error the function still exists, and so does the name that it binds.

use lock_macros::distributed_lock;

#[distributed_lock(key = "job", wait = "soon", bind = held)]
async fn token() -> Result<u64, ()> {
    Ok(held.token())
}

async fn caller() -> Result<u64, ()> {
    token().await
}

fn main() {}
