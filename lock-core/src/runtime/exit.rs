//! Sending pending releases when the process ends with a client that nobody dropped or closed.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, Weak};

use super::shared::Shared;
use crate::util::{Timestamp, locked};

static CLIENTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
/// The process whose clients those are. A forked child inherits the handler too.
static OWNER: AtomicU32 = AtomicU32::new(0);

// SAFETY: this is the signature of `atexit` in the C standard. The handler can't dangle, since the C
// library runs it before it unloads our code, and can't unwind, since it is `extern "C"`.
#[expect(
    unsafe_code,
    reason = "Rust has no hook of its own for the end of the process"
)]
unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

pub(super) fn flush_at_exit(shared: &Arc<Shared>) {
    let mut clients = locked(&CLIENTS);
    let inherited = OWNER.swap(std::process::id(), SeqCst) != std::process::id();
    clients.retain(|client| !inherited && client.strong_count() > 0);
    clients.push(Arc::downgrade(shared));
    static REGISTER: Once = Once::new();
    // If it fails, keys stay until their leases end, as after a crash.
    REGISTER.call_once(|| _ = atexit(flush));
}

/// It ends no hold: other threads still run, and may be inside their locks.
extern "C" fn flush() {
    if OWNER.load(SeqCst) == std::process::id() {
        let clients: Vec<_> = locked(&CLIENTS).iter().filter_map(Weak::upgrade).collect();
        let exit = Timestamp::now();
        clients
            .iter()
            .for_each(|client| client.block_until_flushed(exit));
    }
}
