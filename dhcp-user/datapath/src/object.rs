//! One family's programs and maps, and their pins.

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::MapData;
use aya::programs::{SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader};

use super::folder::{create_pin_folder, unpin};

/// The maps that `--max-leases` sizes.
pub(super) const SIZED: [&str; 2] = ["leases", "clients"];
/// What every object has. `control` comes last: while it is pinned, the others are of its layout.
/// Only `leases` may be of an earlier one: see [`super::migrate`].
const COMMON: [&str; 20] = [
    "leases",
    "clients",
    "settings",
    "links",
    "subnets",
    "options",
    "classes",
    "answers",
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

/// What is in an ELF file.
pub(super) struct Contents {
    pub bytes: fn() -> &'static [u8],
    pub xdp_program: &'static str,
    pub tc_program: &'static str,
    /// The maps that are pinned besides those that every object has.
    pub own_maps: &'static [&'static str],
}

impl Contents {
    fn maps(&self) -> impl Iterator<Item = &'static str> {
        self.own_maps.iter().copied().chain(COMMON)
    }

    /// The folder stays if it holds something that is not ours, or is the mount itself.
    pub fn remove_pins(&self, folder: &Path) -> Result<()> {
        // First, so that a start after a crash here adopts nothing.
        for name in ["control"].into_iter().chain(self.maps()).chain(["program", "staging"]) {
            unpin(&folder.join(name))?;
        }
        let _ = fs::remove_dir(folder);
        Ok(())
    }
}

pub(super) struct Object {
    pub ebpf: Ebpf,
    contents: &'static Contents,
    folder: PathBuf,
    /// The maps that were made for this program, and so are still to be pinned.
    fresh: Vec<&'static str>,
}

impl Object {
    /// Takes the pinned maps that `fits` picks, and makes the others.
    pub fn open(
        contents: &'static Contents,
        folder: &Path,
        mut loader: EbpfLoader<'_>,
        max_leases: u32,
        fits: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let (adopted, fresh): (Vec<_>, Vec<_>) =
            contents.maps().partition(|name| fits(name) && folder.join(name).exists());
        // The program reads no kernel types, and their BTF takes megabytes.
        loader.btf(None);
        for name in SIZED {
            loader.map_max_entries(name, max_leases);
        }
        for name in adopted {
            loader.map_pin_path(name, folder.join(name));
        }
        let loaded = loader.load((contents.bytes)());
        let ebpf = loaded.map_err(|error| explain("create the maps", error))?;
        Ok(Self { ebpf, contents, folder: folder.into(), fresh })
    }

    pub fn map(&self, name: &str) -> Result<MapData> {
        use aya::maps::Map::{Array, HashMap, PerCpuArray, PerCpuHashMap, ProgramArray, Queue};
        match self.ebpf.map(name) {
            Some(
                Array(map) | HashMap(map) | PerCpuArray(map) | PerCpuHashMap(map)
                | ProgramArray(map) | Queue(map),
            ) => Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?),
            _ => bail!("the program has no map {name}"),
        }
    }

    pub fn program(&mut self) -> Result<&mut Xdp> {
        let program = self.ebpf.program_mut(self.contents.xdp_program);
        Ok(program.context("the object has no program")?.try_into()?)
    }

    pub fn load(&mut self) -> Result<()> {
        self.program()?.load().map_err(|error| explain("load the XDP program", error))
    }

    /// Loaded when it is first wanted, as most nodes never need it.
    pub fn tc_program(&mut self) -> Result<&mut SchedClassifier> {
        let program = self.ebpf.program_mut(self.contents.tc_program);
        let program: &mut SchedClassifier =
            program.context("the object has no program")?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(|error| explain("load the tc program", error))?;
        }
        Ok(program)
    }

    pub fn adopts_control(&self) -> bool {
        !self.fresh.contains(&"control")
    }

    /// Pins the program and the new maps in place of the old ones.
    pub fn pin(&mut self) -> Result<()> {
        create_pin_folder(&self.folder)?;
        if !self.adopts_control() {
            unpin(&self.folder.join("control"))?;
        }
        let staging = self.folder.join("staging");
        unpin(&staging)?;
        for name in &self.fresh {
            let map = self.ebpf.map(name);
            map.with_context(|| format!("the program has no map {name}"))?.pin(&staging)?;
            fs::rename(&staging, self.folder.join(name))?;
        }
        self.program()?.pin(&staging)?;
        fs::rename(&staging, self.folder.join("program"))?;
        self.fresh.clear();
        Ok(())
    }

    /// Notes which pins somebody has removed, or takes `all` for gone. Returns whether there is any.
    pub fn find_lost_pins(&mut self, all: bool) -> bool {
        let is_lost = |name: &&str| all || !self.folder.join(name).exists();
        self.fresh = self.contents.maps().filter(is_lost).collect();
        !self.fresh.is_empty() || is_lost(&"program")
    }
}

/// One line for what the kernel refused. The verifier's log is shown at debug level.
fn explain(action: &str, error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    tracing::debug!("{error:#}");
    let error = super::denied::unmask(error);
    anyhow!("cannot {action}: {}. {}", error.root_cause(), super::denied::cure_for_bpf(&error))
}
