//! Reads the annotated function: its parameters, its result type and the body to lock.

mod async_trait;
mod form;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Error, FnArg, Ident, Pat, PatIdent, Result, ReturnType, Signature, Type, Visibility,
    parse_quote_spanned,
};

pub use self::form::Form;

pub struct Function {
    pub name: Ident,
    pub fn_token: Span,
    pub form: Form,
    /// The variables that the parameters bind, in order, `self` included.
    pub parameters: Vec<Parameter>,
    /// As declared, or `()` at the function's name.
    pub output: Type,
    /// The user's tokens, unparsed: printing them again would lose the grouping of
    /// `macro_rules` fragments, and with it operator precedence.
    pub body: Group,
    /// Everything before the outermost braces, as written.
    head: TokenStream,
    braces: Span,
    surroundings: Surroundings,
}

pub struct Parameter {
    /// What the user calls it.
    pub name: String,
    /// What reaches it from the body, with the hygiene of its declaration.
    pub variable: Ident,
    pub cfgs: Vec<Attribute>,
    pub passing: Passing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    Owned,
    /// Declared with a `&` type, so there is nothing to drop.
    Borrowed,
    /// Borrowed, and the variable is the `&mut` itself, not a part of a pattern.
    MutReference,
}

/// What stands inside the outermost braces besides the body.
enum Surroundings {
    InnerAttributes(Vec<Attribute>),
    AsyncTrait(syn::Block),
}

impl Function {
    pub fn parse(item: TokenStream) -> Result<Self> {
        let (head, block) = split_off_block(item);
        let signature = parse_signature.parse2(head.clone())?;
        let Some(block) = block else {
            let message = "this function has no body to lock; \
                           put the attribute on its implementations";
            return Err(Error::new(signature.ident.span(), message));
        };
        let braces = block.span();
        let mut parameters = parameters(&signature);

        let name = signature.ident.span();
        let (form, output, body, surroundings) = if async_trait::has_rewritten(&signature) {
            let mut block = syn::parse2(block.into_token_stream())?;
            let message = "cannot find the body in what `#[async_trait]` has made of this method; \
                           move the body to a locked function, and call that";
            let (output, body) = async_trait::read_body(&signature, &mut block, &mut parameters)
                .ok_or_else(|| Error::new(name, message))?;
            (Form::Async, output, body, Surroundings::AsyncTrait(block))
        } else {
            let (attributes, body) = split_off_inner_attributes(block)?;
            let output = match &signature.output {
                ReturnType::Type(_, output) => Some((**output).clone()),
                ReturnType::Default => None,
            };
            let surroundings = Surroundings::InnerAttributes(attributes);
            (Form::of(&signature), output, body, surroundings)
        };
        let output = output.unwrap_or_else(|| parse_quote_spanned!(name=> ()));
        Ok(Self {
            fn_token: signature.fn_token.span,
            form,
            name: signature.ident,
            parameters,
            output,
            body,
            head,
            braces,
            surroundings,
        })
    }

    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|known| known.name == name)
    }

    pub fn bare_output(&self) -> &Type {
        form::bare(&self.output)
    }

    /// An expression from the attribute, made fit to stand where the body stood.
    pub fn in_body_scope(&self, expression: &impl ToTokens) -> TokenStream {
        let tokens = expression.to_token_stream();
        match (&self.surroundings, self.parameter("self")) {
            (Surroundings::AsyncTrait(_), Some(receiver)) => {
                async_trait::rename_self(tokens, &receiver.variable)
            }
            _ => tokens,
        }
    }

    /// The whole item, with `statements` in place of the body.
    pub fn with_body(&self, statements: &TokenStream) -> TokenStream {
        let head = &self.head;
        let block = match &self.surroundings {
            Surroundings::InnerAttributes(attributes) => {
                braced(quote!(#(#attributes)* #statements), self.braces).into_token_stream()
            }
            Surroundings::AsyncTrait(block) => async_trait::replace_body(block, statements),
        };
        quote!(#head #block)
    }
}

fn split_off_block(item: TokenStream) -> (TokenStream, Option<Group>) {
    let mut head: Vec<TokenTree> = item.into_iter().collect();
    match head.pop() {
        Some(TokenTree::Group(last)) if last.delimiter() == Delimiter::Brace => {
            (head.into_iter().collect(), Some(last))
        }
        // A `$body:block` or `$function:item` from `macro_rules`.
        Some(TokenTree::Group(last)) if last.delimiter() == Delimiter::None => {
            split_off_block(head.into_iter().chain(last.stream()).collect())
        }
        _ => (head.into_iter().collect(), None),
    }
}

fn parse_signature(input: ParseStream) -> Result<Signature> {
    Attribute::parse_outer(input)?;
    input.parse::<Visibility>()?;
    input.parse().map_err(|error| {
        let message = "`#[distributed_lock]` goes on a function";
        Error::new(error.span(), message)
    })
}

fn split_off_inner_attributes(block: Group) -> Result<(Vec<Attribute>, Group)> {
    let split = |input: ParseStream| Ok((Attribute::parse_inner(input)?, input.parse()?));
    let (attributes, statements) = split.parse2(block.stream())?;
    if attributes.is_empty() {
        return Ok((attributes, block));
    }
    Ok((attributes, braced(statements, block.span())))
}

fn braced(statements: TokenStream, span: Span) -> Group {
    let mut group = Group::new(Delimiter::Brace, statements);
    group.set_span(span);
    group
}

fn parameters(signature: &Signature) -> Vec<Parameter> {
    let of_input = |input: &FnArg| {
        let (mut bound, declared, is_whole) = match input {
            FnArg::Receiver(receiver) => {
                let variable = receiver.self_token.into();
                (vec![Parameter::new(variable, &[])], &receiver.ty, true)
            }
            FnArg::Typed(typed) => {
                let is_whole = matches!(&*typed.pat, Pat::Ident(name) if name.by_ref.is_none());
                (bound_by(&typed.pat, &typed.attrs), &typed.ty, is_whole)
            }
        };
        let passing = match &**declared {
            Type::Reference(to) if to.mutability.is_some() && is_whole && bound.len() == 1 => {
                Passing::MutReference
            }
            Type::Reference(_) => Passing::Borrowed,
            _ => Passing::Owned,
        };
        for parameter in &mut bound {
            parameter.passing = passing;
        }
        bound
    };
    signature.inputs.iter().flat_map(of_input).collect()
}

fn bound_by(pattern: &Pat, attributes: &[Attribute]) -> Vec<Parameter> {
    struct Bindings(Vec<Ident>);
    impl VisitMut for Bindings {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0.push(binding.ident.clone());
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    let mut bindings = Bindings(Vec::new());
    bindings.visit_pat_mut(&mut pattern.clone());
    let parameter = |variable| Parameter::new(variable, attributes);
    bindings.0.into_iter().map(parameter).collect()
}

impl Parameter {
    fn new(variable: Ident, attributes: &[Attribute]) -> Self {
        let is_cfg = |attribute: &&Attribute| attribute.path().is_ident("cfg");
        Self {
            name: variable.unraw().to_string(),
            variable,
            cfgs: attributes.iter().filter(is_cfg).cloned().collect(),
            passing: Passing::Owned,
        }
    }
}
