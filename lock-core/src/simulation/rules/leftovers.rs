//! No key is left.

use redis_model::Server;

use crate::simulation::stored;

/// For a server whose clients have nothing more to send, and whose releases could all get through.
pub(crate) fn check_released(server: &mut Server) {
    let mut held = stored::leases(server);
    held.retain(|lease| !lease.is_placeholder);
    assert!(held.is_empty(), "never released: {held:?}");
}

/// For any server, once every expiry has had its time.
pub(crate) fn check_expired(server: &mut Server) {
    if let Some(key) = server.keys().iter().find(|key| !stored::is_counter(key)) {
        panic!("the key {} is left", key.escape_ascii());
    }
}
