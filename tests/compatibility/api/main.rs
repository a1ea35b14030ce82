//! The released API, written as code that uses all of it in the most general way that it allows.
//!
//! A compile error here is a break for somebody. Mend the library, not this snapshot, which is
//! compiled against the released commit too. See docs/internals.md.

// The compiler makes the checks, so most of these functions are never called.
#![allow(dead_code)]
// Keeping an item but deprecating it is no break.
#![allow(deprecated)]

mod attribute;
mod blocking;
mod coordination;
mod data;
mod methods;
mod traits;
