//! Fetches the toolchain and the lab's tools. Every tool ends up as `bin/NAME` in the tools folder.

mod conda;
mod debian;
mod kubernetes;
mod linters;
mod release;
mod toolchain;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use self::debian::Suite;
use crate::shell::{self, progress};

/// A group of tools that is fetched as one.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Tools {
    Core,
    Peers,
    NewerKea,
    Kea6,
    NewerKea6,
    Postgres,
    Qemu,
    Igb,
    Kubernetes,
    Helm,
    Prometheus,
    Cluster,
    Linters,
}

pub fn tools_dir() -> PathBuf {
    env::var_os("DHCP_LAB_TOOLS").map_or(shell::workspace().join("target/lab"), PathBuf::from)
}

pub fn prepare(groups: &[Tools]) -> Result<()> {
    let dir = tools_dir();
    fs::create_dir_all(dir.join("bin"))
        .with_context(|| format!("cannot create {}", dir.display()))?;
    let dir = dir.canonicalize()?;
    // Several checkouts may share the folder.
    let lock = File::create(dir.join("lock"))?;
    lock.lock()?;

    toolchain::rust_src(&dir)?;
    toolchain::bpf_linker()?;
    for group in groups {
        let (name, contents) = group.describe();
        let stamp = dir.join(format!("{name}.done"));
        if fs::read_to_string(&stamp).is_ok_and(|done| done == contents) {
            continue;
        }
        progress(format_args!("Unpacking {contents}"));
        group.fetch(&dir).with_context(|| format!("cannot fetch {contents}"))?;
        fs::write(stamp, contents)?;
    }
    Ok(())
}

impl Tools {
    /// What the tests need.
    pub const LAB: [Self; 10] = [
        Self::Core,
        Self::Peers,
        Self::NewerKea,
        Self::Kea6,
        Self::NewerKea6,
        Self::Postgres,
        Self::Qemu,
        Self::Kubernetes,
        Self::Helm,
        Self::Prometheus,
    ];

    /// The group's name and contents. A group is fetched again when the latter changes.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Core => ("core", "Kea 2.2, dhcrelay, dhclient, bpftool, ip and ethtool"),
            Self::Peers => (
                "peers",
                "udhcpc, dhcpcd, dnsmasq, ISC dhcpd, perfdhcp, nft, openssl, setpriv and tshark",
            ),
            Self::NewerKea => ("newer-kea", "Kea 2.6 and 3.0"),
            Self::Kea6 => ("kea6", "kea-dhcp6 2.2"),
            Self::NewerKea6 => ("newer-kea6", "kea-dhcp6 2.6 and 3.0"),
            Self::Postgres => ("postgres", "PostgreSQL 15, and Kea's schema for it"),
            Self::Qemu => ("qemu", "QEMU, iPXE, OVMF, and Linux 6.1 and 6.12"),
            Self::Igb => ("igb", "QEMU 10, and Linux 6.1 and 6.12 with the igb driver"),
            Self::Kubernetes => {
                ("kubernetes", "etcd, kube-apiserver, kube-proxy, kubectl and kustomize")
            }
            Self::Cluster => {
                ("cluster", "the kubelet, the controllers, containerd, runc, CNI plugins and BIRD")
            }
            Self::Helm => ("helm", "Helm"),
            Self::Prometheus => ("prometheus", "promtool"),
            Self::Linters => ("linters", "cargo-deny and actionlint"),
        }
    }

    fn fetch(self, dir: &Path) -> Result<()> {
        match self {
            Self::Core => {
                let bookworm = Suite::open(dir, "bookworm")?;
                unpack_kea(&bookworm, "2.2")?;
                bookworm.unpack(&[
                    "isc-dhcp-relay",
                    "isc-dhcp-client",
                    "bpftool",
                    "iproute2",
                    "ethtool",
                ])?;
                bookworm.expose(&["dhcrelay", "dhclient", "bpftool", "ip", "ethtool"])
            }
            Self::Peers => {
                let bookworm = Suite::open(dir, "bookworm")?;
                bookworm.unpack(&[
                    "busybox-static",
                    "dhcpcd-base",
                    "dnsmasq-base",
                    "isc-dhcp-server",
                ])?;
                bookworm.unpack(&["kea-admin", "nftables", "openssl", "tshark", "util-linux"])?;
                bookworm.expose(&[
                    "dhcpcd", "dnsmasq", "dhcpd", "perfdhcp", "nft", "openssl", "setpriv", "tshark",
                ])?;
                bookworm.expose_directly("busybox")
            }
            Self::NewerKea => {
                unpack_kea(&Suite::open(dir, "trixie")?, "2.6")?;
                unpack_kea(&Suite::open(dir, "forky")?, "3.0")
            }
            Self::Kea6 => unpack_kea6(&Suite::open(dir, "bookworm")?, "2.2"),
            Self::NewerKea6 => {
                unpack_kea6(&Suite::open(dir, "trixie")?, "2.6")?;
                unpack_kea6(&Suite::open(dir, "forky")?, "3.0")
            }
            Self::Postgres => {
                let bookworm = Suite::open(dir, "bookworm")?;
                bookworm.unpack(&["postgresql-15", "postgresql-client-15", "kea-admin"])?;
                bookworm.expose(&["postgres", "psql"])?;
                bookworm.expose_in_place("initdb")
            }
            Self::Qemu => {
                let bookworm = Suite::open(dir, "bookworm")?;
                bookworm.unpack(&[
                    "qemu-system-x86",
                    "qemu-system-common",
                    "qemu-system-data",
                    "seabios",
                ])?;
                bookworm.unpack(&["ipxe", "ipxe-qemu", "ovmf"])?;
                bookworm.expose(&["qemu-system-x86_64"])?;
                bookworm.unpack_kernel("linux-image-cloud-amd64", "6.1", "linux-6.1")?;
                let trixie = Suite::open(dir, "trixie")?;
                trixie.unpack_kernel("linux-image-cloud-amd64", "6.12", "linux-6.12")
            }
            // QEMU emulates igb from version 8, and the cloud kernels have no driver for it.
            Self::Igb => {
                let (bookworm, trixie) =
                    (Suite::open(dir, "bookworm")?, Suite::open(dir, "trixie")?);
                trixie.unpack(&[
                    "qemu-system-x86",
                    "qemu-system-common",
                    "qemu-system-data",
                    "seabios",
                ])?;
                trixie.expose_as("qemu-system-x86_64", "qemu-system-x86_64-10")?;
                bookworm.unpack_kernel("linux-image-amd64", "6.1", "linux-6.1-full")?;
                trixie.unpack_kernel("linux-image-amd64", "6.12", "linux-6.12-full")
            }
            Self::Kubernetes => kubernetes::fetch_api(dir),
            Self::Helm => kubernetes::fetch_helm(dir),
            Self::Cluster => {
                let bookworm = Suite::open(dir, "bookworm")?;
                bookworm.unpack(&["bird2", "containerd", "containernetworking-plugins", "runc"])?;
                bookworm.expose(&["bird", "birdc"])?;
                // The shim and runc start /proc/self/exe again, which behind a script is the loader.
                for program in ["containerd", "containerd-shim-runc-v2", "ctr", "runc"] {
                    bookworm.expose_directly(program)?;
                }
                kubernetes::fetch_rest(dir)
            }
            Self::Prometheus => {
                let bookworm = Suite::open(dir, "bookworm")?;
                bookworm.unpack(&["prometheus"])?;
                bookworm.expose(&["promtool"])
            }
            Self::Linters => linters::fetch(dir),
        }
    }
}

fn unpack_kea(suite: &Suite, version: &str) -> Result<()> {
    suite.unpack(&["kea-dhcp4-server", "kea-ctrl-agent", "kea-common"])?;
    ["kea-dhcp4", "kea-ctrl-agent"]
        .iter()
        .try_for_each(|name| suite.expose_as(name, &format!("{name}-{version}")))
}

fn unpack_kea6(suite: &Suite, version: &str) -> Result<()> {
    suite.unpack(&["kea-dhcp6-server", "kea-common"])?;
    suite.expose_as("kea-dhcp6", &format!("kea-dhcp6-{version}"))
}

/// Makes `bin/NAME` a link to `program`.
fn link(dir: &Path, name: &str, program: &Path) -> Result<()> {
    let link = dir.join("bin").join(name);
    let _ = fs::remove_file(&link);
    Ok(std::os::unix::fs::symlink(program, link)?)
}
