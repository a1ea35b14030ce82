//! Serving JSON over HTTP, and a small client for it.

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::shutdown;

const SHUTDOWN_GRACE: Duration = Duration::from_secs(15);

/// Listens on `address`, and says where on standard output.
pub async fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .await
        .context("cannot listen on the --listen address, which should be a free HOST:PORT")?;
    writeln!(
        io::stdout(),
        "listening on http://{}",
        listener.local_addr()?
    )?;
    Ok(listener)
}

/// Serves until Ctrl-C or SIGTERM, and then lets the requests under way finish.
pub async fn serve(listener: TcpListener, routes: Router) -> Result<()> {
    let routes = routes
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "no_route", "no such route"))
        .method_not_allowed_fallback(async || {
            let message = "this route takes another method";
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
        });
    let listener = listener.tap_io(|socket| {
        // It fails only for a socket that is already closed.
        let _ = socket.set_nodelay(true);
    });
    let serving = axum::serve(listener, routes.into_make_service())
        .with_graceful_shutdown(shutdown::requested());
    let overdue = async {
        shutdown::requested().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        served = serving => served?,
        () = overdue => tracing::warn!("gave up on open requests after {SHUTDOWN_GRACE:?}"),
    }
    Ok(())
}

/// An answer of the form `{"error": CODE, "message": TEXT}`.
pub struct Refusal {
    status: StatusCode,
    body: Value,
}

impl Refusal {
    /// `code` is for programs, and `message` for people.
    pub fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        let body = json!({ "error": code, "message": message.to_string() });
        Self { status, body }
    }

    /// Logs `cause`, which is the operator's business and not the caller's.
    pub fn unavailable(cause: &anyhow::Error) -> Self {
        tracing::error!("{cause:#}");
        let message = "the service cannot reach its data; it is safe to try again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    /// Adds a field to the body.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(self.body)).into_response()
    }
}

/// Like [`Json`], but a bad body gets its answer in JSON too.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(bad) => Err(Refusal::new(bad.status(), "bad_request", bad.body_text())),
        }
    }
}

/// A kept-alive connection to one of these services.
pub struct Connection {
    host: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Connection {
    /// Connects to `address`.
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)
            .await
            .with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let host = address.to_string();
        Ok(Self { host, sender })
    }

    /// Sends `body`, which is JSON or empty, and reads the answer.
    pub async fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: String,
    ) -> Result<(StatusCode, T)> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::HOST, &self.host)
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::from(body))?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok((head.status, serde_json::from_slice(&body)?))
    }
}
