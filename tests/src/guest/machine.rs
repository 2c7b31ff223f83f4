//! A guest that runs Linux, with two NICs on a switch and a shell on a serial line.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{BOOT_PATIENCE, Switch, initramfs, wait_on};
use crate::{Lab, Mac, Process, tools};

/// In the order of loading, as are the drivers'. A kernel may have some built in.
const MODULES: &str = "tls bonding llc stp garp mrp 8021q bridge sch_ingress cls_bpf cls_u32 act_gact \
                       crc32c_generic libcrc32c nfnetlink nf_tables";

#[derive(Clone, Copy, PartialEq)]
pub enum Nic {
    Virtio,
    /// Intel's 82576. It takes the tools of `cargo xtask setup igb`.
    Igb,
}

/// What it takes to have a kind of NIC.
struct Parts {
    qemu: &'static str,
    suite: &'static str,
    device: &'static str,
    /// The end of the name of the kernel's folder.
    flavour: &'static str,
    modules: &'static str,
}

impl Nic {
    fn parts(self) -> Parts {
        match self {
            Self::Virtio => Parts {
                qemu: "qemu-system-x86_64",
                suite: "bookworm",
                device: "virtio-net-pci",
                flavour: "",
                modules: "virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci \
                          failover net_failover virtio_net",
            },
            Self::Igb => Parts {
                qemu: "qemu-system-x86_64-10",
                suite: "trixie",
                device: "igb",
                flavour: "-full",
                modules: "dca i2c-algo-bit igb",
            },
        }
    }
}

/// Its NICs are eth0 and eth1, and start down.
pub struct Machine {
    pub console: Process,
    pub switch: Switch,
    shell: UnixStream,
    monitor: UnixStream,
}

impl Machine {
    /// That of eth0, and so of a bond or a bridge that it joins first.
    pub const MAC: Mac = Mac([2, 0, 0, 0xfe, 0, 1]);

    pub fn boot(lab: &Lab, version: &str, nic: Nic) -> Self {
        let (switch, parts) = (Switch::start(lab), nic.parts());
        let host = &switch.host;
        let files = files_under(&tools::file(&format!("linux-{version}{}", parts.flavour)));
        let find = |prefix: &str| {
            files.iter().find(|it| it.file_name().unwrap().to_string_lossy().starts_with(prefix))
        };
        let names = parts.modules.split(' ').chain(MODULES.split(' '));
        let modules: Vec<_> = names.filter_map(|it| find(&format!("{it}.ko"))).cloned().collect();

        let mut qemu = super::qemu(host, parts.qemu, parts.suite);
        qemu.arg("-kernel").arg(find("vmlinuz").unwrap());
        qemu.arg("-initrd").arg(initramfs::pack(host, &modules));
        let no_ipv6 = u8::from(!lab.has_ipv6());
        qemu.arg("-append").arg(format!(
            "console=ttyS0 quiet panic=-1 ipv6.disable={no_ipv6} bonding.max_bonds=0"
        ));
        for (port, mac) in [Self::MAC, Mac([2, 0, 0, 0xfe, 0, 2])].into_iter().enumerate() {
            qemu.arg("-netdev").arg(format!("{},id=cable{port}", Switch::netdev(port)));
            // An igb's virtual functions take two slots, 16 after its own.
            let (device, slot) = (parts.device, 4 + 2 * port);
            qemu.arg("-device")
                .arg(format!("{device},addr={slot},netdev=cable{port},mac={mac},romfile="));
        }
        let listeners = ["serial", "monitor"].map(|name| {
            let path = host.dir.join(name);
            qemu.arg(format!("-{name}")).arg(format!("unix:{}", path.display()));
            UnixListener::bind(path).unwrap()
        });
        let console = host.spawn("console", &mut qemu);
        let [shell, monitor] = listeners.map(|listener| accept(&listener, &console));

        let machine = Self { console, switch, shell, monitor };
        machine.read_prompt();
        machine.read_answer();
        assert!(machine.run("uname -r").starts_with(&format!("{version}.")));
        machine
    }

    /// Runs shell commands, one a line, and returns what the last printed. Each must succeed.
    #[track_caller]
    pub fn run(&self, lines: &str) -> String {
        let mut printed = String::new();
        for line in lines.lines() {
            let succeeded;
            (succeeded, printed) = self.try_run(line);
            assert!(succeeded, "`{}` failed in the guest: {printed}", line.trim());
        }
        printed
    }

    /// Whether one line succeeds, and what it printed.
    pub fn try_run(&self, line: &str) -> (bool, String) {
        writeln!(&self.shell, "{line}").unwrap();
        self.read_answer()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let printed = self.try_run(line).1;
        serde_json::from_str(&printed).unwrap_or_else(|_| panic!("`{line}` printed {printed}"))
    }

    /// Plugs in or pulls the cable of eth0 or eth1.
    pub fn set_cable(&self, port: usize, is_in: bool) {
        writeln!(&self.monitor, "set_link cable{port} {}", if is_in { "on" } else { "off" })
            .unwrap();
        self.read_prompt();
    }

    fn read_answer(&self) -> (bool, String) {
        let mut printed = String::new();
        for line in BufReader::new(&self.shell).lines() {
            let line = line.expect("the guest's shell does not answer");
            match line.strip_prefix("status: ") {
                Some(status) => return (status == "0", printed.trim().into()),
                None => printed.extend([&line, "\n"]),
            }
        }
        panic!("the guest ended: {printed}")
    }

    fn read_prompt(&self) {
        let (mut printed, mut byte) = (Vec::new(), [0]);
        while !printed.ends_with(b"(qemu) ") {
            (&self.monitor).read_exact(&mut byte).expect("QEMU's monitor does not answer");
            printed.extend(byte);
        }
    }
}

fn accept(listener: &UnixListener, qemu: &Process) -> UnixStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    wait_on(qemu, "QEMU has connected", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (stream, _) = accepted.unwrap();
    stream.set_read_timeout(Some(BOOT_PATIENCE)).unwrap();
    stream
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) if !path.is_symlink() => {
            entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect()
        }
        _ => vec![path.into()],
    }
}
