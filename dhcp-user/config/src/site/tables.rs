//! What goes into the kernel's config maps, and how much fits there.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{
    Class, Ipv4, Link, MAX_LINKS, MAX_MATCHES, MAX_OPTION_SETS, MatchKey, OptionSet, Settings,
    Subnet,
};
use zerocopy::FromZeros;

/// The contents of the config maps. The generation in their keys is set when they are published.
///
/// The large entries are shared, so that a copy with a few subnets changed costs little.
#[derive(Clone, Debug, PartialEq)]
pub struct Tables {
    pub settings: Box<Settings>,
    /// By network and prefix length.
    pub links: HashMap<(Ipv4, u32), Link>,
    pub subnets: BTreeMap<u32, Arc<Subnet>>,
    pub options: BTreeMap<u32, Arc<OptionSet>>,
    /// By rule.
    pub classes: BTreeMap<u32, Class>,
    pub matches: HashMap<MatchKey, Bits>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            settings: Box::new(Settings::new_zeroed()),
            links: HashMap::new(),
            subnets: BTreeMap::new(),
            options: BTreeMap::new(),
            classes: BTreeMap::new(),
            matches: HashMap::new(),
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
        ];
        for (count, limit, what, cure) in limits {
            ensure!(count <= limit, "there are {count} {what}, and at most {limit} fit; {cure}");
        }
        Ok(())
    }
}
