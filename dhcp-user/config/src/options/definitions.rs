//! What an option's name means and how its data is laid out: the standard options and `option-def`.

use std::sync::LazyLock;

use dhcp_ebpf::maps::{Lengths, MAX_CONTAINERS};
use dhcp_ebpf::wire::code::{CLIENT_FQDN, VENDOR_CLASS, VENDOR_OPTIONS};
use serde::Deserialize;

use super::TOP_SPACE;
use super::standard::{CONTAINERS, STANDARD};

/// An entry of Kea's `option-def`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct OptionDef {
    pub name: String,
    pub code: u16,
    pub space: Option<String>,
    pub r#type: String,
    pub record_types: String,
    pub array: bool,
    pub encapsulate: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Binary,
    Boolean,
    U8,
    U16,
    U32,
    I8,
    I16,
    I32,
    Ipv4,
    Ipv6,
    Psid,
    Text,
    /// Text after a length of one byte.
    Tuple,
    /// Text after a length of two bytes.
    LongTuple,
    /// A domain name.
    Name,
    /// A classless static route (RFC 3442).
    Route,
    /// A type that can be given in hex only.
    Opaque,
}

impl Field {
    fn named(name: &str) -> Self {
        match name.trim() {
            "binary" => Self::Binary,
            "boolean" => Self::Boolean,
            "uint8" => Self::U8,
            "uint16" => Self::U16,
            "uint32" => Self::U32,
            "int8" => Self::I8,
            "int16" => Self::I16,
            "int32" => Self::I32,
            "ipv4-address" => Self::Ipv4,
            "ipv6-address" => Self::Ipv6,
            "psid" => Self::Psid,
            "string" => Self::Text,
            "tuple" => Self::Tuple,
            "fqdn" => Self::Name,
            _ => Self::Opaque,
        }
    }

    /// The size of a field for which any bytes of that size are valid.
    fn size(self) -> Option<u8> {
        match self {
            Self::U8 | Self::I8 => Some(1),
            Self::U16 | Self::I16 => Some(2),
            Self::U32 | Self::I32 | Self::Ipv4 => Some(4),
            Self::Ipv6 => Some(16),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Definition {
    pub space: String,
    pub code: u16,
    pub name: String,
    pub fields: Vec<Field>,
    /// The last field repeats.
    pub list: bool,
    /// The space of its sub-options.
    pub contains: Option<String>,
}

impl From<&OptionDef> for Definition {
    fn from(def: &OptionDef) -> Self {
        Self {
            space: def.space.clone().unwrap_or_else(|| TOP_SPACE.into()),
            code: def.code,
            name: def.name.clone(),
            fields: match def.r#type.as_str() {
                "empty" => Vec::new(),
                "record" => def.record_types.split(',').map(Field::named).collect(),
                name => vec![Field::named(name)],
            },
            list: def.array,
            contains: Some(def.encapsulate.clone()).filter(|space| !space.is_empty()),
        }
    }
}

impl Definition {
    /// The lengths at which any data is valid. `None` if that depends on the data.
    fn lengths(&self) -> Option<Lengths> {
        if self.contains.is_some() {
            return None;
        }
        let Some((&last, head)) = self.fields.split_last() else {
            return Some(Lengths { min: 0, max: 0, align: 0 });
        };
        let head = head.iter().try_fold(0_u8, |sum, field| sum.checked_add(field.size()?))?;
        let (least, max, align) = match (last, self.list) {
            (Field::Binary, _) if head == 0 => (0, u8::MAX, 0),
            (Field::Binary | Field::Text, _) => (1, u8::MAX, 0),
            (_, false) => (last.size()?, head.checked_add(last.size()?)?, 0),
            (_, true) if head % last.size()? == 0 => (last.size()?, u8::MAX, last.size()? - 1),
            (_, true) => return None,
        };
        Some(Lengths { min: head.checked_add(least)?, max, align })
    }
}

static STANDARD_DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let define = |&(code, name, fields, list): &(u8, &str, &[Field], bool)| Definition {
        space: TOP_SPACE.into(),
        code: code.into(),
        name: name.into(),
        fields: fields.into(),
        list,
        contains: CONTAINERS.iter().find(|entry| entry.0 == code).map(|entry| entry.1.into()),
    };
    STANDARD.iter().map(define).collect()
});

/// The definitions in force in one scope. The default has the standard ones alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definitions {
    /// Innermost scope first. They come before the standard ones, as an older Kea lets a config
    /// define codes that a newer one has built in.
    custom: Vec<Definition>,
}

impl Definitions {
    /// These definitions, overridden by the `option-def` of an inner scope.
    pub fn with(&self, inner: &[OptionDef]) -> Self {
        Self { custom: inner.iter().map(Definition::from).chain(self.custom.clone()).collect() }
    }

    fn all(&self) -> impl Iterator<Item = &Definition> {
        self.custom.iter().chain(STANDARD_DEFINITIONS.iter())
    }

    pub(super) fn by_code(&self, space: &str, code: u16) -> Option<&Definition> {
        self.all().find(|def| def.code == code && def.space == space)
    }

    pub(super) fn by_name(&self, space: &str, name: &str) -> Option<&Definition> {
        self.all().find(|def| def.name == name && def.space == space)
    }

    /// The name of a top-level option.
    pub fn name(&self, code: u8) -> Option<&str> {
        self.by_code(TOP_SPACE, code.into()).map(|def| def.name.as_str())
    }

    /// The code of a top-level option.
    pub fn code(&self, name: &str) -> Option<u8> {
        self.by_name(TOP_SPACE, name)?.code.try_into().ok()
    }

    /// The names of all top-level options.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all().filter(|def| def.space == TOP_SPACE).map(|def| def.name.as_str())
    }

    /// "option 3 (routers)", for messages.
    pub fn describe(&self, code: u8) -> String {
        match self.name(code) {
            Some(name) => format!("option {code} ({name})"),
            None => format!("option {code}"),
        }
    }

    /// The definition by which Kea reads a request's option before it classifies the request.
    fn in_request(&self, code: u8) -> Option<&Definition> {
        self.by_code(TOP_SPACE, code.into()).filter(|_| !is_read_late(code))
    }

    /// The same for a sub-option, unless `sub` is 0.
    fn part_in_request(&self, code: u8, sub: u8) -> Option<&Definition> {
        let def = self.in_request(code)?;
        if sub == 0 { Some(def) } else { self.by_code(def.contains.as_ref()?, sub.into()) }
    }

    /// The option or sub-option is one string, so `.text` in a class test gives its bytes.
    pub(crate) fn is_text(&self, code: u8, sub: u8) -> bool {
        self.part_in_request(code, sub).is_some_and(|def| def.fields == [Field::Text])
    }

    /// Kea trims trailing NULs from it.
    pub(crate) fn ends_in_text(&self, code: u8, sub: u8) -> bool {
        self.part_in_request(code, sub).is_some_and(|def| def.fields.last() == Some(&Field::Text))
    }

    /// A class test may see other bytes in this option than the client sent.
    pub(crate) fn is_rewritten(&self, code: u8) -> bool {
        matches!(code, CLIENT_FQDN | VENDOR_CLASS | VENDOR_OPTIONS)
            || self.containers().any(|container| container == code)
    }

    /// The options of nothing but sub-options, such as iPXE's 175, that the kernel checks in a request.
    pub(crate) fn containers(&self) -> impl Iterator<Item = u8> {
        let is_container = |def: &Definition| def.contains.is_some() && def.fields.is_empty();
        let codes = self.custom.iter().filter(|def| def.space == TOP_SPACE);
        let codes = codes.filter_map(|def| def.code.try_into().ok());
        codes
            .filter(move |&code| self.in_request(code).is_some_and(is_container))
            .take(MAX_CONTAINERS)
    }

    /// As [`Definitions::lengths`], for the sub-options of a container or of option 125.
    pub(crate) fn lengths_within(&self, code: u8) -> [Lengths; 256] {
        std::array::from_fn(|sub| match self.part_in_request(code, sub as u8) {
            Some(def) => def.lengths().unwrap_or(Lengths { min: 1, max: 0, align: 0 }),
            None => Lengths { min: (code == VENDOR_OPTIONS).into(), max: u8::MAX, align: 0 },
        })
    }

    /// The lengths at which Kea is certain to take a request's option as it came.
    pub fn lengths(&self, code: u8) -> Lengths {
        let from = |min, max| Lengths { min, max, align: 0 };
        match (code, self.in_request(code)) {
            // Kea drops a request whose client id is shorter, and 2.2 one whose id is longer.
            (61, _) => from(2, 128),
            // The kernel checks the contents of these.
            (81, _) => from(3, u8::MAX),
            (82, _) => from(2, u8::MAX),
            _ if self.is_rewritten(code) => from(1, u8::MAX),
            (_, Some(def)) => def.lengths().unwrap_or(from(1, 0)),
            (_, None) => from(0, u8::MAX),
        }
    }
}

/// Kea keeps these options as raw bytes until it has classified the request, because a class may
/// define them. It then reads them by their definition, and tolerates a failure.
pub(crate) fn is_read_late(code: u8) -> bool {
    matches!(code, 43 | 224..=254)
}
