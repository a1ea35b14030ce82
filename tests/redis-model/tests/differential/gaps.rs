//! What the model lacks ends the test, however the script guards against errors.

use std::panic::{AssertUnwindSafe, catch_unwind};

use redis_model::{Scripts, Server};

use crate::{slices, words};

#[test]
fn a_gap_in_the_model_is_a_panic_that_names_it() {
    let scripts = Scripts::new();
    let call = |source| format!("EVALSHA {} 0", scripts.load(source));
    for (command, gap) in [
        ("LPUSH a b".into(), "LPUSH"),
        ("SET a b KEEPTTL".into(), "SET with KEEPTTL"),
        (call("redis.pcall('LPUSH', 'a', 'b')"), "LPUSH"),
        (
            call("pcall(redis.call, 'ZADD', 'a', 'CH', 1, 'b')"),
            "ZADD with CH",
        ),
        (
            call("pcall(function() return cjson end)"),
            "the global cjson",
        ),
        (call("return redis.sha1hex('')"), "redis.sha1hex"),
    ] {
        let run = || Server::default().execute(&scripts, &slices(&words(&command)));
        let panic = catch_unwind(AssertUnwindSafe(run)).expect_err(gap);
        let expected = format!("the model of Redis lacks {gap}");
        assert_eq!(panic.downcast_ref(), Some(&expected));
    }
}
