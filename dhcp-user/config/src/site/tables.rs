//! What goes into the kernel's config maps, and how much fits there.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{
    Class, Ipv4, Lengths, Link, MAX_KEYED_CLASSES, MAX_LINKS, MAX_MATCHES, MAX_OPTION_SETS,
    MatchKey, OptionSet, Settings, Subnet,
};
use zerocopy::{FromZeros, IntoBytes};

use super::Hosts;

/// The contents of the config maps. The generation in their keys is set when they are published.
///
/// The large entries are shared, so that a copy with a few subnets changed costs little.
#[derive(Clone, Debug, PartialEq)]
pub struct Tables {
    pub settings: Box<Settings>,
    /// By network and prefix length.
    pub links: HashMap<(Ipv4, u32), Link>,
    pub subnets: BTreeMap<u32, Arc<Subnet>>,
    pub options: BTreeMap<u32, Arc<StoredSet>>,
    /// By rule.
    pub classes: BTreeMap<u32, Class>,
    /// By rule and value.
    pub keyed_classes: Arc<HashMap<(u32, u64), Class>>,
    pub matches: HashMap<MatchKey, Bits>,
    /// By the code of the option that has the sub-options.
    pub lengths: BTreeMap<u32, [Lengths; 256]>,
    pub hosts: Arc<Hosts>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            settings: Box::new(Settings::new_zeroed()),
            links: HashMap::new(),
            subnets: BTreeMap::new(),
            options: BTreeMap::new(),
            classes: BTreeMap::new(),
            keyed_classes: Arc::default(),
            matches: HashMap::new(),
            lengths: BTreeMap::new(),
            hosts: Arc::default(),
        }
    }
}

impl Tables {
    /// Edits a subnet, which stays shared if that changes nothing.
    pub fn edit_subnet(&mut self, id: u32, edit: impl FnOnce(&mut Subnet)) {
        let Some(shared) = self.subnets.get_mut(&id) else { return };
        let mut subnet = **shared;
        edit(&mut subnet);
        if subnet != **shared {
            *shared = Arc::new(subnet);
        }
    }

    pub(super) fn check_limits(&self) -> Result<()> {
        let limits = [
            (self.links.len(), MAX_LINKS, "subnets and relay addresses", "shorten the relay lists"),
            (
                self.options.len(),
                MAX_OPTION_SETS,
                "different sets of options",
                "give fewer pools options of their own",
            ),
            (self.matches.len(), MAX_MATCHES, "values in class tests", "shorten the tests"),
            (self.keyed_classes.len(), MAX_KEYED_CLASSES, "classes", "use reservations instead"),
        ];
        for (count, limit, what, cure) in limits {
            ensure!(count <= limit, "there are {count} {what}, and at most {limit} fit; {cure}");
        }
        Ok(())
    }
}

/// An [`OptionSet`] without the zeros at its end, which are most of it. It is unpacked once a
/// request needs it, so a config on its way into the maps takes little memory.
#[derive(Debug)]
pub struct StoredSet {
    bytes: Box<[u8]>,
    unpacked: OnceLock<Box<OptionSet>>,
}

impl StoredSet {
    pub fn get(&self) -> &OptionSet {
        self.unpacked.get_or_init(|| Box::new(self.copy()))
    }

    pub fn copy(&self) -> OptionSet {
        let mut set = OptionSet::new_zeroed();
        set.as_mut_bytes()[..self.bytes.len()].copy_from_slice(&self.bytes);
        set
    }

    pub(super) fn pack(set: &OptionSet) -> Box<[u8]> {
        let bytes = set.as_bytes();
        bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].into()
    }

    pub(super) fn from_packed(bytes: Box<[u8]>) -> Self {
        Self { bytes, unpacked: OnceLock::new() }
    }
}

impl From<OptionSet> for StoredSet {
    fn from(set: OptionSet) -> Self {
        Self::from_packed(Self::pack(&set))
    }
}

impl PartialEq for StoredSet {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}
