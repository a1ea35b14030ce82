//! The token counter covers every token of a pushed grant. The clock mostly passes uncounted tokens
//! before the next grant, so the order of tokens would seldom show that mistake.

use redis_model::Server;

use crate::simulation::stored;

/// Checks a notice that `server` has just published.
pub(crate) fn check(server: &mut Server, notice: &[u8]) {
    let Some(last) = stored::last_token_in(notice) else {
        return;
    };
    let keys = server.keys();
    let mut counters = keys.iter().filter(|key| stored::is_counter(key));
    assert!(
        counters.any(|counter| stored::last_token(server, counter) >= last),
        "counter: the token {last} is pushed, but not counted"
    );
}
