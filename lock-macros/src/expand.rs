//! Writes the code that takes the lock. For an async function it is, in outline:
//!
//! ```text
//! let entry = enter(client.lock(name).wait(…)).await;
//! if entry is Busy { ON_BUSY } else {
//!     let result = entry.run(async move { BODY }).await, then entry.leave().await;
//!     result.unwrap_or_else(ON_ERROR)
//! }
//! ```
//!
//! Our own tokens have mixed-site spans: the user's code cannot see our variables, and lints know
//! the code is generated. The user's tokens keep their spans, so their own warnings still show.

mod body;
mod fallback;
mod lock;
mod names;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, Path, Result, Type, parse_quote};

pub use self::fallback::failed;
use crate::arguments::{Arguments, Options};
use crate::function::Function;

pub fn locked(arguments: &Arguments, function: &Function) -> Result<TokenStream> {
    let options = &arguments.options;
    // A result type that cannot carry a lock error is reported on that type.
    let span = generated_at(function.output.span());
    let core = crate_path(options.crate_path.as_ref(), span);
    let describe = lock::describe(arguments, function, &core)?;
    let (enter, and_wait) = match options.blocking {
        Some(_) => (quote_spanned!(span=> blocking_enter), None),
        None => (
            quote_spanned!(span=> enter),
            Some(quote_spanned!(span=> .await)),
        ),
    };
    let bind =
        (options.bind.iter()).map(|held| quote_spanned!(span=> let #held = __entered.held();));
    let body = body::deferred(arguments, function);
    let is_err = is_err(options, function, &core, span);
    let output = nameable(&function.output);
    let on_error = match &options.on_error {
        Some(on_error) => {
            let on_error = evaluated(on_error, function);
            quote_spanned!(span=> #core::__private::recover::<#output>(__error, #on_error))
        }
        None => {
            quote_spanned!(span=> <#output as #core::__private::CarriesLockError>::carrying(__error))
        }
    };

    let mut call = quote_spanned! {span=>
        let __result = match __entry {
            ::core::result::Result::Ok(mut __entered) => {
                #(#bind)*
                match __entered.run(#body) #and_wait {
                    ::core::result::Result::Ok(__output) => {
                        #core::__private::settle(__output, __entered.leave() #and_wait, #is_err)
                    }
                    ::core::result::Result::Err(__error) => ::core::result::Result::Err(__error),
                }
            }
            ::core::result::Result::Err(__error) => ::core::result::Result::Err(__error),
        };
        match __result {
            ::core::result::Result::Ok(__output) => __output,
            ::core::result::Result::Err(__error) => #on_error,
        }
    };
    if let Some(on_busy) = &options.on_busy {
        let on_busy = evaluated(on_busy, function);
        call = quote_spanned! {span=>
            match __entry {
                ::core::result::Result::Err(#core::Error::Busy { .. }) => #on_busy,
                _ => { #call }
            }
        };
    }
    Ok(function.with_body(&quote_spanned! {span=>
        #describe
        let __entry = #core::__private::#enter(__lock) #and_wait;
        #call
    }))
}

/// A closure that tells whether the body failed. It also carries the check that a `blocking`
/// function returns no future behind some name.
fn is_err(options: &Options, function: &Function, core: &TokenStream, span: Span) -> TokenStream {
    // These are inferred, and asking about them could make the compiler guess.
    if let Type::ImplTrait(_) | Type::Never(_) = function.bare_output() {
        return quote_spanned!(span=> |_| false);
    }
    let output = quote_spanned!(span=> #core::__private::Output(__output));
    // Without `on_error`, a future is refused already for being no `Result`.
    let check = (options.blocking.is_some() && options.on_error.is_some())
        .then(|| quote_spanned!(span=> #output.refuse_future();));
    quote_spanned!(span=> |__output| { #check #output.is_err() })
}

fn generated_at(location: Span) -> Span {
    Span::mixed_site().located_at(location)
}

fn crate_path(given: Option<&Path>, span: Span) -> TokenStream {
    given.map_or_else(|| quote_spanned!(span=> ::lock_core), Path::to_token_stream)
}

fn borrowed(expression: &impl ToTokens, function: &Function) -> TokenStream {
    let span = generated_at(expression.span());
    let expression = evaluated(expression, function);
    quote_spanned!(span=> &(#expression))
}

fn evaluated(expression: &impl ToTokens, function: &Function) -> TokenStream {
    parenthesize_fragments(function.in_body_scope(expression))
}

/// The compiler ignores the invisible group round a `macro_rules` fragment that has been through
/// here, so that `$sum * 2` would double only the last term.
fn parenthesize_fragments(tokens: TokenStream) -> TokenStream {
    let parenthesize = |token| {
        let TokenTree::Group(group) = token else {
            return token;
        };
        let (mut delimiter, mut span) = (group.delimiter(), group.span());
        if delimiter == Delimiter::None
            && let Ok(
                Expr::Binary(_)
                | Expr::Cast(_)
                | Expr::Closure(_)
                | Expr::Range(_)
                | Expr::Reference(_)
                | Expr::Unary(_),
            ) = syn::parse2(group.stream())
        {
            (delimiter, span) = (Delimiter::Parenthesis, generated_at(span));
        }
        let mut group = Group::new(delimiter, parenthesize_fragments(group.stream()));
        group.set_span(span);
        TokenTree::Group(group)
    };
    tokens.into_iter().map(parenthesize).collect()
}

/// The type with `_` for each `impl Trait` and for `!`, which cannot be written inside a body.
fn nameable(output: &Type) -> Type {
    struct InferOpaque;
    impl VisitMut for InferOpaque {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::ImplTrait(_) => *part = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, part),
            }
        }
    }

    if let Type::Never(_) = output {
        return parse_quote!(_);
    }
    let mut output = output.clone();
    InferOpaque.visit_type_mut(&mut output);
    output
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::*;

    fn expansion(arguments: TokenStream) -> Result<String> {
        let item = quote! { async fn buy(id: u32) -> Result<(), Error> { Ok(()) } };
        Ok(locked(&syn::parse2(arguments)?, &Function::parse(item)?)?.to_string())
    }

    #[test]
    fn the_label_never_holds_an_arguments_value() {
        for (arguments, label) in [
            (quote!(key = "stock:{id}"), "stock:{id}"),
            (quote!(keys = ["a:{id}", "b"]), "a:{id},b"),
            (quote!(key = id), "buy"),
            (quote!(keys = ["a", id]), "buy"),
            (quote!(keys = 0..id), "buy"),
            (quote!(key = "stock:{id}", label = "stock"), "stock"),
        ] {
            let call = quote!(.label(#label)).to_string();
            assert!(expansion(arguments).unwrap().contains(&call), "{call}");
        }
    }

    #[test]
    fn a_list_takes_at_most_a_thousand_keys() {
        let list = |count: u32| {
            let names = 0..count;
            expansion(quote!(keys = [#(#names),*]))
        };
        assert!(list(1000).is_ok());
        assert!(list(1001).unwrap_err().to_string().contains("at most 1000"));
    }
}
