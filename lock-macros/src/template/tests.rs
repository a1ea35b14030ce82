use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Piece, Placeholder, TemplateError, format_string, parse, placeholders};

fn placeholder() -> impl Strategy<Value = Placeholder> {
    let name = "[a-z库][a-z0-9_]{0,2}";
    let field = prop_oneof![name, "[0-9]"];
    let format = "([*0é]?[<^>])?\\+?#?([0-9]{1,3})?(\\.[0-9])?[?xXobe]?";
    (name, vec(field, 0..3), format).prop_map(|(argument, fields, format)| Placeholder {
        argument,
        fields,
        format,
    })
}

/// Text and placeholders by turns, starting and ending with either.
fn pieces() -> impl Strategy<Value = Vec<Piece>> {
    let pairs = vec(("[a-c:{}. é锁]{1,6}", placeholder()), 2..5);
    (pairs, 0..2usize, 0..2usize).prop_map(|(pairs, skip_first, skip_last)| {
        let both = |(text, placeholder)| [Piece::Text(text), Piece::Placeholder(placeholder)];
        let all: Vec<Piece> = pairs.into_iter().flat_map(both).collect();
        all[skip_first..all.len() - skip_last].to_vec()
    })
}

fn written(pieces: &[Piece]) -> String {
    let write = |piece: &Piece| match piece {
        Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
        Piece::Placeholder(each) => {
            let fields: String = each.fields.iter().flat_map(|name| [".", name]).collect();
            let colon = if each.format.is_empty() { "" } else { ":" };
            format!("{{{}{fields}{colon}{}}}", each.argument, each.format)
        }
    };
    pieces.iter().map(write).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x6c6f_636b),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_template_parses_to_its_pieces(pieces in pieces()) {
        prop_assert_eq!(parse(&written(&pieces)), Ok(pieces));
    }

    #[test]
    fn touching_placeholders_are_refused_anywhere(pieces in pieces(), extra in placeholder()) {
        for (at, piece) in pieces.iter().enumerate() {
            if matches!(piece, Piece::Placeholder(_)) {
                let mut touching = pieces.clone();
                touching.insert(at, Piece::Placeholder(extra.clone()));
                prop_assert_eq!(parse(&written(&touching)), Err(TemplateError::Adjacent));
            }
        }
    }

    #[test]
    fn one_more_brace_anywhere_is_refused(pieces in pieces(), brace in "[{}]") {
        let template = written(&pieces);
        for (at, _) in template.char_indices() {
            let (before, after) = template.split_at(at);
            let broken = format!("{before}{brace}{after}");
            prop_assert!(parse(&broken).is_err(), "{} was accepted", broken);
        }
    }

    #[test]
    fn whatever_is_accepted_means_the_same_when_written_again(
        templates in vec("(\\{|\\}|\\{a|\\{a\\.|[a0:.<?# é]|r#|\\PC){0,8}", 50),
    ) {
        for pieces in templates.iter().filter_map(|template| parse(template).ok()) {
            prop_assert_eq!(parse(&written(&pieces)), Ok(pieces));
        }
    }
}

#[test]
fn a_hash_tag_can_wrap_a_placeholder() {
    let pieces = parse("{{user:{id:04}}}:cart").unwrap();
    assert_eq!(format_string(&pieces), "{{user:{:04}}}:cart");
    assert_eq!(placeholders(&pieces).count(), 1);
}

#[test]
fn spaces_and_raw_prefixes_in_a_placeholder_change_nothing() {
    assert_eq!(parse("a:{ r#type . r#ref:04 }"), parse("a:{type.ref:04}"));
    assert!(parse("a:{type.ref:04}").is_ok());
}

#[test]
fn only_fields_may_follow_the_argument() {
    for inside in ["0", "a.", "a..b", "a.b()", "a[0]", "*a", "a.self", "a._"] {
        let error = TemplateError::NotAPath(inside.to_owned());
        assert_eq!(parse(&format!("{{{inside}}}")), Err(error));
    }
}

#[test]
fn a_format_cannot_read_other_arguments_or_an_address() {
    for format in ["width$", "1$", ".*", "p", "id", "1.2.3", "4.", "99999"] {
        let error = TemplateError::BadFormat(format.to_owned());
        assert_eq!(parse(&format!("{{a:{format}}}")), Err(error));
    }
}

#[test]
fn the_limit_counts_bytes_of_the_finished_name() {
    assert!(parse(&"{{".repeat(4096)).is_ok());
    assert!(parse(&"é".repeat(2048)).is_ok());
    assert_eq!(parse(&"é".repeat(2049)), Err(TemplateError::TooLong));
}
