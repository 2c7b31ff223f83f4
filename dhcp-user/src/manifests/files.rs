//! Finding and reading manifest files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dhcp_config::resources::{Finding, FindingKind, MAX_FILE_BYTES, Object};

/// The files that `paths` name, each once: a file as it is, and in a folder and those below it
/// every `.yaml`, `.yml` and `.json`. Hidden entries are left out, and with them the `..data` of a
/// mounted ConfigMap. What cannot be listed is returned too, so that reading it tells the cause.
pub fn list(paths: &[PathBuf]) -> Vec<PathBuf> {
    walk(paths).0
}

/// The folders in which a change can change those files: the ones that hold them, that hold what
/// their links lead to, and that hold `paths` themselves.
pub fn folders(paths: &[PathBuf]) -> HashSet<PathBuf> {
    let real = walk(paths).1.into_iter();
    let given =
        paths.iter().filter_map(|path| std::path::absolute(path).ok()?.parent().map(PathBuf::from));
    real.filter_map(
        |path| if path.is_dir() { Some(path) } else { path.parent().map(PathBuf::from) },
    )
    .chain(given)
    .collect()
}

/// The files, and the real paths of all files and folders.
fn walk(paths: &[PathBuf]) -> (Vec<PathBuf>, HashSet<PathBuf>) {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let Ok(entries) = fs::read_dir(&path) else {
            files.push(path);
            continue;
        };
        let mut entries: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        entries.retain(|entry| !is_hidden(entry) && (entry.is_dir() || is_manifest(entry)));
        entries.sort();
        pending.extend(entries.into_iter().rev());
    }
    (files, seen)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        && path.is_file()
}

pub fn read(path: &Path) -> Result<Vec<u8>, Box<Finding>> {
    File::open(path).and_then(read_bounded).map_err(|error| unreadable(path, &error))
}

/// Stops one byte past the limit, which is enough for the parser to refuse the file.
pub fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn unreadable(path: &Path, error: &io::Error) -> Box<Finding> {
    let object = Object { file: Some(path.display().to_string()), ..Object::default() };
    Box::new(object.finding(FindingKind::Invalid, format!("cannot be read: {error}")))
}
