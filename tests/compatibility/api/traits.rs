//! The traits of each type, automatic ones included.

use std::fmt::{Debug, Display};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};

use lock_core::{Client, ClientBuilder, Error, Guard, Held, Holder, Lock};
use lock_core::{LockInfo, LockKind, OnLost, Simulator};

macro_rules! implements {
    ($($type:ty: $($trait:path),+;)+) => {
        $(const _: () = {
            const fn check<T: Debug + Send + Sync + Unpin + 'static $(+ $trait)+>() {}
            check::<$type>();
        };)+
    };
}

// Each is also `Debug + Send + Sync + Unpin + 'static`.
implements! {
    Client: Clone;
    ClientBuilder: Clone, Default, UnwindSafe, RefUnwindSafe;
    Error: Clone, Display, std::error::Error, UnwindSafe, RefUnwindSafe;
    Guard: Deref<Target = Held>;
    Held: Clone, UnwindSafe, RefUnwindSafe;
    Holder: Clone, Eq, UnwindSafe, RefUnwindSafe;
    Lock: Clone;
    LockInfo: Clone, Eq, UnwindSafe, RefUnwindSafe;
    LockKind: Copy, Eq, UnwindSafe, RefUnwindSafe;
    OnLost: Copy, Default, Eq, UnwindSafe, RefUnwindSafe;
    Simulator: Clone;
}
