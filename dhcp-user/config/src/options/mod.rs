//! Kea's `option-data`, turned into the bytes that Kea would send.

mod definitions;
mod standard;
mod standard6;
#[cfg(test)]
mod tests;
pub mod v6;
mod values;
pub(crate) mod vendor;

use std::collections::BTreeMap;

use serde::Deserialize;

use definitions::Definition;
pub(crate) use definitions::is_read_late;
pub use definitions::{Definitions, OptionDef};
pub use values::from_hex;
pub(crate) use values::hex_digits;

/// The space of the options that are not sub-options.
pub const TOP_SPACE: &str = "dhcp4";

/// How deep containers may hold containers. It also ends a container that holds itself.
const MAX_NESTING: usize = 4;

/// From 2.6 on, `config-get` leaves out the data of a container. Kea 2.6 does so even where a class
/// defines the option as something else.
const HIDDEN_DATA: &str = "shows no data in Kea's running config: list its sub-options, or give it \
                           a global option-def of type binary";

/// An entry of Kea's `option-data`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct OptionData {
    pub name: Option<String>,
    pub code: Option<u16>,
    pub space: Option<String>,
    /// If unset, `data` is comma-separated values for a defined option and hex for any other.
    pub csv_format: Option<bool>,
    pub data: String,
    pub always_send: bool,
    pub never_send: bool,
    pub client_classes: Vec<String>,
}

/// An option's code and data, with its sub-options in place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    pub code: u8,
    /// At most 255 bytes. Empty with `never-send`.
    pub data: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} {fault}")]
pub struct OptionError {
    /// Such as "option 3 (routers)".
    pub option: String,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Kea would refuse it too.
    #[error("{0}")]
    Invalid(String),
    /// The name, or the layout of the values, is in no definition at hand.
    #[error("has no definition: check its name and space, or give its code and hex data")]
    Undefined,
    /// Kea may accept it, but only Kea can tell what it then sends.
    #[error("{0}")]
    Unsupported(String),
}

impl OptionData {
    pub fn space(&self) -> &str {
        self.space.as_deref().filter(|space| !space.is_empty()).unwrap_or(TOP_SPACE)
    }

    fn name(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    /// Encodes this option. A container takes its sub-options from `scope`, the list that it is in.
    pub fn encode(&self, scope: &[Self], defs: &Definitions) -> Result<Encoded, OptionError> {
        self.encode_nested(scope, defs, 0)
    }

    fn encode_nested(
        &self,
        scope: &[Self],
        defs: &Definitions,
        depth: usize,
    ) -> Result<Encoded, OptionError> {
        let blame = |fault| self.error(defs, fault);
        let unsupported = |cause: &str| Err(blame(Fault::Unsupported(cause.into())));
        let (code, def) = self.identify(defs).map_err(blame)?;
        if !self.client_classes.is_empty() {
            return unsupported("has client-classes of its own: move it into the class");
        }
        if depth > MAX_NESTING {
            return unsupported("is nested too deeply");
        }
        if self.never_send {
            return match depth {
                0 => Ok(Encoded { code, data: Vec::new() }),
                _ => unsupported("is a sub-option with never-send"),
            };
        }
        let has_fields = def.is_some_and(|def| !def.fields.is_empty());
        if depth == 0 && is_read_late(code) && has_fields && self.data.is_empty() {
            return unsupported(HIDDEN_DATA);
        }
        let mut data = match (def, self.csv_format) {
            (Some(def), None | Some(true)) => values::from_csv(&self.data, def),
            (None, Some(true)) => Err(Fault::Undefined),
            _ => from_hex(&self.data),
        }
        .map_err(blame)?;
        if def.is_some_and(|def| def.fields == [definitions::Field::Text]) {
            // Kea drops the NULs at the end of a text (RFC 2132, section 2).
            while data.pop_if(|byte| *byte == 0).is_some() {}
        }

        if let Some((def, space)) = def.and_then(|def| Some((def, def.contains.as_deref()?))) {
            let listed = scope.iter().filter(|option| option.space() == space);
            let listed = listed.map(|option| option.encode_nested(scope, defs, depth + 1));
            let listed = listed.collect::<Result<Vec<_>, _>>()?;
            if def.fields.is_empty() {
                let filled = fill(&data, listed, |code| defs.by_code(space, code.into()).is_some());
                let Some(filled) = filled else { return unsupported("has a sub-option 53 or 82") };
                data = filled;
            } else if !listed.is_empty() {
                return unsupported("has both data of its own and sub-options");
            }
            if data.is_empty() {
                return unsupported(HIDDEN_DATA);
            }
        }
        if data.len() > u8::MAX.into() {
            return unsupported("is longer than 255 bytes");
        }
        Ok(Encoded { code, data })
    }

    fn identify<'a>(&self, defs: &'a Definitions) -> Result<(u8, Option<&'a Definition>), Fault> {
        let named = self.name().and_then(|name| defs.by_name(self.space(), name));
        let code = match (self.code, named) {
            (Some(code), _) => code,
            (None, Some(def)) => def.code,
            (None, None) if self.name().is_some() => return Err(Fault::Undefined),
            (None, None) => return Err(Fault::Invalid("needs a name or a code".into())),
        };
        let def = defs.by_code(self.space(), code);
        if let (Some(def), Some(_)) = (def, self.name())
            && named.is_none_or(|named| named.code != code)
        {
            return Err(Fault::Invalid(format!("has the code of {:?}", def.name)));
        }
        match u8::try_from(code) {
            Ok(code) if self.space() != TOP_SPACE || (1..=254).contains(&code) => Ok((code, def)),
            _ => Err(Fault::Invalid("needs a code from 1 to 254".into())),
        }
    }

    /// Names this option as the one at fault.
    pub fn error(&self, defs: &Definitions, fault: Fault) -> OptionError {
        let space = self.space();
        let code = self.code.or_else(|| Some(defs.by_name(space, self.name()?)?.code));
        let name = self.name().or_else(|| Some(defs.by_code(space, code?)?.name.as_str()));
        let mut option = match (code, name.map(str::escape_debug)) {
            (Some(code), Some(name)) => format!("option {code} ({name})"),
            (Some(code), None) => format!("option {code}"),
            (None, Some(name)) => format!("option \"{name}\""),
            (None, None) => "an option".into(),
        };
        if space != TOP_SPACE {
            option += &format!(" in space {space:?}");
        }
        OptionError { option, fault }
    }
}

/// A container's data: the sub-options in `given`, and those `listed` that it lacks, by code.
/// `None` for the two codes that Kea drops or moves, as it does in a whole message.
fn fill(
    mut given: &[u8],
    listed: Vec<Encoded>,
    is_defined: impl Fn(u8) -> bool,
) -> Option<Vec<u8>> {
    let mut by_code = BTreeMap::<u8, Vec<u8>>::new();
    loop {
        given = match given {
            [0, rest @ ..] if !is_defined(0) => rest,
            [255, ..] if !is_defined(255) => break,
            [code, len, rest @ ..] if rest.len() >= usize::from(*len) => {
                let (whole, rest) = given.split_at(2 + usize::from(*len));
                by_code.entry(*code).or_default().extend(whole);
                rest
            }
            _ => break,
        };
    }
    for option in listed {
        by_code.entry(option.code).or_insert_with(|| option.on_wire());
    }
    let in_order = !by_code.contains_key(&53) && !by_code.contains_key(&82);
    in_order.then(|| by_code.into_values().flatten().collect())
}

impl Encoded {
    /// Code, length and data.
    pub fn on_wire(&self) -> Vec<u8> {
        [&[self.code, self.data.len() as u8], &self.data[..]].concat()
    }
}
