//! The `#[distributed_lock]` attribute. Use it through `lock-core`, which re-exports it.

mod arguments;
mod captures;
mod expand;
mod function;
mod key;
mod lookalike;
mod template;
mod validate;

use proc_macro::TokenStream;

use crate::arguments::Arguments;
use crate::function::Function;

/// Runs a function under a distributed lock.
///
/// The function returns a `Result<T, E>`, or an alias of one, with `E: From<lock_core::Error>`.
/// Any other return type needs `on_error`, and a plain `fn` needs `blocking`.
/// The body never starts without the lock, and the lock is released however the body ends.
///
/// ```
/// use lock_core::{Client, Error, distributed_lock};
///
/// struct Order {
///     sku: u32,
/// }
///
/// #[distributed_lock(key = "stock:{order.sku}", wait = "5s", bind = held)]
/// async fn buy(order: &Order) -> Result<String, Error> {
///     Ok(format!("sold under {}", held.key()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// Client::connect("memory://").await?.set_global_default()?;
/// assert_eq!(buy(&Order { sku: 7 }).await?, "sold under stock:7");
/// # Ok(())
/// # }
/// ```
///
/// # Arguments
///
/// One of `key` and `keys` is required.
///
/// | Argument | Meaning | Default |
/// |---|---|---|
/// | `key = "stock:{id}"` | The lock's name: a template, or any expression that is `Display` | |
/// | `keys = ["a:{x}", "a:{y}"]` | Several names, all or none: a list, or an expression to iterate over | |
/// | `wait = "5s"` | How long to wait; `"0s"` is one attempt, and `"forever"` has no end | The client's |
/// | `lease = "10s"` | How long the lock outlives a dead holder | The client's |
/// | `renew = false` | A fixed lease | Renewed |
/// | `max_hold = "5m"` | The hold is lost after this long | No limit |
/// | `min_hold = "30s"` | The key stays taken this long from the acquire | None |
/// | `on_lost = "finish"` | Let the body finish after a loss | `"cancel"` |
/// | `shared` | A read lock | Exclusive |
/// | `permits = 5` | One of this many permits | Exclusive |
/// | `weight = 2` | This many of those permits at once | 1 |
/// | `fair` | Strict arrival order | Off |
/// | `client = self.locks` | A `Client`, a reference to one or an `Arc` | The default client |
/// | `bind = held` | Gives the body its `Held` under this name | |
/// | `label = "stock"` | The name in metrics and spans | The templates, joined by commas; for an expression, the function's name |
/// | `note = "order {id}"` | Text that others see with the hold: a template, or any expression that is `Display` | None |
/// | `warn_wait = "1s"`, `warn_hold = "10s"` | Log a warning when a wait or a hold has lasted this long | The client's |
/// | `on_busy = Ok(())` | What to return if this function's own lock is busy | The error `Busy` |
/// | `on_error = \|error\| None` | What to return for an error of this function's own lock | `Err(error.into())` |
/// | `blocking` | Lock a plain `fn`, whose thread then waits | The function is `async` |
/// | `crate = my_locks` | The path of `lock_core`, if you rename or re-export it | `::lock_core` |
///
/// A duration is a string such as `"250ms"`, `"1m 30s"` or `"2h"`. Each number needs a unit, which may be
/// in capitals. But `"10M"` is ambiguous and is refused: write `"10m"` or `"10months"`.
///
/// Every duration can also be an expression of type `Duration`, and `permits` and `weight` one of type
/// `u32`. It can read the arguments, and can use `.await` and `?`. The limits are those of `Lock`'s methods.
/// A literal out of range is a compile error, and an expression out of range gives `Error::Invalid`.
///
/// Each call evaluates each expression once, before the wait. However you order them, the key comes first,
/// then `wait`, `lease`, `max_hold`, `min_hold`, `warn_wait`, `warn_hold`, `permits`, `weight`, `note` and
/// `client`.
///
/// # Keys
///
/// A template reads the function's arguments: `{id}`, `{req.user.id}`, `{self.name}`, `{cell.0}`, `{id:04}`.
/// Write `{{` and `}}` for braces. `"{a}{b}"` is a compile error, since 1 and 23 would give the same name as
/// 12 and 3. A name that comes out empty, or longer than 4,096 bytes, gives `Error::Invalid`.
///
/// The value of a `key` expression is only borrowed. That of a `keys` expression is consumed, as by `for`.
///
/// The keys below would give every call the same lock, so they are compile errors in a function that has
/// an argument `id`. If you do mean that exact text, put it in a constant.
///
/// | Mistake | Examples |
/// |---|---|
/// | Another library's syntax for a variable, in a template without `{id}` | `"#id"`, `"#p0"`, `"$id"`, `"<id>"`, `"%(id)s"` |
/// | Another library's placeholder, in a template that reads no argument | `"user:{{id}}"`, `"user:%s"` |
/// | A template inside an expression that does not use `id` | `"user:{id}".to_string()` |
///
/// `"#{id}"` and `"${id}"` do read the argument. They give `#7` and `$7`.
///
/// # `on_busy` and `on_error`
///
/// `on_busy` is evaluated instead of the body, without the lock. It can `.await`, and can use any argument,
/// even one that the body would consume. The `Busy` of another lock inside the body does not reach it.
///
/// `on_error` gets every error of the function's own lock, `Busy` included unless there is an `on_busy`.
/// It never gets an error that the body returns.
///
/// - One of those errors is `Lost`, so it can run after part or all of the body. The body's value is then
///   dropped, unless it is an `Err`, which the function returns instead.
/// - It can use the arguments that the body does not consume. If the compiler reports a use of a moved
///   value, have the body borrow or clone that argument.
/// - If it uses any argument, the body borrows the owned arguments that the attribute's expressions use.
///   For the future to be `Send`, those that the body only reads must then be `Sync`.
/// - The function cannot return a borrow of a `&mut` argument that `on_error` uses.
///
/// ```
/// use std::time::Duration;
///
/// use lock_core::{Client, distributed_lock};
///
/// #[distributed_lock(
///     blocking,
///     key = "import:{day}",
///     client = locks,
///     wait = wait,
///     on_busy = format!("skipped day {day}"),
///     on_error = |error| format!("day {day} failed: {error}"),
/// )]
/// fn import(locks: &Client, day: u32, wait: Duration) -> String {
///     format!("imported day {day}")
/// }
///
/// let locks = Client::blocking_connect("memory://")?;
/// let _other = locks.lock("import:1").blocking_acquire()?;
/// assert_eq!(import(&locks, 1, Duration::ZERO), "skipped day 1");
/// assert_eq!(import(&locks, 2, Duration::ZERO), "imported day 2");
/// # Ok::<(), lock_core::Error>(())
/// ```
///
/// # Limits
///
/// - A function that returns a future is refused, since the future would run after the release. The
///   attribute cannot see work that is put off inside another value, such as an iterator or a future in a
///   `Result`.
/// - Arguments are dropped in their usual order, before the release. Three kinds may be dropped after it:
///   those bound to `_`, unused ones, and those that `on_error` or another expression in the attribute
///   mentions.
/// - In an `async_trait` method, the span of `#[tracing::instrument]` covers the wait whichever attribute
///   comes first.
/// - The body becomes an async block, so a few lints no longer see it: `unused_assignments` for an
///   argument's first value, and clippy's `needless_question_mark`, `needless_pass_by_ref_mut` and
///   `redundant_clone` of an argument.
/// - In a spawned task, Rust 1.95 compiles a chain of about 17 locked functions that call each other, or 10
///   with `#[instrument]` on each. Beyond that it reports E0275, or "queries overflow the depth limit".
///   Raise `#![recursion_limit]`, as the error suggests.
///
/// # Cancel safety
///
/// A locked function is as cancel safe as its body. During the wait, a dropped future gives up its place
/// in the queue. After that, it drops the body and then releases the lock in the background.
///
/// If the lock is lost, the body is dropped at its next `.await` and the function returns
/// `Error::Lost`, unless `on_lost = "finish"`. A `blocking` body runs to its end first.
#[proc_macro_attribute]
pub fn distributed_lock(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let arguments = proc_macro2::TokenStream::from(arguments);
    let item = proc_macro2::TokenStream::from(item);

    let locked = Function::parse(item.clone()).and_then(|function| {
        let arguments: Arguments = syn::parse2(arguments.clone())?;
        validate::check(&arguments, &function)?;
        expand::locked(&arguments, &function)
    });
    locked
        .unwrap_or_else(|error| expand::failed(&error, arguments, item))
        .into()
}
