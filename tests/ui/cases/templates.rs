use lock_macros::distributed_lock;

#[distributed_lock(key = "")]
async fn empty() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "stock:{sku}")]
async fn unknown_name(_id: u32, (_row, _): (u8, u8)) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "shop:{self.name}")]
async fn no_receiver() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "seat:{row}{column}")]
async fn adjacent() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "stock:{id")]
async fn unclosed() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "stock:id}")]
async fn unopened() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "stock:{}")]
async fn unnamed() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "stock:{order.sku()}")]
async fn method_call() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "{user:id}")]
async fn bad_format() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(keys = ["fine", "account:{to}"])]
async fn in_a_list() -> Result<(), ()> {
    Ok(())
}

fn main() {}
