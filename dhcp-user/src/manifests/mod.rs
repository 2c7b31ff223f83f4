//! Resources from files and folders, followed for changes.

pub mod files;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;
use tracing::warn;

use dhcp_config::resources::{Document, Finding, PackedDocument, Resources, STACK_BYTES};

/// A burst of changes, such as an editor's save, is read as one.
const GATHER: Duration = Duration::from_millis(300);
/// A network file system reports no changes.
const REREAD: Duration = Duration::from_secs(10);

/// Reads the manifests, refusing any fault, and then follows them until the receiver is dropped.
/// From then on a faulty file or object keeps its last good version and shows in the findings.
pub fn follow(
    paths: Vec<PathBuf>,
    cluster: Option<String>,
) -> anyhow::Result<watch::Receiver<Arc<Resources>>> {
    for path in paths.iter().filter(|path| path.exists()) {
        let repeatable = path.is_file() || path.is_dir();
        ensure!(repeatable, "{}: cannot be read again; name a file or a folder", path.display());
    }
    let mut manifests = Manifests { paths, cluster, files: BTreeMap::new() };
    let first = manifests.poll(&Resources::default()).unwrap_or_default();
    match first.findings.as_slice() {
        [] => {}
        [only] => bail!("{only}"),
        [first, rest @ ..] => bail!("{first} ({} more: run `dhcp-fastpath check`)", rest.len()),
    }
    let (sender, receiver) = watch::channel(Arc::new(first));
    let (changed, changes) = mpsc::sync_channel(1);
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let on_change = changed.clone();
    let mut watcher = RecommendedWatcher::new(move |_| _ = on_change.try_send(()), config);
    let follow = move || {
        // Without a sender, the wait below would end at once.
        let (_changed, mut has_warned) = (changed, false);
        while !sender.is_closed() {
            if let Err(error) = watch_folders(&mut watcher, &manifests.paths)
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!("--manifests: {error}; an edit takes up to {REREAD:?} to be seen");
            }
            let last = sender.borrow().clone();
            if let Some(next) = manifests.poll(&last).filter(|next| *next != *last) {
                sender.send_replace(Arc::new(next));
            }
            drop(last);
            let _ = changes.recv_timeout(REREAD);
            thread::sleep(GATHER);
        }
    };
    let thread = thread::Builder::new().name("manifests".into()).stack_size(STACK_BYTES);
    thread.spawn(follow).context("starting a thread")?;
    Ok(receiver)
}

/// Edits can bring new folders, so this is done before each reading.
fn watch_folders(
    watcher: &mut notify::Result<RecommendedWatcher>,
    paths: &[PathBuf],
) -> Result<(), String> {
    let watcher = watcher.as_mut().map_err(|error| error.to_string())?;
    let folders = files::folders(paths).into_iter().filter(|folder| folder.is_dir());
    let results = Vec::from_iter(folders.map(|it| watcher.watch(&it, RecursiveMode::NonRecursive)));
    results.into_iter().collect::<Result<_, _>>().map_err(|error| error.to_string())
}

struct Manifests {
    paths: Vec<PathBuf>,
    cluster: Option<String>,
    files: BTreeMap<PathBuf, Manifest>,
}

#[derive(Default)]
struct Manifest {
    /// Of the last attempt to read it. Contents are compared, as times and sizes can repeat.
    digest: u64,
    last_good: Vec<PackedDocument>,
    fault: Option<Box<Finding>>,
}

impl Manifests {
    /// The resources anew, if any file has changed.
    fn poll(&mut self, last: &Resources) -> Option<Resources> {
        let listed = files::list(&self.paths);
        let mut changed = false;
        let mut before = std::mem::take(&mut self.files);
        for path in listed {
            let mut manifest = before.remove(&path).unwrap_or_default();
            changed |= manifest.refresh(&path);
            if manifest.fault.is_some() {
                // A folder that cannot be listed keeps the files that it had.
                self.files.extend(before.extract_if(.., |file, _| file.starts_with(&path)));
            }
            self.files.insert(path, manifest);
        }
        (changed || !before.is_empty()).then(|| {
            let documents =
                self.files.values().flat_map(|file| &file.last_good).map(PackedDocument::unpack);
            let mut next = Resources::read(documents, self.cluster.as_deref(), last);
            let faults = self.files.values().filter_map(|file| file.fault.as_deref().cloned());
            next.findings.splice(..0, faults);
            next
        })
    }
}

impl Manifest {
    fn refresh(&mut self, path: &Path) -> bool {
        let bytes = files::read(path);
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        if std::mem::replace(&mut self.digest, hasher.finish()) == self.digest {
            return false;
        }
        match bytes.and_then(|bytes| Document::parse_all(&path.display().to_string(), &bytes)) {
            Ok(documents) => {
                let ours = documents.into_iter().filter(Resources::concerns);
                (self.last_good, self.fault) = (ours.map(PackedDocument::new).collect(), None);
            }
            Err(fault) => self.fault = Some(fault),
        }
        true
    }
}
