//! Mistakes that take type checking to find.

use std::future::{Ready, ready};
use std::io;

use lock_core::{Error, distributed_lock};

#[distributed_lock(key = "job")]
async fn foreign_error() -> io::Result<()> {
    Ok(())
}

#[distributed_lock(key = "job")]
async fn optional() -> Option<u8> {
    None
}

#[distributed_lock(key = "job", blocking)]
fn blocking_optional() -> Option<u8> {
    None
}

#[distributed_lock(key = "job", wait = seconds)]
async fn number_for_a_duration(seconds: u64) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", permits = workers.len())]
async fn wrong_width(workers: &[u8]) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_busy = 0)]
async fn wrong_busy_value() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_error = |error| error)]
async fn wrong_error_value() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", blocking, on_error = |_| ready(0))]
fn named_future() -> Ready<u8> {
    ready(1)
}

#[distributed_lock(key = "job", on_error = |_| order.len())]
async fn consumed(order: String) -> usize {
    order.into_bytes().len()
}

fn main() {}
