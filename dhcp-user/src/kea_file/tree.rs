//! From the spliced text to a JSON value, and from a value back to its line.

use anyhow::{Context, Result, anyhow, ensure};
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use serde_json::{Map, Number, Value};

use super::Place;
use super::splice::Spliced;

/// What Kea takes beyond JSON, once the comments are gone.
const DIALECT: ParseOptions = ParseOptions {
    allow_trailing_commas: true,
    allow_bare_decimal_point_numbers: true,
    allow_unary_plus_numbers: true,
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub fn parse(spliced: &Spliced) -> Result<Value> {
    value_of(syntax(spliced)?, spliced)
}

pub fn places(spliced: &Spliced, pointers: impl Iterator<Item = String>) -> Vec<Place> {
    let Ok(root) = syntax(spliced) else { return Vec::new() };
    let place = |pointer: String| {
        let mut node = &root;
        for step in pointer.split('/').skip(1) {
            let inner = match node {
                ast::Value::Object(object) => object.get(step).map(|entry| &entry.value),
                ast::Value::Array(list) => {
                    step.parse().ok().and_then(|i: usize| list.elements.get(i))
                }
                _ => None,
            };
            let Some(inner) = inner else { break };
            node = inner;
        }
        spliced.place(node.start())
    };
    pointers.map(place).collect()
}

fn syntax(spliced: &Spliced) -> Result<ast::Value<'_>> {
    let parsed = parse_to_ast(&spliced.text, &CollectOptions::default(), &DIALECT);
    let parsed = parsed.map_err(|error| explained(&error, spliced))?;
    parsed.value.with_context(|| format!("{}: there is no config in it", spliced.place(0)))
}

fn explained(error: &ParseError, spliced: &Spliced) -> anyhow::Error {
    let at = error.range().start;
    let (before, found) = spliced.text.split_at_checked(at).unwrap_or_default();
    let is_template = ["{{", "{%", "<%", "$"].iter().any(|start| found.starts_with(start))
        || (before.ends_with('{') && found.starts_with(['{', '%']));
    let cause = match error.kind() {
        _ if is_template => {
            "this seems to be a template; give the file that is made from it".into()
        }
        ParseErrorKind::UnterminatedObject => "a { is never closed".into(),
        ParseErrorKind::UnterminatedArray => "a [ is never closed".into(),
        ParseErrorKind::ExpectedComma => "a comma or a closing bracket is missing here".into(),
        ParseErrorKind::MultipleRootJsonValues => {
            "there is more after the config's end; look for a bracket too many or too few".into()
        }
        kind => {
            let character = found.chars().next().map(|c| format!(" at {c:?}"));
            format!(
                "not JSON{}: {}",
                character.unwrap_or_default(),
                kind.to_string().to_lowercase()
            )
        }
    };
    anyhow!("{}: {cause}", spliced.place(at))
}

fn value_of(node: ast::Value<'_>, spliced: &Spliced) -> Result<Value> {
    Ok(match node {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => flag.value.into(),
        ast::Value::StringLit(text) => text.value.into(),
        ast::Value::NumberLit(number) => {
            let whole = number.value.parse::<i64>().ok().map(Number::from);
            let parsed = whole.or_else(|| Number::from_f64(number.value.parse().ok()?));
            let place = || spliced.place(number.start());
            parsed.with_context(|| format!("{}: this number is too large", place()))?.into()
        }
        ast::Value::Array(list) => {
            list.elements.into_iter().map(|item| value_of(item, spliced)).collect::<Result<_>>()?
        }
        ast::Value::Object(object) => {
            let mut map = Map::new();
            for entry in object.properties {
                let (at, name) = (entry.name.start(), entry.name.into_string());
                ensure!(
                    !map.contains_key(&name),
                    "{}: {name:?} is given twice, which Kea refuses; remove one",
                    spliced.place(at)
                );
                map.insert(name, value_of(entry.value, spliced)?);
            }
            map.into()
        }
    })
}
