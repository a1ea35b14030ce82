//! Tells from a signature when the function's body runs.

use syn::{GenericArgument, PathArguments, ReturnType, Signature, Type, TypeParamBound};

#[derive(Clone, Copy)]
pub enum Form {
    /// Declared `async`, perhaps under `#[async_trait]`.
    Async,
    Plain,
    ReturnsFuture,
    /// It was `async` until another attribute rewrote it.
    BoxedByAttribute,
}

impl Form {
    pub(super) fn of(signature: &Signature) -> Self {
        match &signature.output {
            _ if signature.asyncness.is_some() => Self::Async,
            ReturnType::Type(_, output) if is_future(output) => match bare(output) {
                // Only generated code writes `::core::pin::Pin`.
                Type::Path(named) if named.path.leading_colon.is_some() => Self::BoxedByAttribute,
                _ => Self::ReturnsFuture,
            },
            _ => Self::Plain,
        }
    }
}

/// Strips parentheses, and the invisible group round a `macro_rules` fragment.
pub(super) fn bare(declared: &Type) -> &Type {
    match declared {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => declared,
    }
}

/// Knows the usual spellings. The compiler finds a future under any other name.
fn is_future(declared: &Type) -> bool {
    match bare(declared) {
        Type::ImplTrait(opaque) => opaque.bounds.iter().any(is_future_bound),
        Type::TraitObject(object) => object.bounds.iter().any(is_future_bound),
        Type::Path(named) => named.path.segments.last().is_some_and(|last| {
            match (last.ident.to_string().as_str(), &last.arguments) {
                ("BoxFuture" | "LocalBoxFuture", _) => true,
                ("Pin" | "Box", PathArguments::AngleBracketed(inside)) => {
                    matches!(inside.args.first(), Some(GenericArgument::Type(inner)) if is_future(inner))
                }
                _ => false,
            }
        }),
        _ => false,
    }
}

fn is_future_bound(bound: &TypeParamBound) -> bool {
    let TypeParamBound::Trait(bound) = bound else {
        return false;
    };
    let last = bound.path.segments.last();
    last.is_some_and(|last| {
        ["Future", "IntoFuture", "TryFuture"]
            .iter()
            .any(|name| last.ident == name)
    })
}
