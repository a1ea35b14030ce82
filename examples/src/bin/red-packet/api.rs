//! Red packets over HTTP.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use lock_examples::http::{JsonBody, Refusal};
use lock_examples::{UserId, cli};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use crate::new_packet_id;
use crate::packet::Claim;
use crate::service::{PacketError, RedPackets, Sent};

type Packets = State<Arc<RedPackets>>;

pub fn routes(packets: RedPackets) -> Router {
    Router::new()
        .route("/packets", post(send))
        .route("/packets/{id}", get(results))
        .route("/packets/{id}/click", get(click))
        .route("/packets/{id}/open", post(open))
        .with_state(Arc::new(packets))
}

// A misspelt `id` would otherwise turn a retry into a second packet.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewPacket {
    /// A sender who chooses the id can safely send again after getting no answer.
    #[serde(default = "new_packet_id", deserialize_with = "packet_id")]
    id: String,
    /// Text, because a JSON number is a float to most clients.
    amount: String,
    shares: u32,
}

fn packet_id<'de, D: Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    cli::name(&String::deserialize(json)?).map_err(de::Error::custom)
}

/// The id in a request's path. One that no packet can have is not looked up.
struct PacketId(String);

impl<S: Send + Sync> FromRequestParts<S> for PacketId {
    type Rejection = PacketError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, PacketError> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        let id = path.ok().and_then(|Path(id)| cli::name(&id).ok());
        id.map(Self).ok_or(PacketError::NotFound)
    }
}

#[derive(Deserialize)]
struct Opener {
    user_id: UserId,
}

async fn send(
    State(packets): Packets,
    JsonBody(NewPacket { id, amount, shares }): JsonBody<NewPacket>,
) -> Result<(StatusCode, Json<Value>), PacketError> {
    let amount = amount.parse()?;
    let status = match packets.send(&id, amount, shares).await? {
        Sent::Now => StatusCode::CREATED,
        Sent::Earlier => StatusCode::OK,
    };
    let packet = json!({ "id": id, "cents": amount, "shares": shares });
    Ok((status, Json(packet)))
}

async fn click(
    State(packets): Packets,
    PacketId(id): PacketId,
) -> Result<Json<Value>, PacketError> {
    let left = packets.click(&id).await?;
    Ok(Json(json!({ "any_left": left > 0, "shares_left": left })))
}

async fn open(
    State(packets): Packets,
    PacketId(id): PacketId,
    JsonBody(Opener { user_id }): JsonBody<Opener>,
) -> Result<Json<Claim>, PacketError> {
    let cents = packets.open(&id, user_id).await?;
    Ok(Json(Claim { user_id, cents }))
}

async fn results(
    State(packets): Packets,
    PacketId(id): PacketId,
) -> Result<Json<Value>, PacketError> {
    let packet = packets.results(&id).await?;
    Ok(Json(json!({
        "id": id,
        "cents": packet.amount,
        "shares": packet.shares,
        "claims": packet.claims,
        "luckiest": packet.luckiest(),
    })))
}

impl IntoResponse for PacketError {
    fn into_response(self) -> Response {
        let (status, code) = match &self {
            Self::BadAmount(_) => (StatusCode::UNPROCESSABLE_ENTITY, "bad_amount"),
            Self::IdTaken => (StatusCode::CONFLICT, "id_taken"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::Expired => (StatusCode::GONE, "expired"),
            Self::Empty => (StatusCode::GONE, "empty"),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Self::Unavailable(cause) => return Refusal::unavailable(cause).into_response(),
        };
        Refusal::new(status, code, self).into_response()
    }
}
