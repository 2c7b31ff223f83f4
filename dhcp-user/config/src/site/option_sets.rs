//! The options of one scope, layered over those that it inherits, and packed for the kernel.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{MAX_OPTION_BYTES, OptionSet};
use dhcp_ebpf::wire::code::SERVER_ID;
use zerocopy::FromZeros;

use super::{Configured, Level, StoredSet};
use crate::options::{Definitions, Encoded, Fault, OptionData, TOP_SPACE};

/// Why the kernel cannot send this top-level option the way Kea does, if it cannot.
pub fn why_forwarded(code: u8, never_send: bool) -> Option<&'static str> {
    match code {
        1 | 12 | 51..=53 | 58 | 59 | 61 | 81 | 82 | 118 => {
            Some("is configured, though Kea also derives it for each reply: remove it")
        }
        108 => Some("makes Kea withhold the address from clients that ask for it"),
        124 | 125 => Some("is a vendor option, which Kea builds for each request"),
        3 | 6 | 15 if never_send => Some("has never-send, which Kea does not apply to it"),
        _ => None,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub values: BTreeMap<u8, Configured>,
    always_send: Bits,
    never_send: Bits,
    /// The first option that is missing from `values` because it is left to Kea.
    pub fault: Option<String>,
}

impl Options {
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
        if option.space().strip_prefix("vendor-").is_some_and(|id| id.parse::<u32>().is_ok()) {
            return unsupported("is a vendor option, which Kea builds for each request");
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

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.never_send.is_empty() && self.fault.is_none()
    }

    pub fn pack(&self) -> Result<OptionSet, String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let (always_send, never_send) = (self.always_send, self.never_send);
        let mut set = OptionSet { always_send, never_send, ..OptionSet::new_zeroed() };
        let mut bytes = Vec::new();
        for (&code, Configured { level, data }) in &self.values {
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

    pub fn into_table(self) -> BTreeMap<u32, Arc<StoredSet>> {
        self.ids.into_iter().map(|(set, id)| (id, Arc::new(StoredSet::from_packed(set)))).collect()
    }
}
