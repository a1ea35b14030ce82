//! Before Redis 7.2, a short expiry can pass while it is being set, which deletes the key in the
//! middle of a script. An expiry of zero or less does that on every version.

use lock_tests::Server;

const OWNER: &str = "host:1:ab:1:";
const KEYS: [&[u8]; 3] = [b"lock:a", b"lock:\xFFqueue:a", b"lock:\xFFtoken"];

#[test]
fn no_operation_brings_back_a_key_whose_expiry_has_just_deleted_it() {
    let server = Server::start();
    for (header, expected) in [
        ("release exclusive 0 -1 nobody", (1, 0)),
        ("count 0 exclusive 2", (0, 0)),
        ("count 0 shared 2", (0, 0)),
        ("renew 0 shared 0 0", (0, 0)),
        ("acquire 0 shared 1 0 0 0", (0, 0)),
    ] {
        if header.contains("shared") {
            let members = ((0, "lock shared"), (1i64 << 50, OWNER));
            server.run(("ZADD", KEYS[0], members));
        } else {
            server.run(("HSET", KEYS[0], format!("{OWNER}7"), 1));
        }
        let script = ("EVAL", lock_scripts::BATCH, KEYS.len(), &KEYS[..]);
        let reply: (i64, i64) = server.query((script, "general", header, OWNER));
        assert!(!server.query::<bool>(("EXISTS", KEYS[0])), "{header}");
        assert_eq!(reply, expected, "{header}");
    }
}
