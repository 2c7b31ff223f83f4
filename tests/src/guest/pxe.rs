//! A guest that boots from the network.

use std::fs;

use crate::{Host, Lab, Mac, Process, tools};

#[derive(Clone, Copy, PartialEq)]
pub enum Firmware {
    /// Its network ROM is iPXE.
    SeaBios,
    /// Its own PXE client boots, with no ROM on the NIC.
    Ovmf,
    /// The same, with PXE over IPv4 turned off, which it would try first.
    OvmfOverIpv6,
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
        let mut qemu = super::qemu(&self.router, "qemu-system-x86_64", "bookworm");
        qemu.arg("-L").arg(tools::file("bookworm/usr/lib/ipxe/qemu"));
        qemu.args(["-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no,vnet_hdr=off"]);
        let rom = if firmware == Firmware::SeaBios { "" } else { ",romfile=" };
        qemu.arg("-device")
            .arg(format!("virtio-net-pci,netdev=net,mac={},bootindex=1{rom}", self.mac));
        if firmware == Firmware::OvmfOverIpv6 {
            qemu.args(["-fw_cfg", "name=opt/org.tianocore/IPv4PXESupport,string=no"]);
        }
        if firmware != Firmware::SeaBios {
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
}
