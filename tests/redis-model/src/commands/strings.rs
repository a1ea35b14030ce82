//! Commands on strings.

use redis::Value;

use super::is;
use crate::Server;
use crate::keyspace::Data;
use crate::numbers::integer;
use crate::reply::{Error, Reply, SYNTAX, WRONG_TYPE, lacks};

pub(super) fn get(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    match server.keyspace.get(arguments[0]).map(|entry| &entry.data) {
        None => Ok(Value::Nil),
        Some(Data::String(text)) => Ok(Value::BulkString(text.clone())),
        Some(_) => Err(WRONG_TYPE),
    }
}

pub(super) fn set(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let (key, text) = (arguments[0], arguments[1]);
    let (mut only_new, mut only_old, mut gets, mut ttl) = (false, false, false, None);
    let mut options = arguments[2..].iter();
    while let Some(option) = options.next() {
        match option {
            _ if is(option, "nx") => only_new = true,
            _ if is(option, "xx") => only_old = true,
            _ if is(option, "get") => gets = true,
            _ if is(option, "px") => ttl = Some(options.next().ok_or(SYNTAX)?),
            _ => lacks(&[b"SET with ", *option].concat()),
        }
    }
    if only_new && only_old {
        return Err(SYNTAX);
    }
    let expiry = ttl.map(|ttl| expiry_after(server, ttl)).transpose()?;
    let previous = gets.then(|| get(server, arguments)).transpose()?;

    let exists = server.keyspace.get(key).is_some();
    if (only_new && exists) || (only_old && !exists) {
        return Ok(previous.unwrap_or(Value::Nil));
    }
    server
        .keyspace
        .insert(key, Data::String(text.to_vec()), expiry);
    Ok(previous.unwrap_or(Value::Okay))
}

fn expiry_after(server: &Server, ttl: &[u8]) -> Result<i64, Error> {
    let ttl = integer(ttl)?;
    let expiry = server.keyspace.now_ms().checked_add(ttl);
    expiry
        .filter(|_| ttl > 0)
        .ok_or(Error::new("ERR invalid expire time in 'set' command"))
}
