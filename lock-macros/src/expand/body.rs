//! Wraps the user's body, so that it runs later and `return` and `?` leave only the body.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::{generated_at, nameable};
use crate::arguments::Arguments;
use crate::captures::{self, Captures};
use crate::function::{Function, Parameter};

/// An async block, or a closure for a `blocking` function.
pub fn deferred(arguments: &Arguments, function: &Function) -> TokenStream {
    let span = generated_at(function.output.span());
    let Captures {
        moves,
        named,
        reborrowed,
    } = captures::of(arguments, function);
    // Under `move`, any mention of the whole variable takes it. Otherwise only a move does.
    let taking = if moves {
        quote_spanned!(Span::mixed_site()=> _ = &)
    } else {
        quote_spanned!(Span::mixed_site()=> __moved =)
    };
    let reborrowing = quote_spanned!(Span::mixed_site()=> _ = &mut *);
    let captures = named.iter().map(|named| capture(named, &taking));
    let reborrows = reborrowed.iter().map(|lent| capture(lent, &reborrowing));
    let output = nameable(&function.output);
    let body = &function.body;

    // The branch never runs. Its `return` tells `?` and coercions in the body what type they aim for.
    // As a match arm, a one-line body is safe from `unused_braces`.
    let statements = quote_spanned! {span=>
        if let ::core::option::Option::Some(__output) = ::core::option::Option::None::<#output> {
            #(#captures)*
            #(#reborrows)*
            return __output;
        }
        match () { () => #body }
    };
    // Some lints skip a generated block whole, so this one passes for the user's.
    let keyword = moves.then(|| quote_spanned!(body.span()=> move));
    match arguments.options.blocking {
        Some(_) => quote_spanned!(body.span()=> #keyword || { #statements }),
        None => quote_spanned!(body.span()=> async #keyword { #statements }),
    }
}

/// A `let` that uses the parameter. `how` stands between the keyword and the variable.
fn capture(parameter: &Parameter, how: &TokenStream) -> TokenStream {
    let Parameter {
        name,
        variable,
        cfgs,
        ..
    } = parameter;
    let allow = (name.starts_with('_')).then(|| quote!(#[allow(clippy::used_underscore_binding)]));
    quote_spanned!(Span::mixed_site()=> #(#cfgs)* #allow let #how #variable;)
}
