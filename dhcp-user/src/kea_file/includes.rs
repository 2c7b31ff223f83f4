//! Finds and reads the files of one config, within limits that hold for all of them together.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Room for half a million reservations.
const MAX_BYTES: usize = 64 << 20;
/// More than there can be subnets.
const MAX_FILES: usize = 50_000;
/// Kea's own limit.
const MAX_NESTING: usize = 11;

#[derive(Default)]
pub struct Files {
    bytes: usize,
    count: usize,
    /// The real paths of those that are being read, outermost first.
    open: Vec<PathBuf>,
    /// The folder of the first file.
    home: PathBuf,
    /// As written, and as found.
    pub moved: Vec<(String, String)>,
}

impl Files {
    pub fn first(&mut self, path: &Path) -> Result<String> {
        self.home = path.parent().unwrap_or(path).into();
        self.open.push(path.canonicalize().unwrap_or_default());
        if path == "-" {
            return self.text(io::stdin());
        }
        ensure!(!path.is_dir(), "this is a folder; give the config file, such as kea-dhcp4.conf");
        self.text(File::open(path).context("cannot be read")?)
    }

    /// The path and the text of an included file, which is open until [`Files::close`].
    pub fn include(&mut self, written: &str) -> Result<(PathBuf, String)> {
        let path = self.find(Path::new(written))?;
        // Anything else might never end, or never start.
        ensure!(path.is_file(), "it is not a regular file");
        let real = path.canonicalize()?;
        ensure!(
            !self.open.contains(&real),
            "it is being read already, so the includes form a loop"
        );
        ensure!(self.open.len() <= MAX_NESTING, "includes nest more than {MAX_NESTING} deep");
        self.count += 1;
        ensure!(self.count <= MAX_FILES, "there are more than {MAX_FILES} includes");
        self.open.push(real);
        if path != Path::new(written) {
            self.moved.push((written.into(), path.display().to_string()));
        }
        let text = self.text(File::open(&path)?)?;
        Ok((path, text))
    }

    pub fn close(&mut self) {
        self.open.pop();
    }

    /// Kea takes the path as it is. But it runs in another folder, and a config is often a copy from
    /// another machine, so ever shorter ends of the path are then tried beside the first file.
    fn find(&self, written: &Path) -> Result<PathBuf> {
        let error = match written.metadata() {
            Ok(_) => return Ok(written.into()),
            Err(error) => error,
        };
        ensure!(error.kind() == io::ErrorKind::NotFound, error);
        let parts = Vec::from_iter(written.components().filter(|it| *it != Component::RootDir));
        let mut ends = (0..parts.len()).map(|i| self.home.join(PathBuf::from_iter(&parts[i..])));
        ends.find(|path| path.is_file())
            .context("there is no such file; copy it into the config's folder, or use --kea-api")
    }

    fn text(&mut self, source: impl Read) -> Result<String> {
        let mut bytes = Vec::new();
        let room = MAX_BYTES.saturating_sub(self.bytes);
        source.take(room as u64 + 1).read_to_end(&mut bytes).context("cannot be read")?;
        self.bytes += bytes.len();
        ensure!(
            self.bytes <= MAX_BYTES,
            "the config is larger than {} MiB; use --kea-api",
            MAX_BYTES >> 20
        );
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }
}
