//! What building the XDP program takes beyond stable Rust.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};

use super::conda;
use crate::{
    cargo::cargo,
    shell::{self, progress},
};

/// Later versions no longer use rustc's own LLVM.
const BPF_LINKER: &str = "0.10.4";

pub fn rust_src(tools: &Path) -> Result<()> {
    let rustlib = Path::new(&shell::read(Command::new("rustc").args(["--print", "sysroot"]))?)
        .join("lib/rustlib");
    if rustlib.join("src/rust/library/core").exists() {
        return Ok(());
    }
    progress("Adding rust-src to the toolchain");
    match shell::read(Command::new("rustup").args(["component", "add", "rust-src"])) {
        Ok(_) => return Ok(()),
        Err(_) if conda::available() => progress("rustup cannot fetch it; trying conda-forge"),
        Err(error) => {
            return Err(error.context("rust-src is missing: install it for this toolchain"));
        }
    }
    let version = shell::read(Command::new("rustc").arg("--version"))?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let prefix = tools.join("rust-src");
    conda::unpack(&prefix, &[&format!("rust-src={version}")])?;
    shell::run(Command::new("cp").arg("-rL").arg(prefix.join("lib/rustlib/src")).arg(rustlib))
}

pub fn bpf_linker() -> Result<()> {
    if shell::on_path("bpf-linker").is_some() {
        return Ok(());
    }
    progress(format_args!("Installing bpf-linker {BPF_LINKER} (about three minutes)"));
    shell::run(cargo().args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER]))
}
