//! Refuses arguments that don't fit the function, and literals that lock-core would refuse at run time.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::{Error, Result, Type};

use crate::arguments::{Arguments, Options, Value};
use crate::function::{Form, Function};
use crate::lookalike;

// The limits of lock-core's `model/options.rs`, which checks values that are no literals.
const MIN_LEASE: Duration = Duration::from_millis(10);
const MAX_LEASE: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_WEIGHT: u32 = 64;

pub fn check(arguments: &Arguments, function: &Function) -> Result<()> {
    let options = &arguments.options;
    check_form(options, function)?;
    check_output(options, function)?;
    lookalike::check(&arguments.keys, function)?;
    check_durations(options)?;
    check_weight(options)?;
    if let Some(permits) = &options.permits
        && options.shared
    {
        let message = "`permits` and `shared` are different kinds of lock; remove one";
        return Err(Error::new(permits.span(), message));
    }
    if let Some(bind) = &options.bind
        && function.parameter(&bind.unraw().to_string()).is_some()
    {
        let message = format!("`{bind}` would hide the argument of that name; choose another");
        return Err(Error::new(bind.span(), message));
    }
    Ok(())
}

fn check_form(options: &Options, function: &Function) -> Result<()> {
    let (span, message) = match (function.form, options.blocking) {
        (Form::Async, None) | (Form::Plain, Some(_)) => return Ok(()),
        (Form::Async, Some(word)) => (
            word,
            "`blocking` is for a plain `fn`; remove it, since this function is async",
        ),
        (Form::Plain, None) => (
            function.fn_token,
            "this function is not async; write `async fn`, \
             or add `blocking` to have its thread wait for the lock",
        ),
        (Form::BoxedByAttribute, _) => (
            function.name.span(),
            "an attribute such as `#[async_recursion]` has made this function return a boxed \
             future; move `#[distributed_lock]` above that attribute",
        ),
        (Form::ReturnsFuture, blocking) => {
            let rest = blocking.map_or("", |_| ", and remove `blocking`");
            let message = format!(
                "this function returns a future, which would run after the lock is released; \
                 write `async fn`{rest}"
            );
            return Err(Error::new_spanned(&function.output, message));
        }
    };
    Err(Error::new(span, message))
}

fn check_output(options: &Options, function: &Function) -> Result<()> {
    // Any path could be an alias of `Result`, so those are left to the compiler.
    let may_be_result = matches!(function.bare_output(), Type::Path(_) | Type::Macro(_));
    if may_be_result || options.on_error.is_some() {
        return Ok(());
    }
    let message = "taking the lock can fail, and this function returns no `Result`; \
                   say what to return then, as in `on_error = |error| …`";
    Err(Error::new_spanned(&function.output, message))
}

fn check_weight(options: &Options) -> Result<()> {
    let Some(weight) = &options.weight else {
        return Ok(());
    };
    let Some(permits) = &options.permits else {
        let message =
            "`weight` says how many permits to take; add their limit, as in `permits = 5`";
        return Err(Error::new(weight.span(), message));
    };
    let most = (permits.literal()).map_or(MAX_WEIGHT, |(limit, _)| limit.min(MAX_WEIGHT));
    match weight.literal() {
        Some((weight, span)) if weight > most => {
            let message = "`weight` can be at most `permits`, and at most 64";
            Err(Error::new(span, message))
        }
        _ => Ok(()),
    }
}

fn check_durations(options: &Options) -> Result<()> {
    let [lease, max_hold, min_hold] = [&options.lease, &options.max_hold, &options.min_hold]
        .map(|value| value.as_ref().and_then(Value::literal));
    for (name, literal, least) in [
        ("lease", lease, MIN_LEASE),
        ("max_hold", max_hold, MIN_LEASE),
        ("min_hold", min_hold, Duration::ZERO),
    ] {
        if let Some((duration, span)) = literal
            && !(least..=MAX_LEASE).contains(&duration)
        {
            let least = humantime::format_duration(least);
            let message = format!("`{name}` must be from {least} to 365 days");
            return Err(Error::new(span, message));
        }
    }
    if let (Some((min_hold, span)), Some((max_hold, _))) = (min_hold, max_hold)
        && min_hold > max_hold
    {
        let message = "`min_hold` is longer than `max_hold`; shorten it or raise `max_hold`";
        return Err(Error::new(span, message));
    }
    Ok(())
}
