//! The options of one scope, layered over those that it inherits, and packed for the kernel.
//!
//! An option that only Kea can encode is left to Kea: just the replies that involve it miss.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::v6::maps::{MAX_OPTION_BYTES, OTHER_CODES, OptionSet, Subnet};
use zerocopy::{FromZeros, IntoBytes};

use crate::options::OptionData;
use crate::options::v6::{Definitions6, UNICAST, VENDOR_CLASS, VENDOR_OPTIONS};
use crate::site::Level;

/// What Kea derives for each reply: the DUIDs, the IAs, the status, Rapid Commit and the FQDN.
const DERIVED: [u16; 8] = [1, 2, 3, 4, 13, 14, 25, 39];

/// Beyond these, options that are left to Kea get no sentence of their own.
const MAX_EXCEPTIONS: usize = 20;

pub const BYPASSES_NODES: &str =
    "option 12 (unicast) makes clients send straight to Kea, past the nodes: remove it";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` where it is left to Kea.
    values: BTreeMap<u8, (Level, Option<Vec<u8>>)>,
    always_send: Bits,
    never_send: Bits,
    /// Only Kea can tell whether these are sent at all, so no inner scope's value settles them.
    unsettled: Bits,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.never_send.is_empty()
    }

    pub fn has_unicast(&self) -> bool {
        self.values.contains_key(&UNICAST)
    }

    pub fn leave_to_kea(&mut self, code: u8) {
        self.values.insert(code, (Level::Pool, None));
    }

    pub fn leave_every_reply_to_kea(&mut self) {
        self.leave_to_kea(Subnet::EVERY_REPLY);
        self.always_send.insert(Subnet::EVERY_REPLY);
    }

    /// These options, overridden by those of an inner scope.
    pub fn with(&self, inner: &Self) -> Self {
        let mut all = self.clone();
        all.values.extend(inner.values.clone());
        all.always_send.include(&inner.always_send);
        all.never_send.include(&inner.never_send);
        (self.unsettled | inner.unsettled).iter().for_each(|code| all.unsettle(code));
        all
    }

    /// Adds the options of a class that the client may or may not be in, and that comes before any
    /// other class here.
    pub fn doubt(&mut self, class: &Self) {
        for (&code, (_, data)) in &class.values {
            let is_settled = |(level, own): &(Level, Option<Vec<u8>>)| {
                *level > Level::Class || (*level == Level::Class && own == data)
            };
            if !self.values.get(&code).is_some_and(is_settled) {
                self.leave_to_kea(code);
            }
        }
        let maybe_sent = class.always_send & !self.always_send;
        (maybe_sent | class.never_send | class.unsettled)
            .iter()
            .for_each(|code| self.unsettle(code));
        self.always_send.include(&class.always_send);
    }

    fn unsettle(&mut self, code: u8) {
        self.leave_to_kea(code);
        self.unsettled.insert(code);
    }

    /// Some option that only Kea can tell is in every reply.
    pub fn always_misses(&self) -> bool {
        self.always_send.iter().any(|code| matches!(self.values.get(&code), Some((_, None))))
    }

    /// What does not fit is left to Kea.
    fn pack(&self) -> OptionSet {
        let (always_send, never_send) = (self.always_send, self.never_send);
        let mut set = OptionSet { always_send, never_send, ..OptionSet::new_zeroed() };
        for (&code, (level, data)) in &self.values {
            let at = set.len as usize;
            let data = data.as_ref().filter(|data| at + 4 + data.len() <= MAX_OPTION_BYTES);
            if data.is_none() || *level > Level::Class {
                set.beats_classes.insert(code);
            }
            let Some(data) = data else { continue };
            let option = [&[0, code][..], &(data.len() as u16).to_be_bytes(), data].concat();
            set.bytes[at..at + option.len()].copy_from_slice(&option);
            set.len += option.len() as u64;
            set.codes.insert(code);
        }
        set
    }
}

/// Reads the options of scopes, and gives equal sets one id, from 1.
pub struct OptionSets {
    pub definitions: Definitions6,
    /// From 2.6 on, Kea sends an option 16 for each enterprise that any scope names.
    has_several_vendors: bool,
    ids: HashMap<(Box<[u8]>, bool), u32>,
    sets: BTreeMap<u32, Arc<OptionSet>>,
    exceptions: BTreeSet<String>,
}

impl OptionSets {
    /// `all` is every option in the config.
    pub fn new<'a>(definitions: Definitions6, all: impl Iterator<Item = &'a OptionData>) -> Self {
        let code = VENDOR_CLASS.into();
        let classes = all.filter(|option| definitions.code_of(option) == Some(Ok(code)));
        let vendors =
            classes.map(|it| definitions.encode(code, it).ok()?.first_chunk::<4>().copied());
        let has_several_vendors = BTreeSet::from_iter(vendors).len() > 1;
        let (ids, sets, exceptions) = Default::default();
        Self { definitions, has_several_vendors, ids, sets, exceptions }
    }

    pub fn read(&mut self, scope: &[OptionData], level: Level) -> Options {
        let mut options = Options::default();
        for option in scope {
            let Some(Ok(full_code)) = self.definitions.code_of(option) else {
                if option.space.as_deref().is_some_and(|space| space.starts_with("vendor-")) {
                    self.except(VENDOR_OPTIONS.into(), "");
                    options.leave_to_kea(VENDOR_OPTIONS);
                }
                continue;
            };
            let code = u8::try_from(full_code).unwrap_or(OTHER_CODES);
            match self.encode(full_code, option, options.values.contains_key(&code)) {
                Ok(Some(data)) => drop(options.values.insert(code, (level, Some(data)))),
                Ok(None) => options.never_send.insert(code),
                Err(cause) => {
                    self.except(full_code, &cause);
                    options.leave_to_kea(code);
                    if option.never_send {
                        options.unsettle(code);
                    }
                }
            }
            if option.always_send {
                options.always_send.insert(code);
            }
        }
        options
    }

    /// `None` with `never-send`.
    fn encode(
        &self,
        code: u16,
        option: &OptionData,
        is_repeated: bool,
    ) -> Result<Option<Vec<u8>>, String> {
        let causes = [
            (code == 0 || code >= OTHER_CODES.into(), "has a code above 254"),
            (DERIVED.contains(&code), "is configured, though Kea derives it: remove it"),
            (!option.client_classes.is_empty(), "has client-classes: move it into the class"),
            (is_repeated, "is given twice in one place"),
            (
                code == u16::from(VENDOR_CLASS) && self.has_several_vendors,
                "is set for several vendors",
            ),
        ];
        match causes.into_iter().find(|(applies, _)| *applies) {
            Some((_, cause)) => Err(cause.into()),
            None if option.never_send => Ok(None),
            None => self.definitions.encode(code, option).map(Some).map_err(|it| it.to_string()),
        }
    }

    fn except(&mut self, code: u16, cause: &str) {
        let sentence = match code == u16::from(VENDOR_OPTIONS) {
            true => "have option 16 or 17 or ask for 17, since Kea may add vendor options".into(),
            false => format!("would get {}, which {cause}", self.definitions.describe(code)),
        };
        self.note(format!("requests hit only when witnessed that {sentence}"));
    }

    pub fn note(&mut self, exception: String) {
        if self.exceptions.len() < MAX_EXCEPTIONS {
            self.exceptions.insert(exception);
        }
    }

    pub fn id(&mut self, options: &Options) -> u32 {
        self.number(options, false)
    }

    /// Never the id of a subnet's set. A pool that repeats its subnet's option still overrides
    /// that of another pool, for a client with a lease in each.
    pub fn id_for_pool(&mut self, options: &Options) -> u32 {
        self.number(options, true)
    }

    fn number(&mut self, options: &Options, is_a_pools: bool) -> u32 {
        let set = options.pack();
        if options.values.iter().any(|(code, it)| it.1.is_some() && !set.codes.contains(*code)) {
            self.note(format!(
                "some options take more than {MAX_OPTION_BYTES} bytes together, so requests for \
                 the last of them hit only when witnessed"
            ));
        }
        let used = size_of::<OptionSet>() - set.bytes.len() + set.len as usize;
        let next = self.ids.len() as u32 + 1;
        let id = *self.ids.entry((set.as_bytes()[..used].into(), is_a_pools)).or_insert(next);
        self.sets.entry(id).or_insert_with(|| Arc::new(set));
        id
    }

    pub fn finish(self) -> (BTreeMap<u32, Arc<OptionSet>>, Vec<String>) {
        (self.sets, self.exceptions.into_iter().collect())
    }
}
