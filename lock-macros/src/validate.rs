//! Refuses at compile time the options that lock-core would refuse at run time.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::{Error, Result};

use crate::arguments::{Arguments, Options};
use crate::function::Function;
use crate::lookalike;

const MIN_LEASE: Duration = Duration::from_millis(10);
const MAX_LEASE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn check(arguments: &Arguments, function: &Function) -> Result<()> {
    let options = &arguments.options;
    lookalike::check(&arguments.keys, function)?;
    check_durations(options)?;
    if let Some(permits) = options.permits
        && options.shared
    {
        let message = "`permits` and `shared` are different kinds of lock; remove one";
        return Err(Error::new(permits.span, message));
    }
    if let Some(bind) = &options.bind
        && function.parameter(&bind.unraw().to_string()).is_some()
    {
        let message = format!("`{bind}` would hide the argument of that name; choose another");
        return Err(Error::new(bind.span(), message));
    }
    Ok(())
}

fn check_durations(options: &Options) -> Result<()> {
    for (name, duration, least) in [
        ("lease", options.lease, MIN_LEASE),
        ("max_hold", options.max_hold, MIN_LEASE),
        ("min_hold", options.min_hold, Duration::ZERO),
    ] {
        if let Some(duration) = duration
            && !(least..=MAX_LEASE).contains(&duration.value)
        {
            let least = humantime::format_duration(least);
            let message = format!("`{name}` must be from {least} to 365 days");
            return Err(Error::new(duration.span, message));
        }
    }
    if let (Some(min_hold), Some(max_hold)) = (options.min_hold, options.max_hold)
        && min_hold.value > max_hold.value
    {
        let message = "`min_hold` is longer than `max_hold`; shorten it or raise `max_hold`";
        return Err(Error::new(min_hold.span, message));
    }
    Ok(())
}
