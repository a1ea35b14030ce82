#![allow(unused_variables)]

use lock_macros::distributed_lock;

#[distributed_lock(key = "#id")]
async fn spring(id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "'order:' + #order.0")]
async fn spring_field(order: (u32,)) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "user:#userId")]
async fn camel_case(user_id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "#p1")]
async fn position(shop: u32, sku: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(keys = ["fine", "{shop}:$sku"])]
async fn beside_a_placeholder(shop: u32, sku: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "user:<id>")]
async fn angle_brackets(id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "user:{{id}}")]
async fn doubled_braces(id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(key = "user:{id}".to_string())]
async fn converted(id: u32) -> Result<(), ()> {
    Ok(())
}

#[distributed_lock(keys = ["a:{id}", "b:{id}"].iter())]
async fn iterated(id: u32) -> Result<(), ()> {
    Ok(())
}

fn main() {}
