//! Values on their way between Lua and the server.

use mlua::{Lua, Table, Value as LuaValue};
use redis::Value;

use crate::numbers::format_float;
use crate::reply::{Error, error_value, status_value};

/// Appends an argument of `redis.call` to `bytes`.
pub(super) fn write_argument(argument: &LuaValue, bytes: &mut Vec<u8>) -> Result<(), Error> {
    match argument {
        LuaValue::String(text) => bytes.extend_from_slice(&text.as_bytes()),
        LuaValue::Integer(number) => bytes.extend(format_float(*number as f64).bytes()),
        LuaValue::Number(number) => bytes.extend(format_float(*number).bytes()),
        _ => {
            return Err(Error::new(
                "ERR Lua redis lib command arguments must be strings or integers",
            ));
        }
    }
    Ok(())
}

/// A command's reply, as a script sees it.
pub(super) fn to_lua(lua: &Lua, reply: &Value) -> mlua::Result<LuaValue> {
    Ok(match reply {
        Value::Nil => LuaValue::Boolean(false),
        Value::Int(number) => LuaValue::Number(*number as f64),
        Value::BulkString(text) => LuaValue::String(lua.create_string(text)?),
        Value::Okay => table_with(lua, "ok", "OK")?,
        Value::SimpleString(status) => table_with(lua, "ok", status)?,
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items {
                table.raw_push(to_lua(lua, item)?)?;
            }
            LuaValue::Table(table)
        }
        _ => unreachable!("no command replies {reply:?}"),
    })
}

pub(super) fn table_with(lua: &Lua, field: &str, text: &str) -> mlua::Result<LuaValue> {
    lua.create_table_from([(field, text)]).map(LuaValue::Table)
}

/// A script's result, as its caller sees it.
pub(super) fn to_reply(result: LuaValue) -> mlua::Result<Value> {
    Ok(match result {
        LuaValue::Boolean(true) => Value::Int(1),
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Table(table) => table_to_reply(&table)?,
        _ => Value::Nil,
    })
}

fn table_to_reply(table: &Table) -> mlua::Result<Value> {
    if let LuaValue::String(text) = table.raw_get("err")? {
        return Ok(error_value(&text.to_string_lossy()));
    }
    if let LuaValue::String(text) = table.raw_get("ok")? {
        return Ok(status_value(&text.to_string_lossy()));
    }
    let items = table.sequence_values().map(|item| to_reply(item?));
    items.collect::<mlua::Result<_>>().map(Value::Array)
}
