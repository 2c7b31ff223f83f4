//! One YAML or JSON object, with the line of each of its fields.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use super::{Finding, FindingKind, Object};

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// The stack that parsing needs, which a main thread has. Unoptimised, the parser overflows a
/// smaller one on deep nesting.
pub const STACK_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;
/// Of a whole file, with its aliases expanded.
const MAX_VALUES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    pub origin: Origin,
}

/// A document with its value as text, which takes a tenth of the memory.
pub struct PackedDocument {
    json: Box<str>,
    origin: Origin,
}

impl PackedDocument {
    pub fn new(Document { value, origin }: Document) -> Self {
        Self { json: value.to_string().into(), origin }
    }

    pub fn unpack(&self) -> Document {
        let value = serde_json::from_str(&self.json).unwrap_or_default();
        Document { value, origin: self.origin.clone() }
    }
}

/// Where an object came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub object: Object,
    /// In the order of the fields' paths.
    lines: Arc<[(Box<str>, u64)]>,
}

impl Origin {
    /// The object, pointing at `field`, or at the line of its nearest parent if it is not there.
    pub fn at(&self, field: &str) -> Object {
        let ends = field.rmatch_indices(['.', '[']).map(|(end, _)| end);
        let mut paths = [field.len()].into_iter().chain(ends).map(|end| &field[..end]);
        let place = paths.find_map(|path| self.lines.binary_search_by_key(&path, |it| &it.0).ok());
        let line = place.map(|place| self.lines[place].1).or(self.object.line);
        Object { line, field: field.to_owned(), ..self.object.clone() }
    }
}

impl Document {
    /// An object as the API server sent it.
    pub fn from_api(value: Value) -> Self {
        let uid = value["metadata"]["uid"].as_str().map(str::to_owned);
        let object = Object { uid, ..identify(&value) };
        Self { value, origin: Origin { object, lines: Arc::default() } }
    }

    /// Every object in a file's contents. Lists, as kubectl prints them, are opened.
    pub fn parse_all(file: &str, bytes: &[u8]) -> Result<Vec<Self>, Box<Finding>> {
        let refuse = |line, message: String| {
            let object = Object { file: Some(file.to_owned()), line, ..Object::default() };
            Box::new(object.finding(FindingKind::Invalid, message))
        };
        if bytes.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(refuse(None, format!("larger than the limit of {limit} MiB; split it")));
        }
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_VALUES,
                max_events: 2 * MAX_VALUES,
                max_documents: MAX_VALUES,
                max_buffered_comment_events: MAX_VALUES,
                enforce_alias_anchor_ratio: false,
            },
            // As kubectl reads them.
            legacy_octal_numbers: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            emit_comments: false,
            with_snippet: false,
        };
        let roots: Vec<Spanned<Node>> =
            serde_saphyr::from_bytes_multiple_with_options(bytes, options).map_err(|error| {
                refuse(error.location().map(|at| at.line()), explain(&error, bytes))
            })?;
        let mut documents = Vec::new();
        roots.into_iter().for_each(|root| collect(file, root, &mut documents));
        Ok(documents)
    }

    pub fn group(&self) -> &str {
        self.origin.object.api_version.split('/').next().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        &self.origin.object.kind
    }
}

fn explain(error: &serde_saphyr::Error, bytes: &[u8]) -> String {
    let line = error
        .location()
        .and_then(|at| bytes.split(|&byte| byte == b'\n').nth(at.line().checked_sub(1)? as usize));
    match error.budget_breach() {
        Some(BudgetBreach::Depth { .. }) => {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        }
        Some(_) => {
            format!("more than the limit of {MAX_VALUES} values, or too many aliases; split it")
        }
        None if line.is_some_and(|line| line.array_windows().any(|pair| pair == b"{{")) => {
            "not valid YAML, and seems to be a template; render it first".to_owned()
        }
        None => format!(
            "not valid YAML or JSON in UTF-8: {}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
        ),
    }
}

fn identify(value: &Value) -> Object {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Object {
        api_version: text(&value["apiVersion"]),
        kind: text(&value["kind"]),
        namespace: text(&value["metadata"]["namespace"]),
        name: text(&value["metadata"]["name"]),
        ..Object::default()
    }
}

fn collect(file: &str, root: Spanned<Node>, documents: &mut Vec<Document>) {
    let is_list = |(key, kind): &(Spanned<String>, Spanned<Node>)| {
        key.value == "kind"
            && matches!(&kind.value, Node::Scalar(Value::String(kind)) if kind.ends_with("List"))
    };
    match root.value {
        Node::Scalar(_) => {}
        Node::List(items) => items.into_iter().for_each(|item| collect(file, item, documents)),
        Node::Map(entries) if entries.iter().any(is_list) => {
            let items = entries.into_iter().filter(|(key, _)| key.value == "items");
            items.for_each(|(_, items)| collect(file, items, documents));
        }
        node => {
            let mut lines = BTreeMap::new();
            let value = node.into_value("", &mut lines);
            let (file, line) = (Some(file.to_owned()), Some(root.defined.line()));
            let object = Object { file, line, ..identify(&value) };
            let lines = lines.into_iter().map(|(path, line)| (path.into(), line)).collect();
            documents.push(Document { value, origin: Origin { object, lines } });
        }
    }
}

pub(super) fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// A value whose parts still know their lines.
enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl Node {
    /// No field that we read has a longer path. Noting every path would take quadratic memory.
    const MAX_PATH_BYTES: usize = 128;

    fn into_value(self, path: &str, lines: &mut BTreeMap<String, u64>) -> Value {
        let mut child = |node: Self, mut path: String, line| {
            path.truncate(path.floor_char_boundary(Self::MAX_PATH_BYTES));
            let value = node.into_value(&path, lines);
            lines.insert(path, line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(i, item)| child(item.value, format!("{path}[{i}]"), item.defined.line()))
                .collect(),
            Self::Map(entries) => (entries.into_iter())
                .map(|(key, node)| {
                    let value = child(node.value, join(path, &key.value), key.defined.line());
                    (key.value, value)
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Node::Map)
    }
}
