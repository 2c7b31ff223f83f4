//! Loads the programs, on the pinned maps if they fit them, and pins both.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::MapData;
use aya::programs::{SchedClassifier, Xdp};
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION, Lease, MEMOS_A_PLAN, Setup, plans_for};
use zerocopy::IntoBytes;

use super::attach::detach_all_but;
use super::folder::{create_pin_folder, lock, require_bpffs};
use super::maps::{ConfigMaps, LeaseMaps, NodeMaps, layout_of};
use super::migrate::{ADOPTED_LAYOUTS, copy_leases, lease_maps_fit};
use super::object::{Contents, Object, SIZED};
use super::v6;

pub(super) const TC_PROGRAM_NAME: &str = "dhcp_fastpath_tc";

static CONTENTS: Contents = Contents {
    bytes: || super::PROGRAM,
    xdp_program: "dhcp_fastpath",
    tc_program: TC_PROGRAM_NAME,
    own_maps: &[
        "keyed_classes",
        "matches",
        "lengths",
        "hosts",
        "withheld",
        "plans",
        "memos",
        "on_link",
        v6::AT_XDP,
        v6::AT_TC,
    ],
};
/// What one program has remembered says nothing of what another would answer.
const NEVER_ADOPTED: [&str; 2] = ["plans", "memos"];

pub struct Datapath {
    /// Its programs are the ones that are attached, also on a node that serves only IPv6.
    pub(super) ipv4: Object,
    pub(super) ipv6: Option<Object>,
    pub(super) pin_path: PathBuf,
    /// A program whose maps we cannot adopt is attached. It should serve until ours are filled.
    pub replaces_other_layout: bool,
    pinned: bool,
    /// The folder, while it is ours.
    lock: File,
}

impl Datapath {
    /// Opens or makes the maps, those of DHCPv6 only if it has `max_leases6`. Nothing that is pinned
    /// or attached changes until [`Datapath::pin`].
    pub fn open(pin_path: &Path, max_leases: u32, max_leases6: Option<u32>) -> Result<Self> {
        create_pin_folder(pin_path)?;
        let lock = lock(pin_path)?;
        let old_control = MapData::from_pin(pin_path.join("control")).ok();
        let was_running = old_control.is_some();
        let layout = old_control.and_then(layout_of);
        let adopts = layout.is_some_and(|layout| ADOPTED_LAYOUTS.contains(&layout));
        let adopts_leases = adopts && lease_maps_fit::<Lease>(pin_path, max_leases);
        let fits = |name: &str| {
            if SIZED.contains(&name) {
                adopts_leases
            } else {
                adopts && !NEVER_ADOPTED.contains(&name)
            }
        };

        let mut loader = EbpfLoader::new();
        let plans = plans_for(max_leases);
        loader.map_max_entries("plans", plans).map_max_entries("memos", plans * MEMOS_A_PLAN);
        let mut setup = Setup { secret: [0; _], plan_mask: (plans - 1).into() };
        getrandom::fill(setup.secret.as_mut_bytes()).context("cannot get random bytes")?;
        loader.override_global("SETUP", setup.as_bytes(), true);
        let ipv4 = Object::open(&CONTENTS, pin_path, loader, max_leases, fits)?;
        // A release that knows no DHCPv6 leaves its maps behind, and they go stale.
        let may_adopt6 = layout == Some(LAYOUT_VERSION);
        let ipv6 = max_leases6.map(|max| v6::open(pin_path, max, may_adopt6)).transpose();
        let datapath = Self {
            ipv4,
            ipv6: ipv6.context(v6::NAME)?,
            pin_path: pin_path.into(),
            replaces_other_layout: was_running && !adopts,
            pinned: false,
            lock,
        };

        if adopts && !adopts_leases {
            copy_leases(pin_path, &mut datapath.lease_maps()?)?;
        }
        Ok(datapath)
    }

    /// Hands the programs to the kernel's verifier, which may take half a second.
    pub fn load(&mut self) -> Result<()> {
        self.ipv4.load()?;
        self.ipv6.iter_mut().try_for_each(Object::load).context(v6::NAME)
    }

    pub fn node_maps(&self) -> Result<NodeMaps> {
        NodeMaps::open(&|name| self.ipv4.map(name))
    }

    pub fn config_maps(&self) -> Result<ConfigMaps> {
        ConfigMaps::open(&|name| self.ipv4.map(name))
    }

    pub fn lease_maps(&self) -> Result<LeaseMaps> {
        LeaseMaps::open(&|name| self.ipv4.map(name))
    }

    pub fn program(&mut self) -> Result<&mut Xdp> {
        self.ipv4.program()
    }

    /// Loaded when it is first wanted, as most nodes never need it.
    pub fn tc_program(&mut self) -> Result<&mut SchedClassifier> {
        self.hand_over_at_tc()?;
        self.ipv4.tc_program()
    }

    /// Takes the program's log, which is relayed to `tracing` whenever it is flushed.
    pub fn logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ipv4.ebpf)?)
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// Pins the programs and the new maps in place of the old ones.
    pub fn pin(&mut self) -> Result<()> {
        if self.ipv4.adopts_control() {
            self.raise_layout_version()?;
        }
        self.pin_ipv6()?;
        self.ipv4.pin()?;
        self.pinned = true;
        Ok(())
    }

    /// The release of layout 1 goes by the version alone, so after a rollback it must never find
    /// its own beside our `leases`. If the engine is running, it has raised the version already.
    fn raise_layout_version(&self) -> Result<()> {
        let mut maps = self.node_maps()?;
        let control = maps.control()?;
        if control.layout_version != LAYOUT_VERSION {
            maps.set_control(&Control { layout_version: LAYOUT_VERSION, ..control })?;
        }
        Ok(())
    }

    /// Pins again whatever somebody has removed, the folder included. Returns whether there was any.
    pub fn restore_pins(&mut self) -> Result<bool> {
        let ours = self.lock.metadata()?;
        let is_ours =
            |folder: fs::Metadata| (folder.dev(), folder.ino()) == (ours.dev(), ours.ino());
        let is_new_folder = !self.pin_path.metadata().is_ok_and(is_ours);
        if is_new_folder {
            create_pin_folder(&self.pin_path)?;
            self.lock = lock(&self.pin_path)?;
        }
        let any = self.ipv4.find_lost_pins(is_new_folder)
            | self.ipv6.as_mut().is_some_and(|ipv6| ipv6.find_lost_pins(is_new_folder));
        if any {
            self.pin()?;
        }
        Ok(any)
    }
}

/// Takes the program off every interface and drops its maps. Returns the interfaces.
pub fn detach(pin_path: &Path) -> Result<Vec<String>> {
    if !pin_path
        .try_exists()
        .with_context(|| format!("cannot read {}; run as root", pin_path.display()))?
    {
        return Ok(Vec::new());
    }
    require_bpffs(pin_path)?;
    let _lock = lock(pin_path)?;
    let interfaces = detach_all_but(pin_path, &[])?;
    v6::remove_pins(pin_path)?;
    CONTENTS.remove_pins(pin_path)?;
    Ok(interfaces)
}
