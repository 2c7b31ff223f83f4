//! kea-dhcp6's `option-data`, turned into the bytes that Kea would send.

use super::definitions::{Definition, Field};
use super::standard6::STANDARD;
use super::{Fault, OptionData, OptionDef, from_hex, values};

pub const TOP_SPACE: &str = "dhcp6";
pub const UNICAST: u8 = 12;
pub const VENDOR_CLASS: u8 = 16;
pub const VENDOR_OPTIONS: u8 = 17;
pub const PREFIX_EXCLUDE: u8 = 67;

/// The top-level options of a config: its `option-def`, and then the standard ones.
#[derive(Clone, Debug)]
pub struct Definitions6 {
    all: Vec<Definition>,
    custom: usize,
}

impl Definitions6 {
    pub fn new(custom: &[OptionDef]) -> Self {
        let is_top = |def: &&OptionDef| def.space.as_deref().is_none_or(|it| it == TOP_SPACE);
        let mut all = Vec::from_iter(custom.iter().filter(is_top).map(Definition::from));
        // In DHCPv6 a tuple's length takes two bytes.
        let tuples =
            all.iter_mut().flat_map(|def| &mut def.fields).filter(|it| **it == Field::Tuple);
        tuples.for_each(|field| *field = Field::LongTuple);
        let custom = all.len();
        all.extend(STANDARD.iter().map(|&(code, name, fields, list)| Definition {
            space: TOP_SPACE.into(),
            code,
            name: name.into(),
            fields: fields.into(),
            list,
            contains: None,
        }));
        Self { all, custom }
    }

    fn by_code(&self, code: u16) -> Option<&Definition> {
        self.all.iter().find(|def| def.code == code)
    }

    pub fn code(&self, name: &str) -> Option<u16> {
        Some(self.all.iter().find(|def| def.name == name)?.code)
    }

    pub fn name(&self, code: u16) -> Option<&str> {
        self.by_code(code).map(|def| def.name.as_str())
    }

    /// "option 23 (dns-servers)", for messages.
    pub fn describe(&self, code: u16) -> String {
        match self.name(code) {
            Some(name) => format!("option {code} ({})", name.escape_debug()),
            None => format!("option {code}"),
        }
    }

    /// The codes that the config defines.
    pub fn custom_codes(&self) -> impl Iterator<Item = u16> {
        self.all[..self.custom].iter().map(|def| def.code)
    }

    /// A class test sees the bytes that the client sent, if the kernel accepts the request at all.
    pub(crate) fn is_kept_as_sent(&self, code: u16) -> bool {
        let is_plain =
            |field: &Field| matches!(field, Field::Binary | Field::U8 | Field::U16 | Field::U32);
        self.by_code(code)
            .is_none_or(|def| def.contains.is_none() && def.fields.iter().all(is_plain))
    }

    pub(crate) fn is_text(&self, code: u16) -> bool {
        self.by_code(code).is_some_and(|def| def.fields == [Field::Text])
    }

    /// The code of a top-level option. `None` for a sub-option.
    pub fn code_of(&self, option: &OptionData) -> Option<Result<u16, Fault>> {
        option
            .space
            .as_deref()
            .is_none_or(|it| it.is_empty() || it == TOP_SPACE)
            .then(|| option.code.or_else(|| self.code(option.name()?)).ok_or(Fault::Undefined))
    }

    /// The data of the top-level option `code`.
    pub fn encode(&self, code: u16, option: &OptionData) -> Result<Vec<u8>, Fault> {
        let def = self.by_code(code);
        if def.is_some_and(|def| def.contains.is_some() || def.fields == [Field::Opaque]) {
            return Err(Fault::Unsupported("is one that Kea puts together itself".into()));
        }
        match (def, option.csv_format) {
            (Some(def), None | Some(true)) => values::from_csv(&option.data, def),
            (None, Some(true)) => Err(Fault::Undefined),
            _ => from_hex(&option.data),
        }
    }
}
