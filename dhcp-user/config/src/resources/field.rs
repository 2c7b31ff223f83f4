//! Reading the fields of a document, so that every fault is noted with its path and line.

use std::cell::RefCell;
use std::fmt::Display;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::document::join;
use super::{Document, Finding, FindingKind, Origin};

/// A place in a document. A reader gives `None` both for an absent field and for a faulty one.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
    origin: &'a Origin,
    findings: &'a RefCell<Vec<Finding>>,
}

impl Document {
    /// Runs `read` on the whole document, and returns its result with what was noted on the way.
    pub fn read<T>(&self, read: impl FnOnce(&Field<'_>) -> T) -> (T, Vec<Finding>) {
        let findings = RefCell::default();
        let (value, origin) = (&self.value, &self.origin);
        let result = read(&Field { value, path: String::new(), origin, findings: &findings });
        let mut findings = findings.into_inner();
        findings.sort();
        findings.dedup();
        (result, findings)
    }
}

impl<'a> Field<'a> {
    pub fn origin(&self) -> &'a Origin {
        self.origin
    }

    pub fn note(&self, kind: FindingKind, message: impl Display) {
        let finding = self.origin.at(&self.path).finding(kind, message.to_string());
        self.findings.borrow_mut().push(finding);
    }

    pub fn reject<T>(&self, message: impl Display) -> Option<T> {
        self.note(FindingKind::Invalid, message);
        None
    }

    fn expect<T>(&self, found: Option<T>, wanted: &str) -> Option<T> {
        let actual = match self.value {
            _ if found.is_some() => return found,
            Value::Null => return None,
            Value::Array(_) => "a list".to_owned(),
            Value::Object(_) => "a mapping".to_owned(),
            Value::String(text) => format!("the text {}", quote(text)),
            scalar => scalar.to_string(),
        };
        self.reject(format!("found {actual}; write {wanted}"))
    }

    pub fn get(&self, key: &str) -> Self {
        self.expect(self.value.as_object(), "a mapping of fields");
        Self { value: &self.value[key], path: join(&self.path, key), ..*self }
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let map = self.expect(self.value.as_object(), "a mapping of fields");
        map.into_iter().flatten().map(|(key, _)| (key.as_str(), self.get(key))).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.expect(self.value.as_array(), "a list, as in [a, b]");
        let item = |(i, value)| Self { value, path: format!("{}[{i}]", self.path), ..*self };
        items.into_iter().flatten().enumerate().map(item).collect()
    }

    /// The items that `read` accepts. None may be empty.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Option<T>) -> Vec<T> {
        self.items()
            .iter()
            .filter_map(|item| read(item.required("a value, or remove it")))
            .collect()
    }

    pub fn is_unset(&self) -> bool {
        self.value.is_null() || self.value == ""
    }

    pub fn required(&self, example: &str) -> &Self {
        if self.is_unset() {
            self.note(FindingKind::Invalid, format!("missing; write {example}"));
        }
        self
    }

    /// Empty text is unset, as it is to the operator and to Kea.
    pub fn text(&self) -> Option<&'a str> {
        self.expect(self.value.as_str(), "text, in quotes").filter(|text| !text.is_empty())
    }

    pub fn flag(&self) -> Option<bool> {
        self.expect(self.value.as_bool(), "true or false, without quotes")
    }

    /// 0 is unset, likewise.
    pub fn number(&self, max: u32) -> Option<u32> {
        let number = self.value.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|&n| n <= max);
        let wanted = format!("a whole number from 1 to {max}, without quotes");
        self.expect(number, &wanted).filter(|&number| number != 0)
    }

    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(self.text()?).map_or_else(|error| self.reject(error), Some)
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.parse(|text| {
            let wrong =
                |_| format!("{} is not an IPv4 address; write one like 192.0.2.1", quote(text));
            text.trim().parse().map_err(wrong)
        })
    }

    /// Notes every field of this mapping that is not `known`.
    pub fn allow(&self, known: &[&str]) {
        for (key, field) in self.entries().into_iter().filter(|(key, _)| !known.contains(key)) {
            match nearest(key, known.iter().copied()) {
                Some(meant) => field
                    .note(FindingKind::Misspelt, format!("unknown field; did you mean {meant}?")),
                None => field.note(FindingKind::Unchecked, "unknown field, which is ignored"),
            }
        }
    }
}

/// The one of `known` that `name` is probably a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let name = fold(name);
    let allowed = (name.len() / 4).clamp(1, 2);
    (known.into_iter())
        .filter(|known| fold(known).len().abs_diff(name.len()) <= allowed)
        .map(|known| (strsim::osa_distance(&name, &fold(known)), known))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, known)| (distance, !fold(known).starts_with(&name)))
        .map(|(_, known)| known)
}

/// `text` in quotes, cut to a length that suits a message.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}
