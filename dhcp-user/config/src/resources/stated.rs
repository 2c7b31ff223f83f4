//! What subnets and classes can both state: boot fields and options.

use std::net::Ipv4Addr;

use super::FindingKind;
use super::field::{Field, nearest};
use crate::options::{Definitions, Encoded, Fault, OptionData, OptionError, TOP_SPACE};
use crate::site::boot_fields;

/// Whatever is `None` or missing here is left to Kea's running config.
#[derive(Clone, Debug, PartialEq)]
pub struct Stated {
    pub cluster: Option<String>,
    pub next_server: Option<Ipv4Addr>,
    pub boot_file_name: Option<String>,
    pub options: Box<[StatedOption]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatedOption {
    /// The path of the field that states it.
    pub field: String,
    pub data: OptionData,
}

impl Stated {
    pub(super) const FIELDS: [&str; 4] = ["clusterRef", "nextServer", "bootFileName", "optionData"];

    /// `shorthands` are options that have fields of their own, by code.
    pub(super) fn read<'a>(spec: &Field<'a>, shorthands: Vec<(Field<'a>, u8, String)>) -> Self {
        let shorthands = shorthands.into_iter().filter(|(.., data)| !data.is_empty());
        let shorthands = shorthands.map(|(field, code, data)| {
            (field, OptionData { code: Some(code.into()), data, ..OptionData::default() })
        });
        let listed = spec.get("optionData").list(|item| Some((item.clone(), option(item)?)));
        let (fields, options): (Vec<_>, Vec<_>) = shorthands.chain(listed).unzip();
        check_options(&fields, &options);
        let options = fields.into_iter().zip(options);
        Self {
            cluster: spec.get("clusterRef").text().map(str::to_owned),
            next_server: spec.get("nextServer").address().filter(|ip| !ip.is_unspecified()),
            boot_file_name: (spec.get("bootFileName"))
                .parse(|file| boot_fields("", "", file).map(|_| file.to_owned())),
            options: options
                .map(|(field, data)| StatedOption { field: field.path, data })
                .collect(),
        }
    }

    /// The top-level options. Sub-options are inside their containers.
    pub fn encode(&self, defs: &Definitions) -> Vec<(&StatedOption, Result<Encoded, OptionError>)> {
        let scope: Vec<_> = self.options.iter().map(|option| option.data.clone()).collect();
        let top = self.options.iter().filter(|option| option.data.space() == TOP_SPACE);
        top.map(|option| (option, option.data.encode(&scope, defs))).collect()
    }
}

/// More than an option's code can tell apart, in any one space.
const MAX_OPTIONS: usize = 512;

fn option(item: &Field<'_>) -> Option<OptionData> {
    item.allow(&["name", "code", "space", "csvFormat", "data"]);
    let text = |key| item.get(key).text().map(str::to_owned);
    let (name, code, data) = (text("name"), item.get("code").number(255), item.get("data"));
    let option = OptionData {
        name,
        code: code.map(|code| code as u16),
        space: text("space"),
        csv_format: item.get("csvFormat").flag(),
        data: text("data").unwrap_or_default(),
        ..OptionData::default()
    };
    if data.value.is_null() {
        data.required("the option's value, or \"\" for a container of sub-options");
    }
    data.value.is_string().then_some(option)
}

/// Only the standard definitions are known here. Kea may have more.
fn check_options(fields: &[Field<'_>], options: &[OptionData]) {
    if let Some(field) = fields.get(MAX_OPTIONS) {
        return field
            .note(FindingKind::Invalid, format!("past the limit of {MAX_OPTIONS} options"));
    }
    let defs = Definitions::default();
    let mut earlier: Vec<(&Field<'_>, &str, Encoded)> = Vec::new();
    for (field, option) in fields.iter().zip(options) {
        match option.encode(options, &defs) {
            Ok(encoded) => {
                let clash = earlier.iter().find(|(_, space, other)| {
                    *space == option.space() && other.code == encoded.code && *other != encoded
                });
                if let Some((first, ..)) = clash {
                    let (option, first) = (defs.describe(encoded.code), &first.path);
                    let message = format!("{option} has another value in {first}; remove one");
                    field.note(FindingKind::Invalid, message);
                }
                earlier.push((field, option.space(), encoded));
            }
            Err(error @ OptionError { fault: Fault::Invalid(_), .. }) => {
                field.note(FindingKind::Invalid, error)
            }
            Err(OptionError { fault: Fault::Undefined, option: described }) => {
                let name = option.name.as_deref().filter(|_| option.space() == TOP_SPACE);
                let unknown = name.filter(|name| defs.code(name).is_none());
                match unknown.and_then(|name| nearest(name, defs.names())) {
                    Some(meant) => (field.get("name")).note(
                        FindingKind::Misspelt,
                        format!("unknown option; did you mean {meant}?"),
                    ),
                    None => field.note(
                        FindingKind::Unchecked,
                        format!("{described} is not standard, so Kea needs an option-def for it"),
                    ),
                }
            }
            Err(OptionError { fault: Fault::Unsupported(_), .. }) => {}
        }
    }
}
