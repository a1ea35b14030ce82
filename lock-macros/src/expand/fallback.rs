//! Writes what stands in for a function whose attribute is wrong.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::Parse;
use syn::{Error, Ident, Path};

use super::crate_path;
use crate::function::Function;

/// The error, and the item too, so that its callers don't add errors of their own.
pub fn failed(error: &Error, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let error = error.to_compile_error();
    let arguments: Vec<TokenTree> = arguments.into_iter().collect();
    let held = value_of::<Ident>("bind", &arguments);
    let (Some(held), Ok(function)) = (held, Function::parse(item.clone())) else {
        return quote!(#error #item);
    };
    if function.parameter(&held.unraw().to_string()).is_some() {
        return quote!(#error #item);
    }
    let span = Span::mixed_site();
    let core = crate_path(value_of::<Path>("crate", &arguments).as_ref(), span);
    let body = &function.body;
    let item = function.with_body(&quote_spanned! {span=>
        let #held = (|| -> #core::Held { ::core::unreachable!() })();
        match () { () => #body }
    });
    quote!(#error #item)
}

/// Picks `name = value` out of arguments that did not parse.
fn value_of<T: Parse>(name: &str, arguments: &[TokenTree]) -> Option<T> {
    let is = |token: &TokenTree, sign| matches!(token, TokenTree::Punct(p) if p.as_char() == sign);
    let mut arguments = arguments.split(|token| is(token, ','));
    arguments.find_map(|argument| match argument {
        [TokenTree::Ident(given), equals, value @ ..] if given == name && is(equals, '=') => {
            syn::parse2(value.iter().cloned().collect()).ok()
        }
        _ => None,
    })
}
