use lock_core::{Error, distributed_lock};

#[distributed_lock(key = "job", on_busy = || Ok(()))]
async fn closure_for_a_value() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_busy)]
async fn no_value() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_error = None)]
async fn value_for_a_closure() -> Option<u8> {
    None
}

#[distributed_lock(key = "job", on_error = Ok(()))]
async fn result_for_a_closure() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_error = || Ok(()))]
async fn no_argument() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_error = async |error| Err(error))]
async fn async_closure() -> Result<(), Error> {
    Ok(())
}

#[distributed_lock(key = "job", on_busy = ())]
async fn only_busy_is_handled() {
    println!();
}

#[distributed_lock(key = "job", crate = "locks")]
async fn quoted_path() -> Result<(), Error> {
    Ok(())
}

fn main() {}
