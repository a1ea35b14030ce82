//! No key is left.

use redis_model::Server;

use super::excuses::Excuses;
use crate::simulation::stored;

/// For a server whose clients have nothing more to send, and whose releases could all get through.
pub(crate) fn check_released(server: &mut Server, excuses: &Excuses) {
    let mut held = stored::leases(server);
    held.retain(|lease| !lease.is_placeholder && !excuses.left_to_expire.contains(&lease.owner));
    assert!(held.is_empty(), "never released: {held:?}");
}

/// For any server, once every expiry has had its time.
pub(crate) fn check_expired(server: &mut Server) {
    let lasts =
        |key: &[u8]| stored::is_counter(key) || stored::is_latch(key) || stored::is_marker(key);
    if let Some(key) = server
        .keys()
        .iter()
        .find(|key| !lasts(key) && !stored::is_cards(key))
    {
        panic!("the key {} is left", key.escape_ascii());
    }
}

/// For the same, a `CARD_MARGIN` later.
pub(crate) fn check_cards_expired(server: &mut Server) {
    let is_left = server.keys().iter().any(|key| stored::is_cards(key));
    assert!(!is_left, "cards are left");
}
