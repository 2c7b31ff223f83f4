//! The real DHCPv6 programs and their maps. Test runs reach them as frames do, through the IPv4 ones.

use std::net::SocketAddrV6;
use std::path::{Path, PathBuf};

use aya::programs::Xdp;
use dhcp_config::running::with_version;
use dhcp_config::v6::{Site, compile};
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::v6::LeaseMaps;
use dhcp_datapath::{Datapath, NodeMaps};
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION};
use dhcp_ebpf::reason::Outcome;
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Duid, Identity, Lease};
use dhcp_ebpf::v6::wire::recognise;
use dhcp_engine::publish::ConfigStore;
use dhcp_engine::v6::host::{HostMaps, new_work};
use dhcp_engine::v6::maps::LeaseMap;
use serde_json::{Value, json};
use zerocopy::FromZeros;

use crate::Lab;
use crate::bytecode::{NODE_MAC, ROUTER_MAC, Run, counted, open, test_run};
use crate::lab::mount_new;
use crate::v6::{self, Client, Frame, Kind, Message, SERVED, SERVER_PORT, code, site::ROUTER};

/// Those of an HA pair.
pub const SERVER_IDS: [&[u8]; 2] = [b"\0\x02\0\0\x09\xbfprimary", b"\0\x03\0\x01second"];

pub struct Bytecode6 {
    pub program: Xdp,
    pub leases: LeaseMaps,
    pub maps: NodeMaps,
    pub datapath: Datapath,
    pub folder: PathBuf,
    site: Site,
}

impl Bytecode6 {
    /// Loads the programs with Kea's `config`, as if just synced by a daemon that keeps running.
    pub fn load(lab: &Lab, config: &Value) -> Self {
        let folder = tempfile::tempdir_in(lab.dir()).unwrap().keep();
        mount_new("bpf", &folder);
        let mut datapath = Datapath::open(&folder, 1, Some(1024)).unwrap();
        datapath.load().unwrap();
        datapath.pin().unwrap();
        let text = with_version(&json!({"Dhcp6": config}).to_string(), "3.0.0");
        let site = compile(&[&text]).unwrap();
        datapath.config_maps6().unwrap().write(&site.tables, 1).unwrap();
        let control = Control { layout_version: LAYOUT_VERSION, ..Control::new_zeroed() };
        datapath.node_maps().unwrap().set_control(&control).unwrap();

        let mut bytecode = Self::on(datapath, &folder, site);
        let (sync_deadline_ms, heartbeat_ms) = (u64::MAX, u64::MAX);
        let control = Control { generation: 1, sync_deadline_ms, heartbeat_ms, ..control };
        bytecode.maps.set_control(&control).unwrap();
        let mut identity = Identity { served: [SERVED.octets(); _], ..Identity::new_zeroed() };
        identity.servers[..2].copy_from_slice(&SERVER_IDS.map(|id| Duid::new(id).unwrap()));
        bytecode.leases.set_identity(&identity);
        bytecode
    }

    fn on(datapath: Datapath, folder: &Path, site: Site) -> Self {
        let (leases, maps) = (datapath.lease_maps6().unwrap(), datapath.node_maps6().unwrap());
        Self { program: open(folder), leases, maps, datapath, folder: folder.into(), site }
    }

    /// Replaces the config, as the next generation.
    pub fn publish(&mut self, site: Site) {
        let generation = self.maps.control().unwrap().generation + 1;
        let mut config_maps = self.datapath.config_maps6().unwrap();
        config_maps.write(&site.tables, generation).unwrap();
        self.control(|control| control.generation = generation);
        config_maps.delete_others(generation);
        self.site = site;
    }

    /// As a new daemon does it. `meanwhile` gets the old entry program after each step.
    pub fn restart(self, max_leases: u32, meanwhile: impl Fn(&Xdp)) -> Self {
        let Self { program, datapath, folder, site, .. } = self;
        drop(datapath);
        meanwhile(&program);
        let mut datapath = Datapath::open(&folder, 1, Some(max_leases)).unwrap();
        datapath.load().unwrap();
        meanwhile(&program);
        datapath.pin().unwrap();
        meanwhile(&program);
        Self::on(datapath, &folder, site)
    }

    pub fn control(&mut self, change: impl FnOnce(&mut Control)) {
        let mut control = self.maps.control().unwrap();
        change(&mut control);
        self.maps.set_control(&control).unwrap();
    }

    /// Gives each IA of `client` its `n`th address or /56 of the reference site's LAN 13, with `left`
    /// of `lifetime` seconds to go. Returns the Reply in which Kea would have named them.
    pub fn lease(&mut self, client: &Client, n: u16, lifetime: u32, left: u32) -> Message {
        let mut n = u128::from(n);
        let reply = client.solicit().into_kind(Kind::REPLY).with(code::SERVER_ID, SERVER_IDS[0]);
        reply.map_ias(|ia| {
            let (bits, prefix_len) = match ia.is_prefix {
                true => (0x2001_0db8_1300 << 80 | n << 72, Some(56)),
                false => (0x2001_0db8_0013 << 80 | 0x1000 | n, None),
            };
            let lease = Lease {
                address: bits.to_be_bytes(),
                expires_ms: now_ms() + u64::from(left) * 1000,
                subnet: 13,
                lifetime,
                client: Duid::new(&client.duid).unwrap(),
                iaid: ia.iaid.to_be_bytes(),
                prefix_len: prefix_len.map_or(0, u32::from),
                ..Lease::new_zeroed()
            };
            assert!(self.leases.put(&lease.sealed()));
            self.leases.set_client(lease.ia_key(), Some(lease.address));
            let (address, options) = (bits.into(), Vec::new());
            ia.leases = vec![v6::Lease { address, prefix_len, preferred: 0, valid: 0, options }];
            n += 1;
        })
    }

    pub fn change_leases(&mut self, change: impl Fn(&mut Lease)) {
        for mut lease in Vec::from_iter(self.leases.iter()) {
            change(&mut lease);
            assert!(self.leases.put(&lease.sealed()));
        }
    }

    /// A test run at XDP, with the outcome that the kernel counted. `None` is other traffic.
    pub fn run(&self, frame: &[u8]) -> (Run, Option<Outcome>) {
        counted(&self.maps, || test_run(&self.program, frame))
    }

    /// What the host's build of the decision makes of a frame.
    pub fn on_host(&self, frame: &[u8]) -> (Option<Outcome>, Box<Work>) {
        const LOOPBACK: u32 = 1;
        let (control, identity) = (self.maps.control().unwrap(), self.leases.identity());
        let maps = HostMaps { tables: &self.site.tables, leases: Some(&self.leases) };
        let mut work = new_work();
        let outcome = recognise(frame, &control, &identity, LOOPBACK).map(|arrival| {
            work.request.load(frame, arrival);
            decide(&mut work, &maps, &control, &identity, now_ms())
        });
        (outcome, work)
    }
}

/// The frame in which a UDP payload reaches the program from a relay's `port`.
pub fn arriving_from(port: u16, payload: &[u8]) -> Vec<u8> {
    let ends = [(ROUTER, port), (SERVED, SERVER_PORT)];
    let ends = ends.map(|(address, port)| SocketAddrV6::new(address, port, 0, 0));
    Frame::encode([ROUTER_MAC, NODE_MAC], ends, payload)
}

pub fn arriving(request: &Message) -> Vec<u8> {
    arriving_from(SERVER_PORT, &request.encode())
}

/// Puts an extension header of this `kind` first. `rest` is all of it but its first byte.
pub fn with_extension(frame: &[u8], kind: u8, rest: &[u8]) -> Vec<u8> {
    const NEXT_HEADER_AT: usize = Frame::IP_AT + 6;
    let (headers, payload) = frame.split_at(Frame::UDP_AT);
    let mut frame = [headers, &[headers[NEXT_HEADER_AT]], rest, payload].concat();
    let len = (frame.len() - Frame::UDP_AT) as u16;
    frame[Frame::IP_AT + 4..NEXT_HEADER_AT].copy_from_slice(&len.to_be_bytes());
    frame[NEXT_HEADER_AT] = kind;
    frame
}

pub fn with_tag(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}
