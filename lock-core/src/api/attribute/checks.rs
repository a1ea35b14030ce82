//! What the attribute asks the compiler about the user's types, which a macro cannot see.

use std::ops::Deref;
use std::time::Duration;

use crate::model::Error;

/// A return type that needs no `on_error`.
#[diagnostic::on_unimplemented(
    message = "a locked function cannot return the lock's errors as `{Self}`",
    label = "not a `Result<T, E>` with `E: From<lock_core::Error>`",
    note = "say what to return instead, as in `#[distributed_lock(…, on_error = |error| …)]`"
)]
pub trait CarriesLockError {
    /// The value that stands for `error`.
    fn carrying(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> CarriesLockError for Result<T, E> {
    fn carrying(error: Error) -> Self {
        Err(error.into())
    }
}

/// What a body returned. A method that doesn't apply to its type falls back to `AnyOutput`.
#[derive(Debug)]
pub struct Output<'a, T>(pub &'a T);

impl<T, E> Output<'_, Result<T, E>> {
    /// Whether the body failed.
    pub fn is_err(&self) -> bool {
        self.0.is_err()
    }
}

impl<T: Future> Output<'_, T> {
    /// Does not compile.
    pub fn refuse_future(&self)
    where
        T: FinishedWork,
    {
    }
}

impl<T> Deref for Output<'_, T> {
    type Target = AnyOutput;

    fn deref(&self) -> &AnyOutput {
        &AnyOutput
    }
}

/// The answers for all other types.
#[derive(Debug)]
pub struct AnyOutput;

impl AnyOutput {
    /// Only a `Result` can say so.
    pub fn is_err(&self) -> bool {
        false
    }

    /// There is nothing to refuse.
    pub fn refuse_future(&self) {}
}

/// Nothing implements it.
#[diagnostic::on_unimplemented(
    message = "this function returns a future, which would run after the lock is released",
    label = "a future",
    note = "write `async fn`, await the future in it, and remove `blocking`"
)]
pub trait FinishedWork {}

/// The value of an option's expression.
#[derive(Debug)]
pub struct Given<T>(pub T);

impl<T> Given<T> {
    /// The value, if it is of the option's type.
    pub fn checked<Wanted: OptionOf<T>>(self) -> Wanted {
        Wanted::of(self.0)
    }
}

/// Each type has one implementation, so the compiler can still infer the type of an `into()`.
#[diagnostic::on_unimplemented(
    message = "this option takes a `{Self}`, not `{T}`",
    label = "not a `{Self}`",
    note = "convert it, as with `Duration::from_secs(seconds)` or `u32::try_from(count)?`"
)]
pub trait OptionOf<T> {
    /// The same value.
    fn of(value: T) -> Self;
}

#[diagnostic::do_not_recommend]
impl OptionOf<Duration> for Duration {
    fn of(value: Self) -> Self {
        value
    }
}

#[diagnostic::do_not_recommend]
impl OptionOf<u32> for u32 {
    fn of(value: Self) -> Self {
        value
    }
}
