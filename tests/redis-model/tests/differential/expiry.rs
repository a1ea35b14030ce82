//! Expiry on the real server's own clock. The server tells its time before and after each command.
//! If both are in one millisecond, the model must agree at that time. If not, both start afresh.

use std::time::{Duration, Instant};

use fastrand::Rng;
use redis::Value;
use redis_model::{Scripts, Server};

use crate::real::Real;
use crate::{pick, slices, words};

const FORMS: &[&str] = &[
    "PTTL k",
    "PTTL k",
    "PTTL k",
    "PTTL k",
    "PTTL k",
    "PTTL k",
    "EXISTS k",
    "GET k",
    "TYPE k",
    "PEXPIRE k ttl",
    "PEXPIRE k ttl",
    "SET k 1 PX ttl",
    "SET k 2 NX PX ttl",
    "SET k 3 XX",
    "HSET k a 1",
    "HRANDFIELD k",
    "ZADD k 1 a",
];

fn time(reply: Value) -> Duration {
    let (seconds, micros) = redis::from_redis_value(reply).unwrap();
    Duration::from_secs(seconds) + Duration::from_micros(micros)
}

#[test]
fn keys_expire_in_the_same_millisecond() {
    let (mut real, mut model, scripts) = (Real::start(), Server::default(), Scripts::new());
    let (rng, ask_time, started) = (&mut Rng::with_seed(1), words("TIME"), Instant::now());
    let (mut history, mut expired, mut in_last_millisecond) = (Vec::new(), 0, 0);
    while expired < 30 || in_last_millisecond < 30 {
        assert!(started.elapsed().as_secs() < 120, "too few keys expired");
        let ttl = pick(rng, &["1", "1", "1", "1", "2", "0", "-1"]);
        let text = pick(rng, FORMS).replace("ttl", ttl);
        let command = words(&text);
        let [before, reply, after] = real.run([&ask_time, &command, &ask_time]);
        let now = time(before);
        if now.as_millis() != time(after).as_millis() {
            real.flush();
            (model, history) = Default::default();
            continue;
        }

        let keys = model.keys().len();
        model.set_time(now);
        expired += keys - model.keys().len();
        in_last_millisecond += usize::from(text == "PTTL k" && reply == Value::Int(0));
        history.push(format!("{now:?} {text}"));
        match (model.execute(&scripts, &slices(&command)), reply) {
            (Value::ServerError(_), Value::ServerError(_)) if !real.is_modelled_version => {}
            (modelled, reply) => assert_eq!(modelled, reply, "{history:#?}"),
        }
        // So that a key often lives out its time before the next command changes it.
        std::thread::sleep(Duration::from_micros(rng.u64(..400)));
    }
}
