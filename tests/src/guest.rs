//! Virtual machines in QEMU, without hardware acceleration: PXE clients, and nodes on other kernels.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{Host, Lab, Mac, Process, run, tools, wait_within};

/// Emulation is slow, and slower on a busy machine.
const BOOT_PATIENCE: Duration = Duration::from_secs(600);

/// The network driver and what it needs, in the order of loading. A kernel may have some built in.
const MODULES: [&str; 8] = [
    "virtio",
    "virtio_ring",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
];

const NO_ROM: &str = ",romfile=";

#[derive(Clone, Copy, PartialEq)]
pub enum Firmware {
    /// Its network ROM is iPXE.
    SeaBios,
    /// Its own PXE client boots, with no ROM on the NIC.
    Ovmf,
}

/// A machine with one NIC, on one of the router's bridges. Its console is its log.
pub struct Guest {
    pub mac: Mac,
    router: Host,
}

impl Guest {
    pub fn new(lab: &Lab, bridge: &str) -> Self {
        lab.router.ip(&format!("tuntap add tap0 mode tap\nlink set tap0 master {bridge} up"));
        Self { mac: Mac([2, 0, 0, 0xfe, 0, 1]), router: lab.router.clone() }
    }

    pub fn boot_from_network(&self, firmware: Firmware) -> Process {
        let mut qemu = self.qemu(if firmware == Firmware::Ovmf { NO_ROM } else { "" });
        if firmware == Firmware::Ovmf {
            let code = tools::file("bookworm/usr/share/OVMF/OVMF_CODE.fd");
            let variables = self
                .router
                .write("ovmf-variables", fs::read(code.with_file_name("OVMF_VARS.fd")).unwrap());
            qemu.arg("-drive")
                .arg(format!("if=pflash,format=raw,readonly=on,file={}", code.display()));
            qemu.arg("-drive").arg(format!("if=pflash,format=raw,file={}", variables.display()));
            // Newer builds of OVMF start no network stack without a source of randomness.
            qemu.args(["-device", "virtio-rng-pci"]);
        }
        self.router.spawn("console", &mut qemu)
    }

    /// Boots Linux `version` into a shell `script`, with busybox and `dhcp-fastpath` on its PATH.
    pub fn boot_linux(&self, version: &str, script: &str) -> Process {
        let files = files_under(&tools::file(&format!("linux-{version}")));
        let find = |prefix: &str| {
            files
                .iter()
                .find(|path| path.file_name().unwrap().to_string_lossy().starts_with(prefix))
        };
        let modules: Vec<&PathBuf> =
            MODULES.iter().filter_map(|name| find(&format!("{name}.ko"))).collect();
        let initramfs = self.initramfs(&modules, script);
        let mut qemu = self.qemu(NO_ROM);
        qemu.arg("-kernel").arg(find("vmlinuz").unwrap()).arg("-initrd").arg(initramfs);
        self.router.spawn("console", qemu.args(["-append", "console=ttyS0 quiet panic=-1"]))
    }

    fn initramfs(&self, modules: &[&PathBuf], script: &str) -> PathBuf {
        let root = self.router.dir.join("initramfs");
        let add = |from: &Path, to: &str| {
            let to = root.join(to.trim_start_matches('/'));
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::copy(from, to).unwrap();
        };
        add(&tools::tool("busybox"), "bin/busybox");
        add(&tools::product(), "bin/dhcp-fastpath");
        for library in run(Command::new("ldd").arg(tools::product()))
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            add(Path::new(library), library);
        }
        for (order, module) in modules.iter().enumerate() {
            add(module, &format!("modules/{order}/{}", module.file_name().unwrap().display()));
        }
        let init = format!(
            "#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t bpf bpf /sys/fs/bpf
for module in /modules/*/*; do insmod $module; done
{script}"
        );
        fs::write(root.join("init"), init).unwrap();
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755)).unwrap();
        let pack = "find . | busybox cpio -o -H newc >../initramfs.cpio";
        run(self.router.command("sh").args(["-c", pack]).current_dir(&root));
        root.with_extension("cpio")
    }

    fn qemu(&self, rom: &str) -> Command {
        let mut qemu = self.router.tool("qemu-system-x86_64");
        qemu.args(
            "-machine accel=tcg,graphics=off -m 512 -nodefaults -no-user-config -no-reboot -display none -serial stdio"
                .split(' '),
        );
        for firmware in ["share/qemu", "share/seabios", "lib/ipxe/qemu"] {
            qemu.arg("-L").arg(tools::file(&format!("bookworm/usr/{firmware}")));
        }
        qemu.args([
            "-netdev",
            "tap,id=net,ifname=tap0,script=no,downscript=no,vnet_hdr=off",
            "-device",
        ]);
        qemu.arg(format!("virtio-net-pci,netdev=net,mac={},bootindex=1{rom}", self.mac,));
        qemu
    }
}

/// Waits for something that a running guest should bring about.
#[track_caller]
pub fn wait_on(guest: &Process, what: &str, mut happened: impl FnMut() -> bool) {
    wait_within(BOOT_PATIENCE, what, || {
        assert!(guest.is_running(), "the guest ended before {what}");
        happened().then_some(())
    });
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) if !path.is_symlink() => {
            entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect()
        }
        _ => vec![path.into()],
    }
}
