//! The tarball for machines outside Kubernetes. Its layout is that of /usr/local.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    cargo, image,
    shell::{self, progress},
};

const COPIED: [(&str, &str); 4] = [
    ("deploy/systemd/dhcp-fastpath.service", "lib/systemd/system"),
    ("deploy/systemd/dhcp-fastpath.default", "share/dhcp-fastpath"),
    ("deploy/overlays/monitoring/alerts.yaml", "share/dhcp-fastpath"),
    ("deploy/overlays/monitoring/dashboard.json", "share/dhcp-fastpath"),
];
const COMPLETIONS: [(&str, &str, &str); 3] = [
    ("bash", "share/bash-completion/completions", "dhcp-fastpath"),
    ("zsh", "share/zsh/site-functions", "_dhcp-fastpath"),
    ("fish", "share/fish/vendor_completions.d", "dhcp-fastpath.fish"),
];

pub fn build() -> Result<PathBuf> {
    let binary = image::static_binary()?;
    let name = format!("dhcp-fastpath-{}-{}-linux", env!("CARGO_PKG_VERSION"), env::consts::ARCH);
    let dir = cargo::target_dir().join("dist");
    let _ = fs::remove_dir_all(&dir);
    let folder = |relative: &str| {
        let path = dir.join(&name).join(relative);
        fs::create_dir_all(&path).map(|()| path)
    };

    fs::copy(&binary, folder("bin")?.join("dhcp-fastpath"))?;
    shell::run(Command::new(&binary).arg("man").arg(folder("share/man/man1")?))?;
    for (kind, to, file) in COMPLETIONS {
        let script = shell::read(Command::new(&binary).args(["completions", kind]))?;
        fs::write(folder(to)?.join(file), script + "\n")?;
    }
    for (from, to) in COPIED {
        let from = shell::workspace().join(from);
        fs::copy(&from, folder(to)?.join(from.file_name().unwrap_or_default()))?;
    }

    let tarball = dir.join(format!("{name}.tar"));
    image::archive(&dir, &[&name], &tarball)?;
    shell::run(Command::new("gzip").args(["-9", "-n"]).arg(&tarball))?;
    fs::remove_dir_all(dir.join(&name))?;
    let tarball = tarball.with_added_extension("gz");
    progress(format_args!("Wrote {}", tarball.display()));
    Ok(tarball)
}
