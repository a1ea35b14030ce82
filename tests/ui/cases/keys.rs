use lock_macros::distributed_lock;

#[distributed_lock(wait = "5s")]
async fn missing() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "a", keys = ["b"])]
async fn both() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = ["a", "b"])]
async fn list_as_key() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(keys = "a")]
async fn name_as_keys() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(keys = [])]
async fn empty_list() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key)]
async fn no_value() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock("stock")]
async fn no_name() -> Result<(), ()> {
    Ok(())
}

fn main() {}
