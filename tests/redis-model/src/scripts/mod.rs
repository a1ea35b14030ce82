//! Compiles scripts, and runs them on a server.

mod convert;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::{fmt, mem};

use bstr::BStr;
use mlua::{Function, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, Value as LuaValue};

use crate::numbers::integer;
use crate::reply::{Error, Reply, lacks};
use crate::{Server, commands};

const CHUNK_NAME: &str = "@user_script";

/// A Lua state with compiled scripts. It keeps no data, so any number of servers and runs can share it.
pub struct Scripts {
    lua: Lua,
    environment: Table,
    runner: Function,
    by_sha: RefCell<BTreeMap<Vec<u8>, Function>>,
    /// The server whose script runs. Moving it here is cheaper than lending it to Lua for each call.
    current: Rc<RefCell<Server>>,
}

impl Scripts {
    /// A state with no scripts.
    pub fn new() -> Self {
        Self::build().expect("the sandbox is valid Lua")
    }

    fn build() -> mlua::Result<Self> {
        let libraries = StdLib::MATH | StdLib::STRING | StdLib::TABLE;
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        let current = Rc::<RefCell<Server>>::default();

        let server = Rc::clone(&current);
        let command = lua.create_function(move |lua, words: MultiValue| {
            Ok(match call(&mut server.borrow_mut(), &words) {
                Ok(reply) => (convert::to_lua(lua, &reply)?, false),
                Err(error) => (convert::table_with(lua, "err", &error.text())?, true),
            })
        })?;
        let lacks = lua.create_function(|_, name: LuaString| -> mlua::Result<()> {
            lacks(&name.as_bytes())
        })?;
        let script_line = lua.create_function(|lua, ()| Ok(script_line(lua)))?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("@sandbox");
        let (environment, runner) = sandbox.call((command, lacks, script_line))?;
        Ok(Self {
            lua,
            environment,
            runner,
            by_sha: RefCell::default(),
            current,
        })
    }

    /// Compiles a script, and returns its SHA-1 in hex for `EVALSHA`.
    ///
    /// # Panics
    ///
    /// If it is not valid Lua.
    pub fn load(&self, source: &str) -> String {
        let sha = sha1_smol::Sha1::from(source).hexdigest();
        let mut by_sha = self.by_sha.borrow_mut();
        by_sha.entry(sha.clone().into()).or_insert_with(|| {
            let chunk = self.lua.load(source).set_name(CHUNK_NAME);
            let script = chunk
                .set_environment(self.environment.clone())
                .into_function();
            script.unwrap_or_else(|error| panic!("the script does not compile: {error}"))
        });
        sha
    }

    /// `EVALSHA`. `words` are the keys, and then the arguments.
    pub(crate) fn run(
        &self,
        server: &mut Server,
        sha: &[u8],
        key_count: &[u8],
        words: &[&[u8]],
    ) -> Reply {
        let key_count = usize::try_from(integer(key_count)?)
            .map_err(|_| Error::new("ERR Number of keys can't be negative"))?;
        let (keys, arguments) = words.split_at_checked(key_count).ok_or(Error::new(
            "ERR Number of keys can't be greater than number of args",
        ))?;
        let by_sha = self.by_sha.borrow();
        let script = by_sha.get(sha);
        let script = script.ok_or(Error::new("NOSCRIPT No matching script. Please use EVAL."))?;

        mem::swap(server, &mut self.current.borrow_mut());
        let reply = self.evaluate(script, sha, keys, arguments);
        mem::swap(server, &mut self.current.borrow_mut());
        reply.expect("the sandbox catches a script's errors")
    }

    fn evaluate(
        &self,
        script: &Function,
        sha: &[u8],
        keys: &[&[u8]],
        arguments: &[&[u8]],
    ) -> mlua::Result<Reply> {
        let list = |words: &[&[u8]]| self.lua.create_sequence_from(words.iter().map(BStr::new));
        match self.runner.call((script, list(keys)?, list(arguments)?))? {
            (false, LuaValue::Table(failure)) => {
                let text = failure.raw_get::<LuaString>(1)?.to_string_lossy();
                let (sha, line) = (sha.escape_ascii(), failure.raw_get::<usize>(2)?);
                let text = format!("{text} script: {sha}, on {CHUNK_NAME}:{line}.");
                Ok(Err(Error::Other(text.into())))
            }
            (false, failure) => panic!("the sandbox failed: {failure:?}"),
            (true, result) => convert::to_reply(result).map(Ok),
        }
    }
}

impl Default for Scripts {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Scripts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scripts").finish_non_exhaustive()
    }
}

/// Runs a script's command.
fn call(server: &mut Server, words: &MultiValue) -> Reply {
    if words.is_empty() {
        return Err(Error::new(
            "ERR Please specify at least one argument for this redis lib call",
        ));
    }
    let (mut bytes, mut spans) = (Vec::with_capacity(256), Vec::with_capacity(words.len()));
    for word in words {
        let start = bytes.len();
        convert::write_argument(word, &mut bytes)?;
        spans.push(start..bytes.len());
    }
    let words: Vec<_> = spans.into_iter().map(|span| &bytes[span]).collect();
    commands::run(server, &words).map_err(|error| match error {
        Error::Arity(_) => Error::new("ERR Wrong number of args calling Redis command from script"),
        other => other,
    })
}

fn script_line(lua: &Lua) -> usize {
    let frames = (0..).map_while(|level| {
        lua.inspect_stack(level, |frame| {
            let in_script = frame.source().source.as_deref() == Some(CHUNK_NAME);
            frame.current_line().filter(|_| in_script)
        })
    });
    frames.flatten().next().unwrap_or(0)
}
