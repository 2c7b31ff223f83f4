//! Real firmware boots through the relay and TFTP to an iPXE script.

use std::fs;

use dhcp_lab::{
    guest::{Firmware, Guest, wait_on},
    *,
};
use serde_json::{Value, json};

#[test]
fn seabios_boots_and_boots_again_with_daemon_and_kea_stopped() {
    let rack = Rack::start(config());
    rack.boot(Firmware::SeaBios);

    rack.stop_daemon_and_kea();
    rack.boot(Firmware::SeaBios);
}

#[test]
fn ovmf_chains_ipxe_unseen_by_kea_and_boots_again_with_daemon_and_kea_stopped() {
    let rack = Rack::start(config());
    let at_kea = rack.site.kea.host.wire();

    let boot = rack.boot(Firmware::Ovmf);

    let from_ipxe = |frame: &Frame| frame.option(77) == Some(b"iPXE");
    assert!(boot.iter().any(|frame| frame.file() == "ipxe.efi"));
    assert!(boot.iter().any(|frame| from_ipxe(frame)
        && frame.is(MessageType::Request)
        && frame.option(61).is_some()));
    assert!(
        at_kea.frames().iter().any(|frame| frame.client() == rack.guest.mac),
        "the first exchange is Kea's"
    );
    assert!(!at_kea.frames().iter().any(from_ipxe), "iPXE reached Kea: {:#?}", at_kea.frames());

    rack.stop_daemon_and_kea();
    rack.boot(Firmware::Ovmf);
}

#[test]
fn ovmf_sent_to_port_4011_gets_its_file_there() {
    // Told `PXEClient`, the firmware asks port 4011 of the next server for its file.
    let mut config = config();
    config["subnet4"][0]["next-server"] = json!(SERVED);
    config["client-classes"][2]["test"] = "option[93].hex == 0x0007 and not member('ipxe')".into();
    config["client-classes"][2]["option-data"] =
        json!([{"name": "vendor-class-identifier", "data": "PXEClient"}]);
    let mut rack = Rack::start(config);
    rack.tftp = tftp_server(&rack.site.node.host);

    let boot = rack.boot(Firmware::Ovmf);

    let request = boot.iter().find(|frame| frame.destination.port() == 4011 && !frame.is_reply());
    let request = request.expect("a request to port 4011");
    let reply = boot
        .iter()
        .find(|frame| frame.source.port() == 4011 && frame.is_reply())
        .expect("its reply");
    assert_eq!((reply.source, reply.destination), (request.destination, request.source));
    assert_eq!(reply.file(), "ipxe.efi");
}

/// The reference site, with a class that ends the chain.
fn config() -> Value {
    let mut config = site::config(3600);
    let ipxe =
        json!({"name": "ipxe", "test": "option[77].hex == 'iPXE'", "boot-file-name": "boot.ipxe"});
    config["client-classes"].as_array_mut().unwrap().insert(0, ipxe);
    config
}

struct Rack {
    tftp: Process,
    _relay: Process,
    guest: Guest,
    site: Site,
}

impl Rack {
    fn start(config: Value) -> Self {
        let site = Site::with_config(config, &[]);
        let tftp = tftp_server(&site.lab.server("tftp", site::TFTP));
        Self { tftp, _relay: site.lab.relay(SERVED), guest: Guest::new(&site.lab, "lan13"), site }
    }

    /// Boots the guest until its script has run, and returns the DHCP that crossed the core.
    fn boot(&self, firmware: Firmware) -> Vec<Frame> {
        let scripts_run = || self.tftp.log().matches("/script-ran to 198.18.13.").count();
        let (before, wire) = (scripts_run(), self.site.lab.router.wire());
        let console = self.guest.boot_from_network(firmware);
        wait_on(&console, "the iPXE script has run", || scripts_run() > before);
        wire.frames()
    }

    fn stop_daemon_and_kea(&self) {
        self.site.node.daemon().freeze();
        self.site.kea.process().freeze();
    }
}

pub fn tftp_server(host: &Host) -> Process {
    host.write("ipxe.efi", fs::read(tools::file("bookworm/boot/ipxe.efi")).unwrap());
    host.write("boot.ipxe", "#!ipxe\nimgfetch script-ran\nshell\n");
    host.write("script-ran", "yes");
    let mut dnsmasq = host.tool("dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--enable-tftp"]);
    let server = host.spawn("tftp", dnsmasq.arg(format!("--tftp-root={}", host.dir.display())));
    server.wait_for_log("TFTP root");
    server
}
