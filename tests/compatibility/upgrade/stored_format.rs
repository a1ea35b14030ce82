//! Stored format 1 in its plainest form, with no weight, note, card or marker.
//!
//! The tests write it themselves, as commit 067e193 specifies it. That commit is not built.

use lock_tests::{Kind, Server, unique_prefix};

use crate::peer::{Peer, Version};
use crate::protocol::Lock;
use crate::stage::{ENDLESS, Mode, Stage};

const CLIENT: &str = "web-3:4711:9f2c41d07be35a68";
const OWNER: &str = "web-3:4711:9f2c41d07be35a68:12:";
const TOKEN: i64 = 1_798_226_036_842_395;

/// `case` gets today's peer, the server, a lock and its key, and a time far ahead in Unix ms.
fn with_todays_peer(case: impl FnOnce(&Peer, &Server, &Lock, &str, i64)) {
    let stage = Stage::new(Kind::Standalone, Mode::Native, Version::Current);
    let (server, lock) = (&stage.redis.servers()[0], Lock::unique());
    let (now, _): (i64, i64) = server.query("TIME");
    let key = format!("lock:{}", lock.name());
    case(&stage.first, server, &lock, &key, (now + 3_600) * 1_000);
}

#[track_caller]
fn assert_read_respected_and_freed(peer: &Peer, lock: &Lock, kind: &str, hold_count: u32) {
    let seen = peer.inspect(lock.name()).unwrap();
    assert_eq!((&*seen.kind, seen.hold_count), (kind, hold_count));
    assert_eq!((seen.token, seen.note), (Some(TOKEN.cast_unsigned()), None));
    assert_eq!(seen.host_and_pid, Some(("web-3".into(), 4711)));
    assert!(!peer.can_take(lock));
    assert!(peer.force_release(lock.name()) && peer.can_take(lock));
}

#[test]
fn plain_exclusive_holds_and_placeholders_are_read_respected_and_freed() {
    with_todays_peer(|peer, server, lock, key, _| {
        for (mark, count) in [("", 1), ("", 2), ("kept ", 0)] {
            server.run(("HSET", key, format!("{mark}{OWNER}{TOKEN}"), count));
            server.run(("EXPIRE", key, ENDLESS.as_secs()));
            assert_read_respected_and_freed(peer, lock, "Exclusive", count);
        }
    });
}

#[test]
fn plain_readers_and_permits_are_read_respected_and_freed() {
    with_todays_peer(|peer, server, lock, key, end| {
        for (stored, kind, company) in [
            ("shared", "Shared", lock.shared()),
            ("permits:2", "Permits(2)", lock.permits(2)),
        ] {
            let members = [
                (0, format!("lock {stored}")),
                (end, OWNER.to_owned()),
                (-TOKEN, format!("token {OWNER}")),
                (-2, format!("count {OWNER}")),
            ];
            server.run(("ZADD", key, &members));
            server.run(("PEXPIREAT", key, end));
            assert!(peer.can_take(&company));
            assert_read_respected_and_freed(peer, lock, kind, 2);
        }
    });
}

#[test]
fn a_plain_queue_entry_keeps_its_place() {
    with_todays_peer(|peer, server, lock, _, end| {
        let reader = peer.take(&lock.shared());
        let queue = [b"lock:\xFFqueue:", lock.name().as_bytes()].concat();
        let members = [
            (TOKEN, format!("{CLIENT} 12 exclusive")),
            (-end, format!("beat {CLIENT}")),
        ];
        server.run(("ZADD", &queue, &members));
        assert_eq!(peer.inspect(lock.name()).unwrap().waiters, 1);
        assert!(!peer.can_take(&lock.shared()));
        server.run(("DEL", &queue));
        assert!(peer.can_take(&lock.shared()));
        reader.release();
    });
}

#[test]
fn a_counter_that_is_a_bare_number_goes_on() {
    let (prefix, last) = (unique_prefix(), 1_u64 << 52);
    let stage = Stage::new(Kind::Standalone, Mode::Native, Version::Current).with_prefix(&prefix);
    let counter = [prefix.as_bytes(), b"\xFFtoken"].concat();
    stage.redis.servers()[0].run(("SET", counter, last));
    assert_eq!(
        stage.first.take(&Lock::unique()).release().tokens,
        [last + 1]
    );
}
