//! Refuses a key that seems to read an argument but is plain text, and so one lock for all calls.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{Error, Expr, LitStr, Result};

use crate::function::Function;
use crate::key::{Key, Keys, Template};
use crate::template::{self, Piece};

/// What opens and closes a variable in Spring, shells, Flask and Python. `#{id}` and `${id}` are
/// not among them: they hold a real placeholder, and lock4j's names do have a `#` there.
const DELIMITERS: [(&str, &str); 4] = [("#", ""), ("$", ""), ("<", ">"), ("%(", ")")];
/// `{{id}}`, as Mustache has it. Beside a real placeholder it is a hash tag.
const DOUBLED_BRACES: (&str, &str) = ("{", "}");
const PRINTF_VERBS: [&str; 3] = ["s", "d", "v"];

pub fn check(keys: &Keys, function: &Function) -> Result<()> {
    let parameters: Vec<&str> = (function.parameters.iter())
        .map(|parameter| parameter.name.as_str())
        .collect();
    if let Keys::Iterator(iterator) = keys {
        return check_expression(syn::parse2(iterator.clone())?, &parameters);
    }
    keys.listed().iter().try_for_each(|key| match key {
        Key::Template(template) => check_template(template, &parameters),
        Key::Expression(expression) => check_expression((**expression).clone(), &parameters),
    })
}

fn check_template(key: &Template, parameters: &[&str]) -> Result<()> {
    let Some((written, meant)) = find(&key.pieces, parameters) else {
        return Ok(());
    };
    let message = format!(
        "`{written}` is plain text here, the same for every call; write `{{{meant}}}`, \
         or put the name in a constant if that text is meant"
    );
    Err(Error::new(key.span, message))
}

/// The first text that stands for a parameter which no placeholder reads, and what it should read.
fn find(pieces: &[Piece], parameters: &[&str]) -> Option<(String, String)> {
    let read: Vec<&str> = template::placeholders(pieces)
        .map(|placeholder| placeholder.argument.as_str())
        .collect();
    let in_text = |text: &str| {
        let braces = read.is_empty().then_some(DOUBLED_BRACES);
        let delimited = |(open, close)| {
            paths_between(text, open, close).find_map(|path| {
                let bare = path.strip_prefix("root.").unwrap_or(path);
                let (name, fields) = bare.split_at(bare.find('.').unwrap_or(bare.len()));
                let parameter = parameter_called(name, parameters)?;
                let written = format!("{open}{path}{close}").replace('{', "{{");
                let meant = format!("{parameter}{fields}");
                (!read.contains(&parameter)).then(|| (written.replace('}', "}}"), meant))
            })
        };
        let printf = || {
            let verb = paths_between(text, "%", "").find(|verb| PRINTF_VERBS.contains(verb))?;
            let parameter = at_position(0, parameters).filter(|_| read.is_empty())?;
            Some((format!("%{verb}"), parameter.to_owned()))
        };
        let mut delimiters = DELIMITERS.into_iter().chain(braces);
        delimiters.find_map(delimited).or_else(printf)
    };
    pieces.iter().find_map(|piece| match piece {
        Piece::Text(text) => in_text(text),
        Piece::Placeholder(_) => None,
    })
}

/// Each `name` or `name.field` that stands between the two.
fn paths_between<'a>(text: &'a str, open: &str, close: &str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| {
        let rest = if close.is_empty() { rest } else { rest.trim() };
        let after = rest.trim_start_matches(|c| c == '.' || unicode_ident::is_xid_continue(c));
        let path = rest[..rest.len() - after.len()].trim_matches('.');
        (!path.is_empty() && after.trim_start().starts_with(close)).then_some(path)
    })
}

/// Knows Java's `userId` for `user_id`, and Spring's positions: `p0`, `a0` and `args`.
fn parameter_called<'a>(name: &str, parameters: &[&'a str]) -> Option<&'a str> {
    let folded = |name: &str| name.replace('_', "").to_lowercase();
    let named = parameters.iter().find(|each| folded(each) == folded(name));
    named.copied().or_else(|| match name {
        "args" => at_position(0, parameters),
        _ => at_position(name.strip_prefix(['p', 'a'])?.parse().ok()?, parameters),
    })
}

fn at_position<'a>(position: usize, parameters: &[&'a str]) -> Option<&'a str> {
    let mut arguments = parameters.iter().filter(|name| **name != "self");
    arguments.nth(position).copied()
}

/// A literal inside an expression is no template, unless the expression itself fills it in.
fn check_expression(mut expression: Expr, parameters: &[&str]) -> Result<()> {
    /// It doesn't enter macros, so `format!` is left alone.
    struct Literals(Vec<LitStr>);
    impl VisitMut for Literals {
        fn visit_lit_str_mut(&mut self, literal: &mut LitStr) {
            self.0.push(literal.clone());
        }
    }

    let mut literals = Literals(Vec::new());
    literals.visit_expr_mut(&mut expression);
    for literal in literals.0 {
        let pieces = template::parse(&literal.value()).unwrap_or_default();
        let unread = template::placeholders(&pieces)
            .map(|placeholder| placeholder.argument.as_str())
            .find(|name| {
                parameters.contains(name) && !mentions(expression.to_token_stream(), name)
            });
        if let Some(name) = unread {
            let message = format!(
                "inside an expression `{{{name}}}` is plain text, the same for every call; \
                 give the string alone, or use `format!`"
            );
            return Err(Error::new(literal.span(), message));
        }
    }
    Ok(())
}

fn mentions(tokens: TokenStream, variable: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), variable),
        TokenTree::Ident(name) => name.unraw() == variable,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    use super::*;

    const PARAMETERS: [&str; 3] = ["self", "id", "shop_name"];

    fn suggestion(key: &str) -> Option<String> {
        find(&template::parse(key).unwrap(), &PARAMETERS).map(|(_, meant)| meant)
    }

    #[test]
    fn another_dialects_variable_is_found() {
        for (key, meant) in [
            ("#id", "id"),
            ("'user:' + #id + ':cart'", "id"),
            ("#shopName.city.", "shop_name.city"),
            ("#p0", "id"),
            ("#a1.city", "shop_name.city"),
            ("#args[0]", "id"),
            ("#root.args[0]", "id"),
            ("{shop_name}:$id", "id"),
            ("$ID", "id"),
            ("user/<id>", "id"),
            ("user:%(id)s", "id"),
            ("user:%d", "id"),
            ("user:{{ id }}", "id"),
            ("user:{{.ID}}", "id"),
            ("user:${{id}}", "id"),
        ] {
            assert_eq!(suggestion(key).as_deref(), Some(meant), "{key}");
        }
    }

    #[test]
    fn text_with_one_meaning_is_left_alone() {
        for key in [
            "order#{id}.{shop_name}",
            "${id}",
            "order#",
            "order# id",
            "#general",
            "#idle",
            "#p2",
            "#id={id}",
            "user:id",
            "a<id",
            "{{id}}:{shop_name}",
            "{{jobs}}:daily",
            "50%discount",
            "{id}%s",
        ] {
            assert_eq!(suggestion(key), None, "{key}");
        }
    }

    #[test]
    fn an_expression_may_fill_in_its_own_template() {
        let passes = |expression| check_expression(expression, &PARAMETERS).is_ok();
        assert!(passes(parse_quote!(format!("user:{id}"))));
        assert!(passes(parse_quote!("user:{id}".replace("{id}", id))));
        assert!(passes(parse_quote!(String::from("{jobs}:daily"))));
        assert!(!passes(parse_quote!(String::from("user:{id}"))));
        assert!(!passes(parse_quote!(if vip { "a:{id}" } else { "b" })));
    }
}
