//! Commands on keys of any type.

use redis::Value;

use crate::Server;
use crate::keyspace::Data;
use crate::numbers::integer;
use crate::reply::{Error, Reply, count, lacks};

pub(super) fn exists(server: &mut Server, keys: &[&[u8]]) -> Reply {
    let found = keys.iter().filter(|key| server.keyspace.get(key).is_some());
    Ok(count(found.count()))
}

pub(super) fn del(server: &mut Server, keys: &[&[u8]]) -> Reply {
    let removed = keys.iter().filter(|key| server.keyspace.remove(key));
    Ok(count(removed.count()))
}

pub(super) fn type_of(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let name = match server.keyspace.get(arguments[0]).map(|entry| &entry.data) {
        None => "none",
        Some(Data::String(_)) => "string",
        Some(Data::Hash(_)) => "hash",
        Some(Data::SortedSet(_)) => "zset",
    };
    Ok(Value::SimpleString(name.into()))
}

pub(super) fn pexpire(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let [key, ttl] = arguments else {
        lacks(b"the options of PEXPIRE");
    };
    let now = server.keyspace.now_ms();
    let expiry = now.checked_add(integer(ttl)?);
    let expiry = expiry.ok_or(Error::new("ERR invalid expire time in 'pexpire' command"))?;
    let Some(entry) = server.keyspace.get(key) else {
        return Ok(Value::Int(0));
    };
    entry.expiry = Some(expiry);
    if expiry <= now {
        server.keyspace.remove(key);
    }
    Ok(Value::Int(1))
}

pub(super) fn pttl(server: &mut Server, arguments: &[&[u8]]) -> Reply {
    let now = server.keyspace.now_ms();
    Ok(Value::Int(match server.keyspace.get(arguments[0]) {
        None => -2,
        Some(entry) => entry.expiry.map_or(-1, |expiry| expiry - now),
    }))
}
