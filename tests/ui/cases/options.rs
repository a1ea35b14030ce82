use lock_macros::distributed_lock;

#[distributed_lock(key = "job", timeout = "5s")]
async fn unknown() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", fair, fair)]
async fn twice() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job" fair)]
async fn no_comma() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", permits(5))]
async fn call_syntax() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", wait =)]
async fn nothing_assigned() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", renew = "false")]
async fn quoted_flag() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", on_lost = "ignore")]
async fn unknown_policy() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", permits = 0)]
async fn no_permits() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", shared, permits = 2)]
async fn two_kinds() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", client = "self.locks")]
async fn quoted_client() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", bind = "held")]
async fn quoted_binding() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", bind = _id)]
async fn hidden_argument(_id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", label = "")]
async fn empty_label() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", weight = 2)]
async fn weight_alone() -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "job", permits = 2, weight = 3)]
async fn too_heavy() -> Result<(), ()> {
    Ok(())
}

fn main() {}
