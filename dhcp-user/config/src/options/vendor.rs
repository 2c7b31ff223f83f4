//! Option 125, which Kea builds from the options in the spaces `vendor-N` (RFC 3925).

use std::collections::BTreeMap;

use dhcp_ebpf::wire::code::{VENDOR_CLASS, VENDOR_OPTIONS};

use super::{Definitions, OptionData, OptionDef, TOP_SPACE};

/// Kea sends this vendor's options on request too, and has definitions for them.
const CABLELABS: u32 = 4491;

impl OptionData {
    fn vendor(&self) -> Option<u32> {
        self.space().strip_prefix("vendor-")?.parse().ok()
    }

    /// 124 or 125, if it is one of those.
    pub(crate) fn vendor_container(&self, defs: &Definitions) -> Option<u8> {
        self.top_level_code(defs).filter(|code| [VENDOR_CLASS, VENDOR_OPTIONS].contains(code))
    }

    pub(crate) fn top_level_code(&self, defs: &Definitions) -> Option<u8> {
        (self.space() == TOP_SPACE).then_some(())?;
        self.code.map_or_else(|| defs.code(self.name()?), |code| code.try_into().ok())
    }

    pub(crate) fn is_a_vendors(&self, defs: &Definitions) -> bool {
        self.vendor().is_some() || self.vendor_container(defs).is_some()
    }
}

/// The data of option 125 for a request that names no vendor itself, if `scope` alone settles it:
/// there is one vendor, and some of its options have `always-send`.
pub(crate) fn option_125(scope: &[OptionData], defs: &Definitions) -> Option<Vec<u8>> {
    let is_plain = |option: &OptionData| !option.never_send && option.client_classes.is_empty();
    let containers = scope.iter().filter(|it| it.vendor_container(defs) == Some(VENDOR_OPTIONS));
    let [container] = Vec::from_iter(containers)[..] else { return None };
    (is_plain(container) && container.csv_format != Some(false)).then_some(())?;
    let vendor: u32 = container.data.trim().parse().ok()?;

    let defs = &defs.with(&[OptionDef {
        name: "tftp-servers".into(),
        code: 2,
        space: Some(format!("vendor-{CABLELABS}")),
        r#type: "ipv4-address".into(),
        array: true,
        ..OptionDef::default()
    }]);
    let mut parts = BTreeMap::new();
    for option in scope.iter().filter(|option| option.vendor() == Some(vendor)) {
        (is_plain(option) && (option.always_send || vendor != CABLELABS)).then_some(())?;
        if option.always_send {
            let part = option.encode(scope, defs).ok()?;
            parts.insert(part.code, part.on_wire()).is_none().then_some(())?;
        }
    }
    let parts = Vec::from_iter(parts.into_values().flatten());
    let len = u8::try_from(parts.len()).ok().filter(|len| (1..=250).contains(len))?;
    Some([&vendor.to_be_bytes()[..], &[len], &parts].concat())
}
