//! Finds the user's body in a method that `#[async_trait]` has rewritten.
//!
//! That attribute is on the enclosing item, so it always expands first, and leaves:
//!
//! ```text
//! fn method<'async_trait>(&self, __arg1: Pair) -> Pin<Box<dyn Future<…>>> {
//!     Box::pin(async move {
//!         let __self = self;
//!         let Pair(a, b) = …;
//!         let __ret: Output = { the user's body };
//!         __ret
//!     })
//! }
//! ```
//!
//! With no return type, the last two statements are `let _: () = { the user's body };`, which
//! older versions of `async_trait` spell `let () = …`.
//! Another attribute, such as `#[tracing::instrument]`, may have nested this deeper since.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Local, Pat, Signature, Stmt, Type};

use super::{Parameter, bound_by};

pub fn has_rewritten(signature: &Signature) -> bool {
    let mut lifetimes = signature.generics.lifetimes();
    signature.asyncness.is_none() && lifetimes.any(|each| each.lifetime.ident == "async_trait")
}

/// Gives the declared output, if any, and the body, and updates `parameters` to those that the body sees.
pub fn read_body(
    signature: &Signature,
    block: &mut Block,
    parameters: &mut Vec<Parameter>,
) -> Option<(Option<Type>, Group)> {
    let mut found = None;
    visit_body(block, |before, output, body| {
        for statement in before {
            if let Stmt::Local(local) = statement {
                rebind(local, parameters);
            }
        }
        let body = syn::parse2(body.to_token_stream()).ok();
        found = body.map(|body| (output.cloned(), body));
    });
    // In a method that returns something, a `let _: ()` is the user's own.
    let returns_nothing = (signature.output.to_token_stream().to_string())
        .replace(char::is_whitespace, "")
        .contains("Future<Output=()>");
    found.filter(|(output, _)| output.is_some() || returns_nothing)
}

pub fn replace_body(block: &Block, statements: &TokenStream) -> TokenStream {
    let mut block = block.clone();
    visit_body(&mut block, |_, _, body| {
        *body = Expr::Verbatim(quote!({ #statements }));
    });
    block.into_token_stream()
}

/// Replaces the value `self`, but not the module in `self::item`.
pub fn rename_self(tokens: TokenStream, receiver: &Ident) -> TokenStream {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_colon = |at| matches!(tokens.get(at), Some(TokenTree::Punct(p)) if p.as_char() == ':');
    let rename = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Ident(name) if name == "self" && !is_colon(at + 1) => {
            let mut renamed = receiver.clone();
            renamed.set_span(receiver.span().located_at(name.span()));
            TokenTree::Ident(renamed)
        }
        TokenTree::Group(group) => {
            let mut renamed = Group::new(group.delimiter(), rename_self(group.stream(), receiver));
            renamed.set_span(group.span());
            TokenTree::Group(renamed)
        }
        other => other.clone(),
    };
    tokens.iter().enumerate().map(rename).collect()
}

fn rebind(local: &Local, parameters: &mut Vec<Parameter>) {
    for mut rebound in bound_by(&local.pat, &local.attrs) {
        if rebound.name == "__self" {
            rebound.name = "self".to_owned();
        }
        if let Some(earlier) = parameters.iter().position(|each| each.name == rebound.name) {
            rebound.passing = parameters.remove(earlier).passing;
        }
        parameters.push(rebound);
    }
    // These stand in for patterns, and have been moved into them.
    parameters.retain(|parameter| !parameter.name.starts_with("__arg"));
}

/// Calls `action` on the outermost `let __ret` or `let _: ()`, with the statements before it.
fn visit_body(block: &mut Block, action: impl FnOnce(&[Stmt], Option<&Type>, &mut Expr)) {
    struct Finder<F>(Option<F>);
    impl<F: FnOnce(&[Stmt], Option<&Type>, &mut Expr)> VisitMut for Finder<F> {
        fn visit_block_mut(&mut self, block: &mut Block) {
            for at in 0..block.stmts.len() {
                let (before, rest) = block.stmts.split_at_mut(at);
                let is_last = rest.len() == 1;
                if let Stmt::Local(local) = &mut rest[0]
                    && let Some(body) = &mut local.init
                {
                    let output = match &local.pat {
                        Pat::Type(typed) => match (&*typed.pat, &*typed.ty) {
                            (Pat::Ident(name), output) if name.ident == "__ret" => Some(output),
                            (Pat::Wild(_), Type::Tuple(unit)) if unit.elems.is_empty() => None,
                            _ => continue,
                        },
                        Pat::Tuple(unit) if unit.elems.is_empty() => None,
                        _ => continue,
                    };
                    if output.is_none() && !is_last {
                        continue;
                    }
                    if let Some(action) = self.0.take() {
                        return action(before, output, &mut body.expr);
                    }
                }
            }
            visit_mut::visit_block_mut(self, block);
        }
    }
    Finder(Some(action)).visit_block_mut(block);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::function::Function;

    #[test]
    fn either_spelling_of_a_body_that_returns_nothing_is_found() {
        for pattern in [quote!(_: ()), quote!(())] {
            let method = quote! {
                fn tick<'async_trait>(&self) -> Pin<Box<dyn Future<Output = ()> + 'async_trait>> {
                    Box::pin(async move {
                        let __self = self;
                        let #pattern = { work() };
                    })
                }
            };
            let body = Function::parse(method).unwrap().body;
            assert_eq!(body.stream().to_string(), quote!(work()).to_string());
        }
    }
}
