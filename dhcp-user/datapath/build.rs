//! Compiles the XDP programs, which the library embeds.
//!
//! aya-build would do this, but it fixes the compiler's flags, and the programs need one more.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const RUSTFLAGS: [&str; 3] = [
    "-Clink-arg=--btf",
    // Packet fields are unaligned. Without this LLVM moves them a byte at a time.
    "-Clink-arg=--cpu-features=+alu32,+allows-misaligned-mem-access",
    "-Ctarget-cpu=v3",
];

fn main() -> ExitCode {
    let var = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let target = if var("CARGO_CFG_TARGET_ENDIAN") == "big" { "bpfeb" } else { "bpfel" };
    let target = format!("{target}-unknown-none");
    let target_dir = PathBuf::from(var("OUT_DIR")).join("ebpf");
    println!("cargo::rerun-if-changed=../../dhcp-ebpf");
    println!("cargo::rustc-env=EBPF_DIR={}", target_dir.join(&target).join("ebpf").display());

    let output = Command::new(var("CARGO"))
        .args(["build", "--package=dhcp-ebpf", "--bins", "--features=programs", "--profile=ebpf"])
        .args(["-Zbuild-std=core", "--target", &target, "--target-dir"])
        .arg(&target_dir)
        // The BPF target has no prebuilt `core`, and building it is unstable.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
        // An incremental build is optimised differently, and takes more stack than Linux 6.1 allows.
        .env("CARGO_INCREMENTAL", "0")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .output()
        .expect("cargo runs");
    if output.status.success() {
        return ExitCode::SUCCESS;
    }
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    println!(
        "cargo::error=the XDP program did not build. It needs `rustup component add rust-src` and \
         `cargo install bpf-linker --version 0.10.4 --locked`; `cargo xtask build` does both"
    );
    ExitCode::FAILURE
}
