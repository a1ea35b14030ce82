//! Parses key templates such as `stock:{order.sku:04}`.

use std::fmt;
use std::mem;

/// The longest lock name that lock-core takes.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Literal text, its doubled braces already made single.
    Text(String),
    Placeholder(Placeholder),
}

/// `{argument.field.field:format}`. Names have no `r#`, and a field may be a tuple index.
#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    pub argument: String,
    pub fields: Vec<String>,
    pub format: String,
}

#[derive(Debug, PartialEq)]
pub enum TemplateError {
    Empty,
    TooLong,
    Unclosed,
    Unopened,
    Unnamed,
    NotAPath(String),
    BadFormat(String),
    Adjacent,
}

pub fn parse(template: &str) -> Result<Vec<Piece>, TemplateError> {
    let mut pieces = Vec::new();
    let mut text = String::new();
    let mut rest = template;
    while let Some(brace) = rest.find(['{', '}']) {
        text.push_str(&rest[..brace]);
        rest = &rest[brace..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            text.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let opened = rest.strip_prefix('{').ok_or(TemplateError::Unopened)?;
        let (inside, after) = opened
            .split_once('}')
            .filter(|(inside, _)| !inside.contains('{'))
            .ok_or(TemplateError::Unclosed)?;
        if !text.is_empty() {
            pieces.push(Piece::Text(mem::take(&mut text)));
        } else if !pieces.is_empty() {
            return Err(TemplateError::Adjacent);
        }
        pieces.push(Piece::Placeholder(parse_placeholder(inside)?));
        rest = after;
    }
    text.push_str(rest);
    if !text.is_empty() {
        pieces.push(Piece::Text(text));
    }

    if pieces.is_empty() {
        Err(TemplateError::Empty)
    } else if text_bytes(&pieces) > MAX_NAME_BYTES {
        Err(TemplateError::TooLong)
    } else {
        Ok(pieces)
    }
}

/// The same template for `format!`, with one positional argument for each placeholder.
pub fn format_string(pieces: &[Piece]) -> String {
    pieces
        .iter()
        .map(|piece| match piece {
            Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
            Piece::Placeholder(placeholder) => format!("{{:{}}}", placeholder.format),
        })
        .collect()
}

pub fn placeholders(pieces: &[Piece]) -> impl Iterator<Item = &Placeholder> {
    pieces.iter().filter_map(|piece| match piece {
        Piece::Text(_) => None,
        Piece::Placeholder(placeholder) => Some(placeholder),
    })
}

fn text_bytes(pieces: &[Piece]) -> usize {
    pieces
        .iter()
        .map(|piece| match piece {
            Piece::Text(text) => text.len(),
            Piece::Placeholder(_) => 0,
        })
        .sum()
}

fn parse_placeholder(inside: &str) -> Result<Placeholder, TemplateError> {
    let (path, format) = inside.split_once(':').unwrap_or((inside, ""));
    if path.trim().is_empty() {
        return Err(TemplateError::Unnamed);
    }
    let mut names = path.split('.').map(|name| {
        let name = name.trim();
        name.strip_prefix("r#").unwrap_or(name).to_owned()
    });
    let argument = names.next().unwrap_or_default();
    let fields: Vec<String> = names.collect();

    let is_field = |name: &String| is_name(name) && !is_path_keyword(name) || is_index(name);
    if !is_name(&argument) || !fields.iter().all(is_field) {
        return Err(TemplateError::NotAPath(inside.to_owned()));
    }
    let format = format.trim_end();
    if !is_format(format) {
        return Err(TemplateError::BadFormat(format.to_owned()));
    }
    Ok(Placeholder {
        argument,
        fields,
        format: format.to_owned(),
    })
}

fn is_name(name: &str) -> bool {
    let mut chars = name.chars();
    let starts = |first| first == '_' || unicode_ident::is_xid_start(first);
    name != "_" && chars.next().is_some_and(starts) && chars.all(unicode_ident::is_xid_continue)
}

/// No field can have these names, not even with `r#`.
fn is_path_keyword(name: &str) -> bool {
    matches!(name, "self" | "Self" | "super" | "crate")
}

fn is_index(name: &str) -> bool {
    !name.starts_with('+') && name.parse::<u16>().is_ok()
}

/// `std::fmt`'s grammar, less the widths and precisions that come from other arguments.
fn is_format(format: &str) -> bool {
    const ALIGNMENTS: [char; 3] = ['<', '^', '>'];
    let mut after_fill = format.chars();
    after_fill.next();
    let rest = (after_fill.as_str().strip_prefix(ALIGNMENTS))
        .or_else(|| format.strip_prefix(ALIGNMENTS))
        .unwrap_or(format);
    let rest = rest.strip_prefix(['+', '-']).unwrap_or(rest);
    let rest = rest.strip_prefix('#').unwrap_or(rest);

    let style = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let sizes = &rest[..rest.len() - style.len()];
    let (width, precision) = sizes.split_once('.').unwrap_or((sizes, "0"));
    (width.is_empty() || is_index(width))
        && is_index(precision)
        && ["", "?", "x?", "X?", "x", "X", "o", "b", "e", "E"].contains(&style)
}

impl fmt::Display for TemplateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the key is empty; name the lock, as in \"stock:{id}\""),
            Self::TooLong => write!(f, "the key is longer than {MAX_NAME_BYTES} bytes"),
            Self::Unclosed => {
                f.write_str("a `{` is not closed; add `}`, or write `{{` for a literal brace")
            }
            Self::Unopened => f.write_str("a `}` closes nothing; write `}}` for a literal brace"),
            Self::Unnamed => f.write_str("a placeholder must name an argument, as in `{id}`"),
            Self::NotAPath(inside) => write!(
                f,
                "`{{{inside}}}` is not an argument or a field of one; \
                 to compute a key, use an expression such as `format!(…)`"
            ),
            Self::BadFormat(format) => write!(
                f,
                "`:{format}` is not a format such as `:04`, `:x` or `:?`; \
                 write `{{{{` and `}}}}` for literal braces"
            ),
            Self::Adjacent => f.write_str(
                "two placeholders touch, so 1 + 23 and 12 + 3 would give the same key; \
                 put a separator such as `:` between them",
            ),
        }
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
