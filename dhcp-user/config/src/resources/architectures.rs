//! A KeaClientClass's `archHex`: the client architectures of option 93 (RFC 4578) that it matches.

use std::collections::BTreeSet;

use super::field::{Field, quote};
use crate::classes::Test;
use crate::options::Definitions;

/// The usual ways to test for one code.
const SPELLINGS: [&str; 2] = ["option[93].hex", "substring(option[93].hex, 0, 2)"];
/// Far more than have been assigned.
const MAX_CODES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Architectures(BTreeSet<u16>);

impl Architectures {
    /// `None` if the list is empty.
    pub(super) fn read(field: &Field<'_>) -> Option<Self> {
        let codes = BTreeSet::from_iter(field.list(code));
        if codes.len() > MAX_CODES {
            return field.reject(format!("more than {MAX_CODES} codes; shorten the list"));
        }
        (!codes.is_empty()).then_some(Self(codes))
    }

    pub fn test(&self) -> String {
        Vec::from_iter(self.terms(SPELLINGS[0])).join(" or ")
    }

    /// Whether Kea's `test` is for just these codes, in any order.
    pub fn are_tested_by(&self, test: &str, defs: &Definitions) -> bool {
        let Ok(test) = Test::parse(test, defs) else { return false };
        SPELLINGS.iter().any(|spelling| {
            let terms = self.terms(spelling).filter_map(|term| Test::parse(&term, defs).ok());
            test.is_any_of(&Vec::from_iter(terms))
        })
    }

    fn terms(&self, spelling: &str) -> impl Iterator<Item = String> {
        self.0.iter().map(move |code| format!("{spelling} == {code:#06x}"))
    }
}

fn code(item: &Field<'_>) -> Option<u16> {
    let cure = "is not an architecture code; write one like \"0x0007\"";
    // Without quotes, YAML reads 0x0007 as a number.
    if item.value.is_number() {
        let code = item.value.as_u64().and_then(|number| number.try_into().ok());
        return code.or_else(|| item.reject(format!("{} {cure}", item.value)));
    }
    item.parse(|text| {
        let digits = text.trim().to_ascii_lowercase().replace(':', "");
        let digits = digits.strip_prefix("0x").unwrap_or(&digits);
        let is_hex = digits.len() <= 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let code = u16::from_str_radix(digits, 16).ok().filter(|_| is_hex);
        code.ok_or_else(|| format!("{} {cure}", quote(text)))
    })
}
