//! What is said first on every connection: the login, and the question of who the server is.
//!
//! It runs on the bare stream, which then becomes a command connection, a subscriber or the direct socket.

use std::collections::HashMap;
use std::io;

use redis::{Cmd, InfoDict, Parser, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::stream::{Stream, broken};
use crate::model::Credentials;
use crate::protocol::{Fault, Severity, StoreError};
use crate::store::redis::errors;

/// Far more than Redis says to any of these commands.
const LONGEST_REPLIES: usize = 64 * 1024;
/// How a TLS alert starts.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// Who a server said it was when a connection opened. One that does not tell has the default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    pub(crate) is_replica: bool,
    /// It changes when the server restarts, and only then.
    pub(crate) run_id: Option<String>,
}

pub(super) async fn log_in(
    stream: &mut Stream,
    credentials: Option<&Credentials>,
    database: i64,
) -> Result<(), StoreError> {
    let select = (database != 0).then(|| command(("SELECT", database)));
    let commands = Vec::from_iter(credentials.map(auth).into_iter().chain(select.clone()));
    let mut replies = exchange(stream, &commands).await?;
    // Some proxies take only a password.
    if let (Some(credentials), Some(Err(refusal))) = (credentials, replies.first())
        && refusal.fault == Fault::ArgumentCount
    {
        let auth = command(("AUTH", &credentials.password));
        replies = exchange(stream, &Vec::from_iter([auth].into_iter().chain(select))).await?;
    }
    replies.into_iter().try_for_each(|reply| reply.map(drop))
}

pub(super) fn auth(credentials: &Credentials) -> Cmd {
    let user = Some(&credentials.username).filter(|user| !user.is_empty());
    command(("AUTH", user, &credentials.password))
}

/// No ACL can deny HELLO. INFO may be denied, or missing.
pub(super) async fn identify(stream: &mut Stream) -> Result<Identity, StoreError> {
    let questions = [command("HELLO"), command(("INFO", "server"))];
    let mut replies = exchange(stream, &questions).await?.into_iter();
    let is_replica = replies
        .next()
        .and_then(Result::ok)
        .is_some_and(says_replica);
    let info: Option<InfoDict> = match replies.next() {
        // A server that is busy would tell later, so it must not pass for one that never does.
        Some(Err(error)) if error.severity == Severity::Transient => return Err(error),
        Some(Err(error)) if error.fault == Fault::NoLogin => return Err(error),
        Some(Ok(info)) => redis::from_redis_value(info).ok(),
        _ => None,
    };
    let run_id = info.and_then(|info| info.get::<String>("run_id"));
    let run_id = run_id.filter(|id| !id.is_empty());
    Ok(Identity { is_replica, run_id })
}

/// Reads the reply to HELLO. A node of a Cluster passes, since it redirects what is not its own.
pub(crate) fn says_replica(hello: Value) -> bool {
    let facts: HashMap<String, Value> = redis::from_redis_value(hello).unwrap_or_default();
    let says = |fact: &str, text: &str| facts.get(fact) == Some(&Value::BulkString(text.into()));
    (says("role", "replica") || says("role", "slave")) && !says("mode", "cluster")
}

/// Listens on `channel` in RESP3, in which the stream still takes commands. Returns whether the
/// server allows that.
pub(super) async fn subscribe(stream: &mut Stream, channel: &str) -> io::Result<bool> {
    let mut ask = async |words: (&str, &str)| match exchange(stream, &[command(words)]).await {
        Ok(mut replies) => Ok(replies.pop().and_then(Result::ok)),
        Err(error) => Err(io::Error::other(error.to_string())),
    };
    Ok(matches!(ask(("HELLO", "3")).await?, Some(Value::Map(_)))
        && matches!(ask(("SUBSCRIBE", channel)).await?, Some(Value::Push { .. })))
}

pub(super) async fn answers_ping(stream: &mut Stream) -> bool {
    exchange(stream, &[command("PING")]).await.is_ok()
}

fn command(words: impl redis::ToRedisArgs) -> Cmd {
    let mut command = Cmd::new();
    command.arg(words);
    command
}

type Reply = Result<Value, StoreError>;

/// Sends `commands` together, and gives a reply for each.
async fn exchange(stream: &mut Stream, commands: &[Cmd]) -> Result<Vec<Reply>, StoreError> {
    let request = Vec::from_iter(commands.iter().flat_map(Cmd::get_packed_command));
    // A server that hangs up may have said why, so a failed write is left for the read to tell.
    let _ = stream.write_all(&request).await.and(stream.flush().await);
    let mut received = Vec::with_capacity(2048);
    loop {
        let replies = parse(&received, commands.len())?;
        if replies.len() == commands.len() {
            return Ok(replies);
        }
        let error = match stream.read_buf(&mut received).await {
            Ok(0) => io::ErrorKind::UnexpectedEof.into(),
            Ok(_) => continue,
            Err(error) => error,
        };
        let last_word = replies.into_iter().find_map(Result::err);
        return Err(last_word.unwrap_or_else(|| broken(error)));
    }
}

/// The whole replies in `received`, up to `count`.
fn parse(mut received: &[u8], count: usize) -> Result<Vec<Reply>, StoreError> {
    let not_redis = || StoreError::transient("its answer is not in Redis's protocol");
    if received.starts_with(&TLS_ALERT) {
        return Err(StoreError::transient(
            "it answers in TLS; start the URL with rediss",
        ));
    }
    if received.len() > LONGEST_REPLIES {
        return Err(not_redis());
    }
    let (mut parser, mut replies) = (Parser::new(), Vec::new());
    while replies.len() < count {
        match parser.parse_value(&mut received) {
            Ok(reply) => replies.push(reply.extract_error().map_err(|e| errors::plain(&e))),
            Err(incomplete) if incomplete.is_io_error() => break,
            Err(_) => return Err(not_redis()),
        }
    }
    Ok(replies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_whole_only_with_their_last_byte() {
        let replies = b"*2\r\n$4\r\nrole\r\n:1\r\n-NOPERM no\r\n$3\r\nabc\r\n";
        for length in 0..replies.len() {
            assert!(parse(&replies[..length], 3).unwrap().len() < 3, "{length}");
        }
        assert!(matches!(
            parse(replies, 3).unwrap()[..],
            [Ok(_), Err(_), Ok(_)]
        ));
    }

    #[test]
    fn another_protocol_is_named() {
        let error = |bytes| parse(bytes, 1).unwrap_err().to_string();
        assert!(error(b"HTTP/1.1 400 Bad Request\r\n").contains("protocol"));
        assert!(error(&[0x15, 3, 3, 0, 2, 2, 50]).contains("rediss"));
    }
}
