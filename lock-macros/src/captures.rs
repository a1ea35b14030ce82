//! Keeps the arguments' drop order.
//!
//! Left alone, the locked body would take only the variables and fields that it uses, and drop
//! them in order of first use. Naming each argument first, from last to first, moves them in whole
//! and drops them as the function would have, before the lock is released.

use std::collections::HashSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::Expr;
use syn::ext::IdentExt;

use crate::arguments::Arguments;
use crate::function::{Function, Parameter};
use crate::key::{self, Key, Keys};
use crate::template;

/// The parameters to name, in the order to name them.
///
/// Left out are references, those that the attribute's expressions may have consumed, and those
/// that nothing mentions, whose "unused variable" warning the user should still get.
pub fn in_drop_order<'a>(arguments: &Arguments, function: &'a Function) -> Vec<&'a Parameter> {
    let mut used = Names::default();
    let mut consumed = Names::default();
    used.add(function.body.stream());

    let mut expressions: Vec<&Expr> = arguments.options.client.iter().collect();
    for key in arguments.keys.listed() {
        match key {
            Key::Expression(expression) => expressions.push(expression),
            Key::Template(key) => {
                let placeholders = template::placeholders(&key.pieces);
                used.0
                    .extend(placeholders.map(|each| each.argument.clone()));
            }
        }
    }
    for expression in expressions {
        let names = if is_place(expression) {
            &mut used
        } else {
            &mut consumed
        };
        names.add(expression.to_token_stream());
    }
    if let Keys::Iterator(iterator) = &arguments.keys {
        consumed.add(iterator.clone());
    }

    let may_name = |parameter: &&Parameter| {
        let name = &parameter.name;
        let never_warns = name == "self" || name.starts_with('_');
        !parameter.is_borrowed
            && (never_warns || used.0.contains(name))
            && !consumed.0.contains(name)
    };
    function.parameters.iter().rev().filter(may_name).collect()
}

/// A variable or a field of one, which the expansion only borrows.
fn is_place(expression: &Expr) -> bool {
    match key::bare(expression) {
        Expr::Field(field) => is_place(&field.base),
        other => matches!(other, Expr::Path(_)),
    }
}

/// Every word that may be a variable.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn add(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.add(group.stream()),
                TokenTree::Ident(name) => {
                    self.0.insert(name.unraw().to_string());
                }
                TokenTree::Literal(literal) => self.add_format_captures(&literal.to_string()),
                TokenTree::Punct(_) => {}
            }
        }
    }

    fn add_format_captures(&mut self, literal: &str) {
        let names = (literal.split('{').skip(1)).filter_map(|rest| rest.split(['}', ':']).next());
        self.0.extend(names.map(str::to_owned));
    }
}
