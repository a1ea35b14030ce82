//! The model and a real server side by side, on one made-up clock.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Connection, Msg, Value};
use redis_model::{Scripts, Server};

use crate::real::Real;
use crate::{Words, show, slices, words};

/// In the year 2100.
const START: Duration = Duration::from_secs(4_102_444_800);
const DUMP: &str = include_str!("dump.lua");
const END_OF_STEP: &str = "end-of-step";

pub struct Twins {
    pub real: Real,
    subscriber: Connection,
    model: Server,
    scripts: Scripts,
    /// Each script's hash in the model, and on the real server, where `clock.lua` precedes it.
    hashes: BTreeMap<&'static str, [String; 2]>,
    pub now: Duration,
    history: Vec<String>,
    pub messages: usize,
}

impl Twins {
    pub fn start() -> Self {
        let real = Real::start();
        let mut subscriber = real.second_connection();
        let subscribe = redis::cmd("PSUBSCRIBE").arg("*").get_packed_command();
        subscriber.send_packed_command(&subscribe).unwrap();
        subscriber.recv_response().unwrap();
        Self {
            real,
            subscriber,
            model: Server::default(),
            scripts: Scripts::new(),
            hashes: BTreeMap::new(),
            now: START,
            history: Vec::new(),
            messages: 0,
        }
    }

    pub fn begin_history(&mut self, seed: u64) {
        self.real.flush();
        self.model = Server::default();
        self.history = vec![format!("seed {seed}")];
        self.set_time(START);
    }

    /// Returns how many keys expired.
    pub fn set_time(&mut self, now: Duration) -> usize {
        self.history.push(format!("the time is {now:?}"));
        let before = self.model.keys().len();
        self.now = now;
        self.model.set_time(now);
        let [_, expire] = self.calls("remove_expired_keys()", &vec![], &vec![]);
        assert_eq!(self.catch_up(&expire), Value::Nil);
        before - self.model.keys().len()
    }

    /// Runs a command that does not read the clock.
    pub fn command(&mut self, command: &Words) -> Value {
        self.step(command, command)
    }

    pub fn script(&mut self, source: &'static str, keys: &Words, arguments: &Words) -> Value {
        let [modelled, real] = self.calls(source, keys, arguments);
        self.step(&modelled, &real)
    }

    pub fn evict(&mut self, key: &[u8]) {
        self.history.push(format!("evict {}", key.escape_ascii()));
        self.model.remove(key);
        self.catch_up(&vec![b"DEL".into(), key.into()]);
    }

    fn step(&mut self, for_model: &Words, for_real: &Words) -> Value {
        let reply = self.model.execute(&self.scripts, &slices(for_model));
        self.history
            .push(format!("{} -> {reply:?}", show(for_model)));
        let real = self.catch_up(for_real);
        self.compare("replies", self.comparable(&reply), self.comparable(&real));
        reply
    }

    fn compare_messages(&mut self) {
        let received = std::iter::from_fn(|| {
            let message = Msg::from_owned_value(self.subscriber.recv_response().unwrap())?;
            let channel: Vec<u8> = message.get_channel().unwrap();
            (channel != END_OF_STEP.as_bytes())
                .then(|| (channel, message.get_payload_bytes().to_vec()))
        });
        let mut both = [self.model.take_published(), received.collect()];
        // Redis hashes Lua's strings in its own way, so a script comes to its locks in another order.
        for messages in &mut both {
            messages.sort_by(|(_, one), (_, other)| one.cmp(other));
        }
        self.messages += both[0].len();
        self.compare("messages", &both[0], &both[1]);
    }

    /// Has the real server do what the model just did, and compares all but the reply.
    fn catch_up(&mut self, command: &Words) -> Value {
        let keys = self.model.keys();
        let [modelled, dump] = self.calls(DUMP, &keys, &vec![]);
        let (end, list) = (words(&format!("PUBLISH {END_OF_STEP} 0")), words("KEYS *"));
        let [reply, _, real_keys, real] = self.real.run([command, &end, &list, &dump]);
        self.compare_messages();
        let mut real_keys: Words = redis::from_redis_value(real_keys).unwrap();
        real_keys.sort();
        self.compare("keys", show(&keys), show(&real_keys));
        let modelled = self.model.execute(&self.scripts, &slices(&modelled));
        assert!(matches!(real, Value::Array(_)), "{real:?}");
        self.compare("data", modelled, real);
        reply
    }

    fn compare<T: PartialEq + std::fmt::Debug>(&self, what: &str, model: T, real: T) {
        assert!(
            model == real,
            "{}\nthe {what} differ\nmodel: {model:?}\n real: {real:?}",
            self.history.join("\n")
        );
    }

    /// Without an error's place in its script, which `clock.lua` changes.
    fn comparable(&self, reply: &Value) -> Value {
        match reply {
            Value::ServerError(_) if !self.real.is_modelled_version => {
                Value::SimpleString("-".into())
            }
            Value::ServerError(error) => {
                let text = format!("-{} {}", error.code(), error.details().unwrap_or_default());
                Value::SimpleString(text.split(" script: ").next().unwrap().into())
            }
            other => other.clone(),
        }
    }

    /// A script's `EVALSHA` for the model, and for the real server.
    fn calls(&mut self, source: &'static str, keys: &Words, arguments: &Words) -> [Words; 2] {
        let hashes = self.hashes.entry(source).or_insert_with(|| {
            // On one line, so that the script keeps its line numbers.
            let clock = include_str!("clock.lua").lines();
            let clock = Vec::from_iter(clock.filter(|line| !line.starts_with("--"))).join(" ");
            [
                self.scripts.load(source),
                self.real.load(&format!("{clock} {source}")),
            ]
        });
        let [modelled, mut real] = hashes.each_ref().map(|sha| {
            let head = words(&format!("EVALSHA {sha} {}", keys.len()));
            [&head[..], keys, arguments].concat()
        });
        real.push(self.now.as_micros().to_string().into());
        [modelled, real]
    }
}
