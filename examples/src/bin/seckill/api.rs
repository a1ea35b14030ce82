//! The shop over HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use lock_examples::UserId;
use lock_examples::http::{JsonBody, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::shop::{Shop, ShopError};

pub fn routes(shop: Shop) -> Router {
    Router::new()
        .route("/orders", post(order))
        .route("/sale", get(sale))
        .with_state(Arc::new(shop))
}

#[derive(Deserialize)]
struct NewOrder {
    user_id: UserId,
}

async fn order(
    State(shop): State<Arc<Shop>>,
    JsonBody(NewOrder { user_id }): JsonBody<NewOrder>,
) -> Result<(StatusCode, Json<Value>), ShopError> {
    let item = shop.order(user_id).await?;
    let receipt = json!({ "user_id": user_id, "item": item });
    Ok((StatusCode::CREATED, Json(receipt)))
}

async fn sale(State(shop): State<Arc<Shop>>) -> Result<Json<Value>, ShopError> {
    let shelf = shop.sale.read(None, None).await?;
    let state = match (shelf.opens_in, shelf.left) {
        (Duration::ZERO, 0) => "sold_out",
        (Duration::ZERO, _) => "open",
        _ => "not_open",
    };
    Ok(Json(json!({
        "state": state,
        "stock": shelf.stock,
        "left": shelf.left,
        "opens_in_ms": millis(shelf.opens_in),
    })))
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        let refuse = |status| Refusal::new(status, self.code(), &self);
        match &self {
            Self::NotOpen { opens_in } => {
                refuse(StatusCode::FORBIDDEN).with("opens_in_ms", millis(*opens_in))
            }
            Self::AlreadyBought { item } => refuse(StatusCode::CONFLICT).with("item", *item),
            Self::SoldOut => refuse(StatusCode::GONE),
            Self::Busy | Self::Overtaken => refuse(StatusCode::TOO_MANY_REQUESTS),
            Self::Unavailable(cause) => Refusal::unavailable(cause),
        }
        .into_response()
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
