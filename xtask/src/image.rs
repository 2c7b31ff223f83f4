//! The container image: one static binary, in an OCI archive written without a container engine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{
    cargo,
    shell::{self, progress},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Where the manifests look for the image.
const REGISTRY: &str = "registry.example.com";
const MEDIA: &str = "application/vnd.oci.image";

/// Leaves `target/image/dhcp-fastpath.tar`, and beside it the binary for deploy/Containerfile.
pub fn build() -> Result<PathBuf> {
    let binary = static_binary()?;
    let dir = cargo::target_dir().join("image");
    let image = pack(&dir, &binary, "dhcp-fastpath", &["run", "--kubernetes"])?;
    fs::copy(&binary, dir.join("dhcp-fastpath"))?;
    let megabytes = fs::metadata(&image)?.len() as f64 / 1e6;
    progress(format_args!("Wrote {} ({megabytes:.1} MB)", image.display()));
    Ok(image)
}

/// Empties `dir`, and leaves `NAME.tar` in it: the image REGISTRY/NAME:VERSION, which runs `binary` as
/// /usr/bin/NAME.
pub fn pack(dir: &Path, binary: &Path, name: &str, args: &[&str]) -> Result<PathBuf> {
    let architecture = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("no image for {other}; build on x86_64 or aarch64"),
    };
    let (root, layout) = (dir.join("root"), dir.join("layout"));
    let _ = fs::remove_dir_all(dir);
    fs::create_dir_all(root.join("usr/bin"))?;
    fs::create_dir_all(layout.join("blobs/sha256"))?;
    fs::copy(binary, root.join("usr/bin").join(name))?;

    let blob = dir.join("blob");
    archive(&root, &["usr"], &blob)?;
    let contents = digest(&blob)?;
    shell::run(Command::new("gzip").args(["-9", "-n"]).arg(&blob))?;
    let layer = store(&layout, &blob.with_extension("gz"), "layer.v1.tar+gzip")?;
    let store_json = |kind, json: Value| {
        fs::write(&blob, json.to_string())?;
        store(&layout, &blob, kind)
    };
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": {
            "Entrypoint": [format!("/usr/bin/{name}")],
            "Cmd": args,
            "Env": ["PATH=/usr/bin"],
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{contents}")]},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": store_json("config.v1+json", config)?,
        "layers": [layer],
    });
    let mut manifest = store_json("manifest.v1+json", manifest)?;
    // containerd imports it under exactly this name, and a kubelet asks for a name with a registry.
    let reference = format!("{REGISTRY}/{name}:{VERSION}");
    manifest["annotations"] = json!({
        "io.containerd.image.name": reference,
        "org.opencontainers.image.ref.name": reference,
    });
    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    fs::write(layout.join("index.json"), index.to_string())?;
    fs::write(layout.join("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}).to_string())?;

    let image = dir.join(format!("{name}.tar"));
    archive(&layout, &["oci-layout", "index.json", "blobs"], &image)?;
    fs::remove_dir_all(root)?;
    fs::remove_dir_all(layout)?;
    Ok(image)
}

/// Only the last step differs from `cargo xtask build`, so the two share what they compile.
pub fn static_binary() -> Result<PathBuf> {
    progress("Building a static dhcp-fastpath");
    shell::run(cargo::cargo().args([
        "rustc",
        "--release",
        "--package=dhcp-fastpath",
        "--bin=dhcp-fastpath",
        "--",
        "-Ctarget-feature=+crt-static",
    ]))?;
    Ok(cargo::target_dir().join("release/dhcp-fastpath"))
}

/// The same files always give the same bytes.
pub fn archive(dir: &Path, members: &[&str], to: &Path) -> Result<()> {
    let fixed = ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner"];
    let mut tar = Command::new("tar");
    tar.args(fixed).arg("--mode=u=rwX,go=rX").arg("-cf").arg(to).arg("-C").arg(dir).args(members);
    shell::run(&mut tar)
}

fn digest(file: &Path) -> Result<String> {
    let line = shell::read(Command::new("sha256sum").arg("--zero").arg(file))?;
    Ok(line.split(' ').next().context("sha256sum printed nothing")?.to_owned())
}

/// Moves `file` among the blobs, and returns its descriptor.
fn store(layout: &Path, file: &Path, kind: &str) -> Result<Value> {
    let (digest, size) = (digest(file)?, fs::metadata(file)?.len());
    fs::rename(file, layout.join("blobs/sha256").join(&digest))?;
    Ok(
        json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{digest}"), "size": size}),
    )
}
