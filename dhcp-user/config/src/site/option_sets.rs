//! The options of one scope, layered over those that it inherits, and packed for the kernel.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{MAX_OPTION_BYTES, OptionSet};
use dhcp_ebpf::wire::code::{SERVER_ID, VENDOR_CLASS, VENDOR_OPTIONS};
use zerocopy::FromZeros;

use super::{Configured, Level, StoredSet};
use crate::model::Dhcp4;
use crate::options::{Definitions, Encoded, Fault, OptionData, TOP_SPACE, vendor};

const BUILT_BY_KEA: &str = "is a vendor option, which Kea builds for each request";

/// Why the kernel cannot send this top-level option the way Kea does, if it cannot.
pub fn why_forwarded(code: u8, never_send: bool) -> Option<&'static str> {
    match code {
        51..=53 | 58 | 59 | 61 | 81 | 82 | 118 => {
            Some("is configured, though Kea also derives it for each reply: remove it")
        }
        124 | 125 => Some(BUILT_BY_KEA),
        3 | 6 | 15 if never_send => Some("has never-send, which Kea does not apply to it"),
        _ => None,
    }
}

/// Whether the vendor options are all at one level of the config, and in at most one class.
pub fn vendors_are_apart(config: &Dhcp4, defs: &Definitions) -> bool {
    let has = |options: &[OptionData]| options.iter().any(|option| option.is_a_vendors(defs));
    let mut pools = config.subnets().flat_map(|subnet| &subnet.pools);
    let mut hosts = config.subnets().flat_map(|it| &it.reservations).chain(&config.reservations);
    let levels = [
        has(&config.scope.option_data),
        config.shared_networks.iter().any(|network| has(&network.scope.option_data)),
        config.subnets().any(|subnet| has(&subnet.scope.option_data)),
        pools.any(|pool| has(&pool.scope.option_data)),
        hosts.any(|host| has(&host.option_data)),
    ];
    let classes = config.client_classes.iter().map(|class| has(&class.scope.option_data));
    classes.chain(levels).filter(|has| *has).count() <= 1
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub values: BTreeMap<u8, Configured>,
    always_send: Bits,
    never_send: Bits,
    /// The first option that is missing from `values` because it is left to Kea.
    pub fault: Option<String>,
    /// Only the replies that involve one of these are left to Kea.
    pub left_to_kea: Bits,
    /// No request gets vendor options from two scopes, which Kea would merge.
    vendors_are_apart: bool,
}

impl Options {
    pub fn none(vendors_are_apart: bool) -> Self {
        Self { vendors_are_apart, ..Self::default() }
    }

    /// These options, overridden by those of an inner scope.
    pub fn with(&self, scope: &[OptionData], level: Level, defs: &Definitions) -> Self {
        let mut options = self.clone();
        for option in scope {
            if let Err(fault) = options.add(option, scope, level, defs) {
                options.fault.get_or_insert(fault);
            }
        }
        options
    }

    fn add(
        &mut self,
        option: &OptionData,
        scope: &[OptionData],
        level: Level,
        defs: &Definitions,
    ) -> Result<(), String> {
        let unsupported = |cause: &str| {
            Err(format!("{level} {}", option.error(defs, Fault::Unsupported(cause.into()))))
        };
        if option.is_a_vendors(defs) {
            return self.add_vendors(option, scope, level, defs).map_or(Ok(()), unsupported);
        }
        if option.space() != TOP_SPACE {
            return Ok(());
        }
        let Encoded { code, data } =
            option.encode(scope, defs).map_err(|error| format!("{level} {error}"))?;
        if let Some(cause) = why_forwarded(code, option.never_send) {
            return unsupported(cause);
        }
        // Replies carry the served address here, whatever Kea is told.
        if code == SERVER_ID {
            return Ok(());
        }
        if option.never_send {
            self.never_send.insert(code);
            return Ok(());
        }
        if option.always_send {
            self.always_send.insert(code);
        }
        match self.values.insert(code, Configured { level, data }) {
            Some(old) if old.level == level && old != self.values[&code] => {
                unsupported("is given twice: remove one")
            }
            _ => Ok(()),
        }
    }

    /// Gives the cause if that leaves every reply to Kea.
    fn add_vendors(
        &mut self,
        option: &OptionData,
        scope: &[OptionData],
        level: Level,
        defs: &Definitions,
    ) -> Option<&'static str> {
        // It stands for a request that names a vendor.
        self.left_to_kea.insert(VENDOR_CLASS);
        let code = option.vendor_container(defs)?;
        let is_known = code == VENDOR_OPTIONS && self.vendors_are_apart;
        let Some(data) = vendor::option_125(scope, defs).filter(|_| is_known) else {
            self.left_to_kea.insert(code);
            return option.always_send.then_some(BUILT_BY_KEA);
        };
        self.values.insert(code, Configured { level, data });
        if option.always_send {
            self.always_send.insert(code);
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
            && (self.never_send | self.left_to_kea).is_empty()
            && self.fault.is_none()
    }

    pub fn pack(&self) -> Result<OptionSet, String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let (always_send, never_send) = (self.always_send, self.never_send);
        let beats_classes = self.left_to_kea;
        let mut set =
            OptionSet { always_send, never_send, beats_classes, ..OptionSet::new_zeroed() };
        let mut bytes = Vec::new();
        for (&code, Configured { level, data }) in &self.values {
            if self.left_to_kea.contains(code) {
                continue;
            }
            set.codes.insert(code);
            if *level > Level::Class {
                set.beats_classes.insert(code);
            }
            bytes.extend([code, data.len() as u8].iter().chain(data));
        }
        let too_long = || format!("its options take more than {MAX_OPTION_BYTES} bytes");
        let room = &mut set.bytes[..MAX_OPTION_BYTES];
        room.get_mut(..bytes.len()).ok_or_else(too_long)?.copy_from_slice(&bytes);
        set.len = bytes.len() as u64;
        Ok(set)
    }
}

/// Gives equal sets one id, from 1.
#[derive(Default)]
pub struct OptionSets {
    ids: HashMap<Box<[u8]>, u32>,
}

impl OptionSets {
    pub fn id(&mut self, set: OptionSet) -> u32 {
        let next = self.ids.len() as u32 + 1;
        *self.ids.entry(StoredSet::pack(&set)).or_insert(next)
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn into_table(self) -> BTreeMap<u32, Arc<StoredSet>> {
        self.ids.into_iter().map(|(set, id)| (id, Arc::new(StoredSet::from_packed(set)))).collect()
    }
}
