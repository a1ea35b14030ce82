//! Writes the code that takes the lock.
//!
//! Our own tokens have mixed-site spans: the user's code cannot see our variables, and lints know
//! the code is generated. The user's tokens keep their spans, so their own warnings still show.

use std::time::Duration;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Ident, Index, Member, Result, Type, parse_quote};

use crate::arguments::{Arguments, OnLost, Options, Wait};
use crate::captures;
use crate::function::{Function, Parameter};
use crate::key::{Key, Keys, Template};
use crate::template::{self, Placeholder};

pub fn locked(arguments: &Arguments, function: &Function) -> Result<TokenStream> {
    // A result type that cannot carry a lock error is reported on that type.
    let span = generated_at(function.output.span());
    let names = names(&arguments.keys, function)?;
    let describe = match arguments.keys {
        Keys::One(_) => quote!(lock),
        Keys::List(_) | Keys::Iterator(_) => quote!(lock_all),
    };
    let client = match &arguments.options.client {
        Some(client) => borrowed(client, function),
        None => quote_spanned!(span=> &::lock_core::__private::default_client()?),
    };
    // As a call's argument, `&(a?)` or `&(if …)` would have to be a `Client` before any coercion.
    let borrowed_client = Ident::new("__client", generated_at(client.span()));
    let label = label(arguments, function);
    let options = option_calls(&arguments.options);
    let held = match &arguments.options.bind {
        Some(name) => name.to_token_stream(),
        None => quote_spanned!(span=> _),
    };
    let captures = captures::in_drop_order(arguments, function);
    let captures = captures.into_iter().map(capture);
    let output = nameable(&function.output);
    let body = &function.body;

    // The `return` never runs: it tells `?` and coercions in the body what type they aim for.
    // As a match arm, a one-line body is safe from `unused_braces`.
    let statements = quote_spanned! {span=>
        #(#captures)*
        if let ::core::option::Option::Some(__output) = ::core::option::Option::None::<#output> {
            return __output;
        }
        match () { () => #body }
    };
    // Some lints skip a generated async block whole, so this one passes for the user's.
    let future = quote_spanned!(body.span()=> async move { #statements });
    Ok(function.with_body(&quote_spanned! {span=>
        let __names = #names;
        let __lock = match #client {
            #borrowed_client => ::lock_core::Client::#describe(#borrowed_client, __names)
        }.label(#label) #options;
        __lock.try_run(move |#held| #future).await
    }))
}

/// The error, and the item too, so that its callers don't add errors of their own.
pub fn failed(error: &Error, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let error = error.to_compile_error();
    let (Some(held), Ok(function)) = (bound_name(arguments), Function::parse(item.clone())) else {
        return quote!(#error #item);
    };
    if function.parameter(&held.unraw().to_string()).is_some() {
        return quote!(#error #item);
    }
    let body = &function.body;
    let item = function.with_body(&quote_spanned! {Span::mixed_site()=>
        let #held = (|| -> ::lock_core::Held { ::core::unreachable!() })();
        match () { () => #body }
    });
    quote!(#error #item)
}

/// Picks `bind = name` out of arguments that did not parse.
fn bound_name(arguments: TokenStream) -> Option<Ident> {
    let tokens: Vec<TokenTree> = arguments.into_iter().collect();
    tokens.windows(3).find_map(|window| match window {
        [TokenTree::Ident(bind), TokenTree::Punct(equals), name]
            if bind == "bind" && equals.as_char() == '=' =>
        {
            syn::parse2(name.to_token_stream()).ok()
        }
        _ => None,
    })
}

fn generated_at(location: Span) -> Span {
    Span::mixed_site().located_at(location)
}

fn borrowed(expression: &impl ToTokens, function: &Function) -> TokenStream {
    let span = generated_at(expression.span());
    let expression = function.in_body_scope(expression);
    quote_spanned!(span=> &(#expression))
}

/// Evaluates to owned text, so that nothing stays borrowed when the body takes the arguments.
fn names(keys: &Keys, function: &Function) -> Result<TokenStream> {
    match keys {
        Keys::One(key) => name(key, function),
        Keys::List(keys) => {
            let names = keys.iter().map(|key| name(key, function));
            let names = names.collect::<Result<Vec<_>>>()?;
            Ok(quote!([#(#names),*]))
        }
        Keys::Iterator(iterator) => {
            let span = generated_at(iterator.span());
            let iterator = function.in_body_scope(iterator);
            Ok(quote_spanned! {span=>
                ::core::iter::Iterator::collect::<::std::vec::Vec<_>>(::core::iter::Iterator::map(
                    ::core::iter::IntoIterator::into_iter(#iterator),
                    |__name| ::std::string::ToString::to_string(&__name),
                ))
            })
        }
    }
}

fn name(key: &Key, function: &Function) -> Result<TokenStream> {
    match key {
        Key::Expression(expression) => {
            let value = borrowed(expression, function);
            Ok(quote!(::std::string::ToString::to_string(#value)))
        }
        Key::Template(key) => {
            let format = template::format_string(&key.pieces);
            let values = template::placeholders(&key.pieces)
                .map(|placeholder| value(placeholder, key, function))
                .collect::<Result<Vec<_>>>()?;
            Ok(quote!(::std::format!(#format #(, #values)*)))
        }
    }
}

fn value(placeholder: &Placeholder, key: &Template, function: &Function) -> Result<TokenStream> {
    let Some(parameter) = function.parameter(&placeholder.argument) else {
        return Err(Error::new(key.span, not_an_argument(placeholder, function)));
    };
    let mut variable = parameter.variable.clone();
    variable.set_span(variable.span().located_at(key.span));
    let span = generated_at(key.span);
    let fields = placeholder.fields.iter().map(|field| match field.parse() {
        Ok(index) => Member::Unnamed(Index { index, span }),
        Err(_) => Member::Named(Ident::new_raw(field, span)),
    });
    Ok(quote_spanned!(span=> #variable #(.#fields)*))
}

fn not_an_argument(placeholder: &Placeholder, function: &Function) -> String {
    let quoted = |parameter: &Parameter| format!("`{}`", parameter.name);
    let known: Vec<String> = function.parameters.iter().map(quoted).collect();
    let advice = if known.is_empty() {
        "it has none".to_owned()
    } else {
        format!("it has {}", known.join(", "))
    };
    format!(
        "`{}` is not an argument of `{}`: {advice}; \
         for any other value, use an expression such as `format!(…)`",
        placeholder.argument, function.name
    )
}

/// Never a computed key, which would make a metric series for every name.
fn label(arguments: &Arguments, function: &Function) -> String {
    if let Some(label) = &arguments.options.label {
        return label.clone();
    }
    let templates = arguments.keys.listed().iter().map(|key| match key {
        Key::Template(template) => Some(template.source.as_str()),
        Key::Expression(_) => None,
    });
    match templates.collect::<Option<Vec<_>>>() {
        Some(templates) if !templates.is_empty() => templates.join(","),
        _ => function.name.unraw().to_string(),
    }
}

fn option_calls(options: &Options) -> TokenStream {
    let timed = |method: TokenStream, duration: Duration| {
        let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
        quote!(.#method(::core::time::Duration::new(#seconds, #nanoseconds)))
    };
    let calls = [
        options.wait.map(|wait| match wait {
            Wait::For(duration) => timed(quote!(wait), duration),
            Wait::Forever => quote!(.wait_forever()),
        }),
        (options.lease).map(|lease| timed(quote!(lease), lease.value)),
        (options.max_hold).map(|hold| timed(quote!(max_hold), hold.value)),
        (options.min_hold).map(|hold| timed(quote!(min_hold), hold.value)),
        options.renew.map(|renew| quote!(.renew(#renew))),
        options.on_lost.map(|on_lost| match on_lost {
            OnLost::Cancel => quote!(.on_lost(::lock_core::OnLost::Cancel)),
            OnLost::Finish => quote!(.on_lost(::lock_core::OnLost::Finish)),
        }),
        options.shared.then(|| quote!(.shared())),
        options.permits.map(|permits| {
            let count = permits.value;
            quote!(.permits(#count))
        }),
        options.fair.then(|| quote!(.fair())),
    ];
    calls.into_iter().flatten().collect()
}

fn capture(parameter: &Parameter) -> TokenStream {
    let Parameter {
        name,
        variable,
        cfgs,
        ..
    } = parameter;
    let allow = (name.starts_with('_')).then(|| quote!(#[allow(clippy::used_underscore_binding)]));
    quote_spanned!(Span::mixed_site()=> #(#cfgs)* #allow let _ = &#variable;)
}

/// The type with `_` for each `impl Trait`, which cannot be written inside a body.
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

    let mut output = output.clone();
    InferOpaque.visit_type_mut(&mut output);
    output
}

#[cfg(test)]
mod tests {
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
