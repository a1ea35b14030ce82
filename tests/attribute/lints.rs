//! The compiler and clippy are the judges here: each `expect` fails if the attribute hides that
//! warning, and the other functions have forms that tend to draw one from generated code.

#![expect(dead_code)]

use lock_core::{Error, distributed_lock};

#[expect(unused_variables)]
#[distributed_lock(key = "job")]
async fn unused_argument(id: u32) -> Result<(), Error> {
    Ok(())
}

#[expect(unused_variables)]
#[distributed_lock(key = "job", bind = held)]
async fn unused_binding() -> Result<(), Error> {
    Ok(())
}

#[expect(unused_mut)]
#[distributed_lock(key = "job:{id}")]
async fn needless_mut(mut id: u32) -> Result<u32, Error> {
    Ok(id)
}

#[expect(unreachable_code)]
#[distributed_lock(key = "job")]
async fn unreachable_tail() -> Result<u32, Error> {
    return Ok(1);
    Ok(2)
}

#[expect(unused_must_use)]
#[distributed_lock(key = "job")]
async fn ignored_result() -> Result<(), Error> {
    unreachable_tail().await;
    Ok(())
}

#[expect(clippy::needless_return)]
#[distributed_lock(key = "job")]
async fn needless_return() -> Result<u32, Error> {
    return Ok(1);
}

#[expect(clippy::ptr_arg)]
#[distributed_lock(key = "job")]
async fn borrowed_vec(ids: &Vec<u32>) -> Result<usize, Error> {
    Ok(ids.len())
}

#[expect(clippy::cast_possible_truncation)]
#[distributed_lock(key = id as u8)]
async fn lossy_key(id: u64) -> Result<(), Error> {
    Ok(())
}

#[expect(clippy::used_underscore_binding)]
#[distributed_lock(key = "job")]
async fn used_underscore(_id: u32) -> Result<u32, Error> {
    Ok(_id + 1)
}

#[distributed_lock(key = "job")]
async fn inner_attribute(id: u32) -> Result<(), Error> {
    #![expect(unused_variables)]
    Ok(())
}

#[rustfmt::skip]
#[distributed_lock(key = "job")]
async fn one_line(_unused: String) -> Result<(), Error> { Ok(()) }

#[distributed_lock(key = "job", lease = "365days", permits = 1_000_000)]
async fn items_first() -> Result<u32, Error> {
    const ANSWER: u32 = 42;
    Ok(ANSWER)
}

#[distributed_lock(key = "job")]
async fn never_returns() -> Result<std::convert::Infallible, Error> {
    loop {
        tokio::task::yield_now().await;
    }
}

#[distributed_lock(key = "job")]
async fn unfinished() -> Result<(), Error> {
    todo!()
}

#[expect(unused_variables)]
#[distributed_lock(key = "job", on_error = |_| fallback)]
async fn unused_beside_a_handler(id: u32, fallback: u32) -> u32 {
    1
}

#[expect(unused_variables)]
#[distributed_lock(blocking, key = "job")]
fn unused_in_blocking(id: u32) -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_busy = (), on_error = |_| ())]
async fn returns_nothing(_unused: String) {}

#[distributed_lock(blocking, key = "job", on_busy = (), on_error = |_| {})]
fn blocks_for_nothing() {}

#[distributed_lock(key = "job", on_busy = todo!(), on_error = |_| todo!())]
async fn unfinished_handlers() -> u32 {
    1
}

#[distributed_lock(key = "job", on_error = |error| println!("{name}: {error}"))]
async fn lends_and_takes(name: &str, mut taken: Vec<u8>, _unused: String, count: u8) {
    taken.push(count);
}

#[distributed_lock(blocking, key = "job", on_error = |_| fallback)]
fn generic_output<T>(fallback: T, make: impl FnOnce() -> T) -> T {
    make()
}
