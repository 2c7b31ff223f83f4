//! A checked KeaClientClass. Its schema is inferred, so a class may match in a way not read here.

use std::collections::BTreeSet;

use super::field::{Field, nearest};
use super::{Architectures, FindingKind, Origin, Stated};
use crate::classes::{Test, TestError};
use crate::options::Definitions;
use crate::site::boot_fields;

#[derive(Clone, Debug, PartialEq)]
pub struct KeaClientClass {
    pub origin: Origin,
    /// Its own, or else the one that its `architectures` stand for.
    pub test: Option<String>,
    pub architectures: Option<Architectures>,
    pub server_hostname: Option<String>,
    /// The classes that the test names.
    pub members: Vec<String>,
    pub stated: Stated,
}

impl KeaClientClass {
    pub(super) fn read(root: &Field<'_>) -> Option<Self> {
        let spec = root.get("spec");
        spec.allow(&[&["test", "archHex", "serverHostname"][..], &Stated::FIELDS].concat());
        let test = spec.get("test");
        let defs = Definitions::default();
        let members = test.parse(|text| match Test::parse(text, &defs) {
            Err(ref error @ TestError { unknown_option: Some(ref name), .. }) => {
                match nearest(name, defs.names()) {
                    Some(meant) => {
                        test.note(FindingKind::Misspelt, format!("{error}; did you mean {meant}?"))
                    }
                    None => test.note(
                        FindingKind::Unchecked,
                        format!("{error}, so Kea needs an option-def for it"),
                    ),
                }
                Ok(Vec::new())
            }
            parsed => parsed.map(|parsed| parsed.members),
        });
        let mut architectures = Architectures::read(&spec.get("archHex"));
        if architectures.take_if(|_| !test.is_unset()).is_some() {
            let message = "ignored, as spec.test is set too; remove one of them";
            spec.get("archHex").note(FindingKind::Unchecked, message);
        }
        let test = test.text().map(|test| test.trim().to_owned());
        Some(Self {
            origin: root.origin().clone(),
            test: test.or(architectures.as_ref().map(Architectures::test)),
            architectures,
            server_hostname: (spec.get("serverHostname"))
                .parse(|name| boot_fields("", name, "").map(|_| name.to_owned())),
            members: members.unwrap_or_default(),
            stated: Stated::read(&spec, Vec::new()),
        })
    }

    pub fn name(&self) -> &str {
        &self.origin.object.name
    }
}

/// An object's name has no capitals or underscores, and a class's name in Kea may have both.
pub fn same_class(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// `classes` and all that they name in `member()`, each after those it names, as Kea needs them.
pub fn members_first(classes: Vec<String>, members: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let (mut ordered, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<_> = classes.into_iter().rev().map(|class| (class, false)).collect();
    while let Some((class, expanded)) = pending.pop() {
        if expanded {
            ordered.push(class);
        } else if seen.insert(class.clone()) {
            let named = members(&class).into_iter().map(|member| (member, false));
            pending.extend([(class, true)].into_iter().chain(named));
        }
    }
    ordered
}
