//! The DHCPv6 programs. The attached ones reach them through a program array for each hook.

mod maps;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::{Array, Map, MapData, ProgramArray};
use dhcp_ebpf::maps::LAYOUT_VERSION;
use dhcp_ebpf::v6::maps::Lease;
use dhcp_engine::v6::maps::LeaseMap;

pub use maps::{ConfigMaps, LeaseMaps};

use crate::maps::{self as common, Source, layout_of, lease_size, open_pinned};
use crate::migrate::lease_maps_fit;
use crate::object::{Contents, Object, SIZED};
use crate::{Datapath, NodeMaps};

/// The object that holds the programs `dhcp_fastpath6` and `dhcp_fastpath6_tc`.
pub static PROGRAM: &[u8] = aya::include_bytes_aligned!(concat!(env!("EBPF_DIR"), "/xdp6"));

pub(crate) const NAME: &str = "DHCPv6";
pub(crate) const AT_XDP: &str = "ipv6_xdp";
pub(crate) const AT_TC: &str = "ipv6_tc";

static CONTENTS: Contents = Contents {
    bytes: || PROGRAM,
    xdp_program: "dhcp_fastpath6",
    tc_program: "dhcp_fastpath6_tc",
    own_maps: &["identity"],
};

/// Where the maps of DHCPv6 are pinned.
pub fn folder(pin_path: &Path) -> PathBuf {
    pin_path.join("ipv6")
}

/// Whether the daemon on `pin_path` serves an IPv6 address, or the last one did.
pub fn is_pinned(pin_path: &Path) -> bool {
    folder(pin_path).join("control").exists()
}

pub(crate) fn remove_pins(pin_path: &Path) -> Result<()> {
    CONTENTS.remove_pins(&folder(pin_path))
}

pub(crate) fn open(pin_path: &Path, max_leases: u32, may_adopt: bool) -> Result<Object> {
    let folder = folder(pin_path);
    let pinned = |name: &str| Ok(MapData::from_pin(folder.join(name))?);
    let adopts = may_adopt && pinned("control").ok().and_then(layout_of) == Some(LAYOUT_VERSION);
    let adopts_leases = adopts && lease_maps_fit::<Lease>(&folder, max_leases);
    let fits = |name: &str| if SIZED.contains(&name) { adopts_leases } else { adopts };
    let object = Object::open(&CONTENTS, &folder, EbpfLoader::new(), max_leases, fits)?;
    if adopts && !adopts_leases && lease_size(&folder) == Some(size_of::<Lease>()) {
        copy_leases(&pinned, &mut LeaseMaps::open(&|name| object.map(name))?)?;
    }
    Ok(object)
}

/// Copies every whole lease, as far as there is room.
fn copy_leases(old: Source<'_>, new: &mut LeaseMaps) -> Result<()> {
    for lease in maps::whole_leases(&common::open(old, "leases")?) {
        let lease = lease?;
        if new.put(&lease) {
            new.set_client(lease.ia_key(), Some(lease.address));
        }
    }
    Ok(())
}

impl NodeMaps {
    /// Those of DHCPv6, under the daemon's `pin_path`.
    pub fn pinned6(pin_path: &Path) -> Result<Self> {
        open_pinned(&folder(pin_path), Self::open6)
    }
}

impl Datapath {
    pub fn node_maps6(&self) -> Result<NodeMaps> {
        NodeMaps::open6(&|name| self.map6(name))
    }

    pub fn config_maps6(&self) -> Result<ConfigMaps> {
        ConfigMaps::open(&|name| self.map6(name))
    }

    pub fn lease_maps6(&self) -> Result<LeaseMaps> {
        LeaseMaps::open(&|name| self.map6(name))
    }

    fn map6(&self, name: &str) -> Result<MapData> {
        self.ipv6.as_ref().context("no IPv6 address is served")?.map(name)
    }

    fn array(&self, name: &str) -> Result<ProgramArray<MapData>> {
        common::open(&|name| self.ipv4.map(name), name)
    }

    /// An earlier daemon's programs share the arrays, so ours take over from them without a gap.
    pub(crate) fn pin_ipv6(&mut self) -> Result<()> {
        let (mut at_xdp, mut at_tc) = (self.array(AT_XDP)?, self.array(AT_TC)?);
        let Some(ipv6) = &mut self.ipv6 else {
            // It fails only if the array is empty already.
            let _ = (at_xdp.clear_index(&0), at_tc.clear_index(&0));
            return remove_pins(&self.pin_path);
        };
        ipv6.pin()?;
        at_xdp.set(0, ipv6.program()?.fd()?, 0).context("cannot write the map ipv6_xdp")?;
        // Read, such an array gives the program's id.
        if Array::<_, u32>::try_from(Map::Array(self.ipv4.map(AT_TC)?))?.get(&0, 0).is_ok() {
            self.hand_over_at_tc()?;
        }
        Ok(())
    }

    pub(crate) fn hand_over_at_tc(&mut self) -> Result<()> {
        let mut at_tc = self.array(AT_TC)?;
        let Some(ipv6) = &mut self.ipv6 else { return Ok(()) };
        let program = ipv6.tc_program().context(NAME)?;
        at_tc.set(0, program.fd()?, 0).context("cannot write the map ipv6_tc")
    }
}
