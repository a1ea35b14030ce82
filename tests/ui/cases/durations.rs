use lock_macros::distributed_lock;

#[distributed_lock(key = "job", wait = "5")]
async fn no_unit() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "5 ticks")]
async fn unknown_unit() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", wait = 5)]
async fn no_quotes() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "-1s")]
async fn negative() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "forever")]
async fn endless_lease() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", wait = "99999999999999999999s")]
async fn overflowing() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "9ms")]
async fn short_lease() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", lease = "366days")]
async fn long_lease() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", max_hold = "0s")]
async fn zero_max_hold() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "2years")]
async fn long_min_hold() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "2m", max_hold = "1m")]
async fn crossed_holds() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "10M")]
async fn minutes_or_months() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "PT10M")]
async fn iso_8601() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "00:05")]
async fn clock() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", min_hold = "1 30m")]
async fn missing_unit() -> Result<(), ()> {
    Ok(())
}

fn main() {}
