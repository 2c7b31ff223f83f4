//! The machine's kernel settings, to compare before and after a run.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// The kernel changes these by itself, or acts when they are read.
const NOT_SETTINGS: [&str; 6] = [
    "fs/binfmt_misc",
    "kernel/ns_last_pid",
    "kernel/perf_event_max_sample_rate",
    "kernel/tainted",
    "net/ipv4/tcp_fastopen_key",
    "vm/stat_refresh",
];

pub struct Sysctls(BTreeMap<PathBuf, String>);

impl Sysctls {
    pub fn read() -> Self {
        let mut all = Self(BTreeMap::new());
        all.add(Path::new("/proc/sys"));
        assert!(all.0.contains_key(Path::new("/proc/sys/kernel/panic")), "cannot read /proc/sys");
        all
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A setting that only one side has belongs to an interface or a module that came or went.
    pub fn changes(&self, later: &Self) -> Vec<String> {
        let change = |(path, old): (&PathBuf, &String)| {
            let new = later.0.get(path).filter(|&new| new != old)?;
            Some(format!("{} was {old}, and is now {new}", path.display()))
        };
        self.0.iter().filter_map(change).collect()
    }

    fn add(&mut self, path: &Path) {
        if NOT_SETTINGS.iter().any(|name| path.ends_with(name)) {
            return;
        }
        if let Ok(entries) = fs::read_dir(path) {
            entries.flatten().for_each(|entry| self.add(&entry.path()));
        } else if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o200 != 0)
            && let Ok(value) = fs::read_to_string(path)
        {
            self.0.insert(path.into(), value.trim().into());
        }
    }
}
