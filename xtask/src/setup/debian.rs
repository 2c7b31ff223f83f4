//! Debian packages, unpacked and never installed, so that no service starts on the user's machine.
//!
//! Each suite has a private apt root and a tree of its own. Programs run through that tree's
//! loader and libraries, whatever the machine's own release is.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::shell;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const LIBRARIES: [&str; 2] = ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];

pub struct Suite {
    name: &'static str,
    tools: PathBuf,
    apt: PathBuf,
}

impl Suite {
    pub fn open(tools: &Path, name: &'static str) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "the lab runs on x86-64 only");
        ensure!(
            Path::new(KEYRING).exists(),
            "{KEYRING} is missing: install apt and debian-archive-keyring"
        );
        let apt = tools.join("apt").join(name);
        fs::create_dir_all(apt.join("lists/partial"))?;
        fs::write(apt.join("status"), "")?;
        fs::write(
            apt.join("sources.list"),
            format!("deb [arch=amd64 signed-by={KEYRING}] {} {name} main\n", mirror()?),
        )?;
        // The machine's own settings still apply, for its proxy; its hooks and extra indexes do not.
        let config = format!(
            r#"Dir::State "{0}"; Dir::State::status "{0}/status"; Dir::Cache "{0}";
Dir::Cache::pkgcache "pkgcache.bin"; Dir::Etc::sourcelist "{0}/sources.list";
Dir::Etc::sourceparts "-"; Dir::Etc::preferences "-"; Dir::Etc::preferencesparts "-";
APT::Default-Release ""; APT::Install-Recommends "false"; Acquire::Languages "none"; Acquire::Retries "3";
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
"#,
            apt.display()
        );
        fs::write(apt.join("apt.conf"), config)?;
        let suite = Self { name, tools: tools.into(), apt };
        shell::read(suite.apt("apt-get").args(["update", "--error-on=any"]))?;
        Ok(suite)
    }

    /// Unpacks `packages` and the libraries that they need.
    pub fn unpack(&self, packages: &[&str]) -> Result<()> {
        let plan = shell::read(self.apt("apt-get").args(["install", "--simulate"]).args(packages))?;
        let needed: Vec<&str> = plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
            .filter(|name| {
                packages.contains(name) || name.starts_with("lib") || name.starts_with("zlib")
            })
            .filter(|name| !self.apt.join("unpacked").join(name).exists())
            .collect();
        self.extract(&needed, &self.tools.join(self.name))?;
        fs::create_dir_all(self.apt.join("unpacked"))?;
        needed.iter().try_for_each(|name| Ok(fs::write(self.apt.join("unpacked").join(name), "")?))
    }

    /// Unpacks the kernel that `metapackage` stands for into `folder`.
    pub fn unpack_kernel(&self, metapackage: &str, version: &str, folder: &str) -> Result<()> {
        let depends = shell::read(self.apt("apt-cache").args(["depends", metapackage]))?;
        let prefix = format!("linux-image-{version}.");
        let package = depends.split_whitespace().find(|word| word.starts_with(&prefix));
        let package =
            package.with_context(|| format!("Debian {} has no Linux {version}", self.name))?;
        let tree = self.tools.join(folder);
        let _ = fs::remove_dir_all(&tree);
        self.extract(&[package], &tree)
    }

    pub fn expose(&self, programs: &[&str]) -> Result<()> {
        programs.iter().try_for_each(|program| self.expose_as(program, program))
    }

    /// Writes `bin/NAME`, a script that becomes `program`.
    pub fn expose_as(&self, program: &str, name: &str) -> Result<()> {
        self.write_script(program, name, "")
    }

    /// The same for a program that starts others from its own folder: it finds their scripts.
    pub fn expose_in_place(&self, program: &str) -> Result<()> {
        self.write_script(program, program, r#"--argv0 "$0" "#)
    }

    fn write_script(&self, program: &str, name: &str, loader_flags: &str) -> Result<()> {
        let script = format!(
            r#"#!/bin/sh
tree=${{0%/*}}/../{suite}
export QEMU_MODULE_DIR="$tree/{usr_lib}/qemu"
exec "$tree/{loader}" {loader_flags}--library-path "$tree/{lib}:$tree/{usr_lib}" "$tree/{program}" "$@"
"#,
            suite = self.name,
            lib = LIBRARIES[0],
            usr_lib = LIBRARIES[1],
            loader = self.find(&LIBRARIES, "ld-linux-x86-64.so.2")?,
            program = self.find_program(program)?,
        );
        let path = self.tools.join("bin").join(name);
        fs::write(&path, script)?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }

    /// Links `bin/NAME` to the program, which is static or makes do with the machine's libraries.
    pub fn expose_directly(&self, program: &str) -> Result<()> {
        super::link(
            &self.tools,
            program,
            &Path::new("..").join(self.name).join(self.find_program(program)?),
        )
    }

    fn find_program(&self, program: &str) -> Result<String> {
        self.find(&["usr/bin", "bin", "usr/sbin", "sbin", "usr/lib/postgresql/15/bin"], program)
    }

    fn find(&self, folders: &[&str], file: &str) -> Result<String> {
        let tree = self.tools.join(self.name);
        let found = folders
            .iter()
            .map(|folder| format!("{folder}/{file}"))
            .find(|path| tree.join(path).exists());
        found.with_context(|| format!("{} has no {file}", tree.display()))
    }

    fn extract(&self, packages: &[&str], tree: &Path) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        eprintln!("    {} from Debian {}", describe(packages), self.name);
        let downloads = self.apt.join("downloads");
        let _ = fs::remove_dir_all(&downloads);
        fs::create_dir_all(&downloads)?;
        shell::read(self.apt("apt-get").arg("download").args(packages).current_dir(&downloads))?;
        for package in fs::read_dir(&downloads)? {
            shell::read(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(tree))?;
        }
        Ok(fs::remove_dir_all(downloads)?)
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("--config-file").arg(self.apt.join("apt.conf"));
        command
    }
}

fn describe(packages: &[&str]) -> String {
    match packages {
        [only] => (*only).into(),
        _ => format!("{} packages", packages.len()),
    }
}

/// The Debian mirror that the machine's apt uses.
fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("DHCP_LAB_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let format = "$(REPO_URI) $(RELEASE)";
    let sources = shell::read(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        format,
    ]))?;
    let is_debian = |uri: &str| uri.ends_with("/debian/") || uri.ends_with("/debian.list/");
    let releases = [
        "bullseye",
        "bookworm",
        "trixie",
        "forky",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ];
    let mut sources = sources.lines().filter_map(|line| line.split_once(' '));
    let (uri, _) =
        sources.find(|(uri, release)| is_debian(uri) && releases.contains(release)).context(
            "apt's sources name no Debian mirror: set DHCP_LAB_DEBIAN_MIRROR to the URL of one",
        )?;
    Ok(uri.into())
}
