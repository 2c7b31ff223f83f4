//! Loads the program, on the pinned maps if they fit it, and pins both.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::MapData;
use aya::programs::{SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader};
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION, MEMOS_A_PLAN, Setup, plans_for};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use nix::unistd::{AccessFlags, faccessat};
use zerocopy::IntoBytes;

use super::attach::detach_all_but;
use super::maps::{ConfigMaps, LeaseMaps, NodeMaps, layout_of};
use super::migrate::{ADOPTED_LAYOUTS, copy_leases, lease_maps_fit};

pub(super) const PROGRAM_NAME: &str = "dhcp_fastpath";
pub(super) const TC_PROGRAM_NAME: &str = "dhcp_fastpath_tc";

/// The maps that `--max-leases` sizes.
const SIZED: [&str; 2] = ["leases", "clients"];
/// What one program has remembered says nothing of what another would answer.
const NEVER_ADOPTED: [&str; 2] = ["plans", "memos"];
/// `control` comes last: while it is pinned, the others are of its layout. Only `leases` may be
/// of an earlier one: see [`super::migrate`].
const PINNED: [&str; 28] = [
    "leases",
    "clients",
    "settings",
    "links",
    "subnets",
    "options",
    "classes",
    "keyed_classes",
    "matches",
    "lengths",
    "hosts",
    "withheld",
    "answers",
    "plans",
    "memos",
    "on_link",
    "counters",
    "subnet_counters",
    "subnet_hits",
    "miss_buckets",
    "report",
    "orders",
    "recent_hits",
    "trace_until",
    "trace",
    "audit",
    "queue_drops",
    "control",
];

pub struct Datapath {
    pub(super) ebpf: Ebpf,
    pub(super) pin_path: PathBuf,
    /// The maps that were made for this program, and so are still to be pinned.
    fresh: Vec<&'static str>,
    /// A program whose maps we cannot adopt is attached. It should serve until ours are filled.
    pub replaces_other_layout: bool,
    pinned: bool,
    /// The folder, while it is ours.
    lock: File,
}

impl Datapath {
    /// Opens or makes the maps. Nothing that is pinned or attached changes until [`Datapath::pin`].
    pub fn open(pin_path: &Path, max_leases: u32) -> Result<Self> {
        create_pin_folder(pin_path)?;
        let lock = lock(pin_path)?;
        let old_control = MapData::from_pin(pin_path.join("control")).ok();
        let was_running = old_control.is_some();
        let adopts =
            old_control.and_then(layout_of).is_some_and(|layout| ADOPTED_LAYOUTS.contains(&layout));
        let adopts_leases = adopts && lease_maps_fit(pin_path, max_leases);
        let fits = |name: &&str| {
            if SIZED.contains(name) {
                adopts_leases
            } else {
                adopts && !NEVER_ADOPTED.contains(name) && pin_path.join(name).exists()
            }
        };
        let (adopted, fresh): (Vec<_>, Vec<_>) = PINNED.into_iter().partition(fits);

        let mut loader = EbpfLoader::new();
        // The program reads no kernel types, and their BTF takes megabytes.
        loader.btf(None);
        for name in SIZED {
            loader.map_max_entries(name, max_leases);
        }
        let plans = plans_for(max_leases);
        loader.map_max_entries("plans", plans).map_max_entries("memos", plans * MEMOS_A_PLAN);
        let mut setup = Setup { secret: [0; _], plan_mask: (plans - 1).into() };
        getrandom::fill(setup.secret.as_mut_bytes()).context("cannot get random bytes")?;
        loader.override_global("SETUP", setup.as_bytes(), true);
        for name in adopted {
            loader.map_pin_path(name, pin_path.join(name));
        }
        let ebpf =
            loader.load(super::PROGRAM).map_err(|error| explain("create the maps", error))?;
        let replaces_other_layout = was_running && !adopts;
        let datapath = Self {
            ebpf,
            pin_path: pin_path.into(),
            fresh,
            replaces_other_layout,
            pinned: false,
            lock,
        };

        if adopts && !adopts_leases {
            copy_leases(pin_path, &mut datapath.lease_maps()?)?;
        }
        Ok(datapath)
    }

    /// Hands the program to the kernel's verifier, which may take half a second.
    pub fn load(&mut self) -> Result<()> {
        self.program()?.load().map_err(|error| explain("load the XDP program", error))
    }

    pub fn node_maps(&self) -> Result<NodeMaps> {
        NodeMaps::open(&|name| self.map(name))
    }

    pub fn config_maps(&self) -> Result<ConfigMaps> {
        ConfigMaps::open(&|name| self.map(name))
    }

    pub fn lease_maps(&self) -> Result<LeaseMaps> {
        LeaseMaps::open(&|name| self.map(name))
    }

    fn map(&self, name: &str) -> Result<MapData> {
        use aya::maps::Map::{Array, HashMap, PerCpuArray, PerCpuHashMap, Queue};
        match self.ebpf.map(name) {
            Some(
                Array(map) | HashMap(map) | PerCpuArray(map) | PerCpuHashMap(map) | Queue(map),
            ) => Ok(MapData::from_fd(std::os::fd::AsFd::as_fd(map.fd()).try_clone_to_owned()?)?),
            _ => bail!("the program has no map {name}"),
        }
    }

    pub fn program(&mut self) -> Result<&mut Xdp> {
        Ok(self.ebpf.program_mut(PROGRAM_NAME).context("the object has no program")?.try_into()?)
    }

    /// Loaded when it is first wanted, as most nodes never need it.
    pub fn tc_program(&mut self) -> Result<&mut SchedClassifier> {
        let program =
            self.ebpf.program_mut(TC_PROGRAM_NAME).context("the object has no program")?;
        let program: &mut SchedClassifier = program.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(|error| explain("load the tc program", error))?;
        }
        Ok(program)
    }

    /// Takes the program's log, which is relayed to `tracing` whenever it is flushed.
    pub fn logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// Pins the program and the new maps in place of the old ones.
    pub fn pin(&mut self) -> Result<()> {
        if self.fresh.contains(&"control") {
            unpin(&self.pin_path.join("control"))?;
        } else {
            self.raise_layout_version()?;
        }
        let staging = self.pin_path.join("staging");
        unpin(&staging)?;
        for name in &self.fresh {
            self.ebpf
                .map(name)
                .with_context(|| format!("the program has no map {name}"))?
                .pin(&staging)?;
            fs::rename(&staging, self.pin_path.join(name))?;
        }
        self.program()?.pin(&staging)?;
        fs::rename(&staging, self.pin_path.join("program"))?;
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
        let is_missing = |name: &&str| !self.pin_path.join(name).exists();
        if self.pin_path.metadata().is_ok_and(is_ours) {
            self.fresh = PINNED.into_iter().filter(is_missing).collect();
        } else {
            create_pin_folder(&self.pin_path)?;
            (self.lock, self.fresh) = (lock(&self.pin_path)?, PINNED.into());
        }
        let any = !self.fresh.is_empty() || is_missing(&"program");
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
    for name in PINNED.into_iter().chain(["program", "staging"]) {
        unpin(&pin_path.join(name))?;
    }
    // The folder stays if it holds something that is not ours, or is the mount itself.
    let _ = fs::remove_dir(pin_path);
    Ok(interfaces)
}

pub(super) fn unpin(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(refused("remove", path, error)),
        _ => Ok(()),
    }
}

fn create_pin_folder(pin_path: &Path) -> Result<()> {
    require_bpffs(pin_path)?;
    fs::create_dir_all(pin_path).map_err(|error| refused("create", pin_path, error))?;
    // A folder that was there already would otherwise fail at the first pin.
    match faccessat(AT_FDCWD, pin_path, AccessFlags::W_OK, AtFlags::AT_EACCESS) {
        Err(errno @ (Errno::EACCES | Errno::EROFS)) => {
            Err(refused("write to", pin_path, errno.into()))
        }
        _ => Ok(()),
    }
}

fn require_bpffs(pin_path: &Path) -> Result<()> {
    for folder in pin_path.ancestors() {
        match statfs(folder) {
            Ok(filesystem) if filesystem.filesystem_type() == BPF_FS_MAGIC => return Ok(()),
            Ok(_) => break,
            Err(errno @ Errno::EACCES) => return Err(refused("read", folder, errno.into())),
            Err(_) => {}
        }
    }
    bail!(
        "--pin-path {} is not on a bpffs. Mount one with `mount -t bpf bpf /sys/fs/bpf`, or give a path on one",
        pin_path.display()
    )
}

/// The folder is another process's.
#[derive(Debug, thiserror::Error)]
#[error("a daemon is running on {}; stop it first", .0.display())]
pub struct DaemonRuns(PathBuf);

fn lock(pin_path: &Path) -> Result<File> {
    let folder = File::open(pin_path).map_err(|error| refused("open", pin_path, error))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(DaemonRuns(pin_path.into()).into()),
        Err(TryLockError::Error(error)) => Err(refused("lock", pin_path, error)),
    }
}

/// One line for what the bpffs refused.
fn refused(action: &str, path: &Path, error: std::io::Error) -> anyhow::Error {
    let cure = super::denied::cure_for_bpffs(&error);
    anyhow!("cannot {action} {}: {error}. {cure}", path.display())
}

/// One line for what the kernel refused. The verifier's log is shown at debug level.
fn explain(action: &str, error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    tracing::debug!("{error:#}");
    let error = super::denied::unmask(error);
    anyhow!("cannot {action}: {}. {}", error.root_cause(), super::denied::cure_for_bpf(&error))
}
