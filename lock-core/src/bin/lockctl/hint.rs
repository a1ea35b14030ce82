//! Hints for a name that was probably meant as another.
//!
//! Any text can be a name, even one that starts like the prefix, so a hint changes no result.

use lock_core::Client;

use crate::connect::Target;
use crate::output;

/// For a name that turned out to be free.
pub async fn about_free_name(target: &Target, client: &Client, name: &str) {
    about_pasted_name(target, client, name).await;
    if name.contains('*') {
        output::warn("a name is taken as it is written; only `list` takes a pattern");
    }
}

/// Speaks up if `name`, less the prefix and the space around it, is a lock that is taken.
pub async fn about_pasted_name(target: &Target, client: &Client, name: &str) {
    let prefix = target.prefix().unwrap_or_default();
    let bare = name.trim().strip_prefix(&prefix).unwrap_or(name.trim());
    if bare != name && matches!(client.inspect(bare).await, Ok(Some(_))) {
        output::warn(format_args!(
            "did you mean {bare:?}, which is taken? {name:?} is another lock: \
             a name is taken as it is written, and the prefix {prefix:?} is added to it"
        ));
    }
}

/// For a pattern that matched nothing.
pub fn about_unmatched_pattern(prefix: &str, pattern: &str) {
    if let Some(bare) = pattern.strip_prefix(prefix)
        && !prefix.is_empty()
    {
        output::warn(format_args!(
            "did you mean {bare:?}? The prefix {prefix:?} is added to the pattern"
        ));
    }
}
