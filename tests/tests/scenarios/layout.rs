//! The pinned maps outlive the daemon, so a released layout must never change, and an upgrade
//! must take it over.
//!
//! `tests/layouts` has each version as the kernel describes it.

use std::fs;
use std::path::Path;

use aya::maps::MapInfo;
use dhcp_datapath::{Datapath, LeaseMaps, NodeMaps};
use dhcp_ebpf::maps::{Control, LAYOUT_VERSION, Lease};
use dhcp_ebpf::reason::{OUTCOMES, Reason, outcome_at};
use dhcp_ebpf::v6::maps::Lease as Lease6;
use dhcp_engine::leases::LeaseMap;
use dhcp_lab::bytecode::BatchMap;
use dhcp_lab::bytecode6::Bytecode6;
use dhcp_lab::*;
use serde_json::Value;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::LONG;
use crate::lifecycle::assert_each_is_answered;

const LAST_RELEASED: u32 = 1;
/// The default of `--max-leases`.
const MAX_LEASES: u32 = 65_536;

#[test]
fn the_maps_have_the_layout_that_their_version_stands_for() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let mut lines = describe_maps(&node.host, &node.pin_path);
    // What the bytes mean, where no type says it.
    let outcomes =
        (0..OUTCOMES).filter_map(outcome_at).map(|it| it.map_or_else(Reason::label, |()| "hit"));
    lines.push(format!("outcomes: {}", Vec::from_iter(outcomes).join(" ")));
    let counting = Vec::from_iter((0..=255).cycle().take(size_of::<Lease>()));
    lines.push(format!(
        "seal of the bytes 0, 1, 2 and on: {}",
        Lease::read_from_bytes(&counting).unwrap().digest()
    ));
    assert_is_known(&lines, "");
}

#[test]
fn so_have_the_maps_of_dhcpv6() {
    let lab = Lab::new();
    let bytecode = Bytecode6::load(&lab, &v6::site::config(1200));
    let mut lines = describe_maps(&lab.router, &dhcp_datapath::v6::folder(&bytecode.folder));
    let counting = Vec::from_iter(0..size_of::<Lease6>() as u8);
    let lease = Lease6::read_from_bytes(&counting).unwrap();
    lines.push(format!("seal of the bytes 0, 1, 2 and on: {}", lease.digest()));
    lines.push(format!("their key in clients: {}", lease.ia_key()));
    assert_is_known(&lines, "-ipv6");
}

fn assert_is_known(lines: &[String], suffix: &str) {
    let path = tools::workspace().join(format!("tests/layouts/{LAYOUT_VERSION}{suffix}.txt"));
    let (known, found) = (fs::read_to_string(&path).unwrap_or_default(), lines.join("\n") + "\n");
    let cure = match LAYOUT_VERSION {
        ..=LAST_RELEASED => "is released: raise LAYOUT_VERSION, and migrate from it",
        _ => "is still open: save the lines above as its file",
    };
    assert!(known == found, "{found}\nThis differs from {}, which {cure}.", path.display());
}

#[test]
fn an_upgrade_from_layout_1_loses_nothing_in_a_ride_out() {
    let mut outage = Outage::start();
    wait_until("the ride-out", || control(&outage.site.node).ride_out == 1);
    outage.site.node.kill();
    let (before, maps_before) = (control(&outage.site.node), other_maps(&outage.site.node));
    outage.pin_layout_1(MAX_LEASES, 1);

    outage.assert_a_start_keeps_the_leases();

    let node = &outage.site.node;
    let after = control(node);
    assert_eq!(other_maps(node), maps_before);
    assert_eq!((after.generation, after.ride_out), (before.generation, 1));
    assert!(after.sync_deadline_ms >= before.sync_deadline_ms);
    wait_until("the deadline to move on", || {
        control(node).sync_deadline_ms > after.sync_deadline_ms
    });

    let address = outage.idle.1.ciaddr.to_string();
    let json = |command: &str| -> Value {
        serde_json::from_str(&run(node.cli(command).args(["--json", &address]))).unwrap()
    };
    assert_eq!(node.status()["leases"], 2);
    assert_eq!(json("leases")[0]["host_name"], "idle");
    assert_eq!(json("explain")[0]["subnet"], 14);
}

#[test]
fn an_upgrade_from_layout_1_may_change_max_leases() {
    let mut outage = Outage::start();
    outage.pin_layout_1(1000, 1);

    outage.assert_a_start_keeps_the_leases();
}

#[test]
fn an_upgrade_that_died_after_raising_the_version_is_finished_by_the_next_start() {
    let mut outage = Outage::start();
    outage.pin_layout_1(MAX_LEASES, LAYOUT_VERSION);
    let refusal = String::from_utf8(output(&mut outage.site.node.cli("leases")).stderr).unwrap();
    assert!(refusal.contains("is unfinished; start the daemon"), "{refusal}");

    outage.assert_a_start_keeps_the_leases();
}

#[test]
fn an_upgrade_that_died_between_pinning_leases_and_clients_is_finished_by_the_next_start() {
    let mut outage = Outage::start();
    outage.site.node.kill();
    replace_pin(&outage.site.node, "clients", "key 12 value 4 entries 1000");

    outage.assert_a_start_keeps_the_leases();
}

/// The release of layout 1 adopts every map if it finds version 1, and otherwise builds its own.
#[test]
fn a_rollback_finds_version_1_only_beside_leases_of_layout_1() {
    let mut outage = Outage::start();
    outage.pin_layout_1(MAX_LEASES, 1);
    let node = &outage.site.node;
    let found = || {
        let control: Value = serde_json::from_str(&node.dump("control")).unwrap();
        (control[0]["value"]["layout_version"] == 1, info(node, "leases").value_size() == 152)
    };

    let mut datapath = Datapath::open(&node.pin_path, MAX_LEASES, None).unwrap();
    datapath.load().unwrap();
    assert_eq!(found(), (true, true));

    datapath.pin().unwrap();
    assert_eq!(found(), (false, false));
}

/// A site whose Kea is down, so that only the maps can bring a lease through an upgrade.
struct Outage {
    site: Site,
    /// The renewal of a client that keeps asking.
    busy: Request,
    /// A client that asks only before and afterwards, and its renewal.
    idle: (Client, Request),
    /// What the idle client's lease should be after the next start.
    expected: Lease,
}

impl Outage {
    fn start() -> Self {
        let mut site = Site::start(LONG, &[]);
        let idle = Client::new(2).on_lan(14).with(61, b"\0second").with(12, "idle");
        let (busy, renewal) = (site.node.settle(&Client::new(1)), site.node.settle(&idle));
        site.node.hit(&renewal);
        site.kea.kill();
        site.node.can_sync = false;
        let maps = LeaseMaps::pinned(&site.node.pin_path).unwrap();
        let expected = maps.get(renewal.ciaddr.octets()).unwrap();
        Self { site, busy, idle: (idle, renewal), expected }
    }

    /// Kills the daemon, and pins its leases as layout 1 has them, with a torn one among them. The
    /// attached program keeps the map that was pinned, and so stands in for the old release's.
    fn pin_layout_1(&mut self, max_leases: u32, layout_version: u32) {
        self.site.node.kill();
        let node = &self.site.node;
        let mut maps = NodeMaps::pinned(&node.pin_path).unwrap();
        let leases = Vec::from_iter(LeaseMaps::pinned(&node.pin_path).unwrap().iter());

        replace_pin(node, "clients", &format!("key 12 value 4 entries {max_leases}"));
        let old = replace_pin(node, "leases", &format!("key 4 value 152 entries {max_leases}"));
        for lease in &leases {
            old.update(&lease.address, &in_layout_1(lease));
        }
        let mut torn = in_layout_1(&Lease { address: [198, 18, 13, 200], ..leases[0] });
        torn[151] ^= 1;
        old.update(&[198, 18, 13, 200], &torn);
        maps.set_control(&Control { layout_version, ..maps.control().unwrap() }).unwrap();
        (self.expected.granted_until, self.expected.ordinary) = (0, 0);
        self.expected.memo.zero();
    }

    fn assert_a_start_keeps_the_leases(&mut self) {
        let program = |node: &Node| node.xdp()["prog"]["id"].take();
        let first_program = program(&self.site.node);

        assert_each_is_answered(&mut self.site, &self.busy, Node::restart);

        let (node, (client, renewal)) = (&self.site.node, &self.idle);
        assert_ne!(program(node), first_program, "the program was not swapped");
        let maps = LeaseMaps::pinned(&node.pin_path).unwrap();
        assert_eq!(maps.iter().count(), 2);
        assert_eq!(maps.get(renewal.ciaddr.octets()), Some(self.expected));
        assert_eq!(["leases", "clients"].map(|map| info(node, map).max_entries()), [MAX_LEASES; 2]);
        assert_eq!(node.hit(renewal).option(12), Some(&b"idle"[..]));
        assert_eq!(node.hit(&client.discover()).yiaddr(), renewal.ciaddr);
    }
}

/// The value that `tests/layouts/1.txt` describes.
fn in_layout_1(lease: &Lease) -> Vec<u8> {
    let fields = [
        lease.answered_at.as_bytes(),
        &[0; 4],
        &lease.address,
        lease.subnet.as_bytes(),
        lease.expires_ms.as_bytes(),
        lease.lifetime.as_bytes(),
        lease.link.as_bytes(),
        lease.witnessed.as_bytes(),
        lease.names_digest.as_bytes(),
        &lease.mac,
        &[lease.client_id_len, lease.shares_mac],
        &lease.client_id,
        &lease.names,
    ];
    let mut bytes = fields.concat();
    let seal = seal_of_layout_1(&bytes);
    bytes[4..8].copy_from_slice(seal.as_bytes());
    bytes
}

fn seal_of_layout_1(value: &[u8]) -> u32 {
    let mut sum = 0_u64;
    for (i, word) in (1_u64..).zip(value[8..].as_chunks().0) {
        let word = u64::from_ne_bytes(*word);
        let multiplier = i.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) | 1;
        sum = sum.wrapping_add((word ^ word >> 32).wrapping_mul(multiplier));
    }
    (sum >> 32) as u32 ^ sum as u32
}

#[test]
fn these_tests_seal_a_lease_as_layout_1_did() {
    let known = fs::read_to_string(tools::workspace().join("tests/layouts/1.txt")).unwrap();
    let seal = seal_of_layout_1(&Vec::from_iter(0..152));
    assert!(known.ends_with(&format!("seal of the bytes 0, 1, 2 and on: {seal}\n")));
}

/// Pins an empty hash map in place of `name`.
fn replace_pin(node: &Node, name: &str, sizes: &str) -> BatchMap {
    let pin = node.pin_path.join(name);
    fs::remove_file(&pin).unwrap();
    let words = format!("type hash {sizes} name {name}");
    run(node.host.tool("bpftool").args(["map", "create"]).arg(&pin).args(words.split(' ')));
    BatchMap::open(&pin)
}

fn control(node: &Node) -> Control {
    NodeMaps::pinned(&node.pin_path).unwrap().control().unwrap()
}

fn info(node: &Node, map: &str) -> MapInfo {
    MapInfo::from_pin(node.pin_path.join(map)).unwrap()
}

/// The name and the kernel's id of each map but `leases` and `clients`.
fn other_maps(node: &Node) -> Vec<(String, u32)> {
    let replaced = ["leases", "clients", "plans", "memos"];
    let others =
        pinned_maps(&node.pin_path).into_iter().filter(|map| !replaced.contains(&map.as_str()));
    others.map(|map| (map.clone(), info(node, &map).id())).collect()
}

fn pinned_maps(folder: &Path) -> Vec<String> {
    let pins = fs::read_dir(folder).unwrap();
    let mut pins: Vec<_> =
        pins.map(|pin| pin.unwrap().file_name().into_string().unwrap()).collect();
    pins.retain(|pin| pin != "program" && !pin.starts_with("link-"));
    pins.sort();
    pins
}

fn describe_maps(host: &Host, folder: &Path) -> Vec<String> {
    pinned_maps(folder).iter().flat_map(|pin| describe_map(host, folder, pin)).collect()
}

fn describe_map(host: &Host, folder: &Path, pin: &str) -> Vec<String> {
    let bpftool = |words: &str| {
        let mut command = host.tool("bpftool");
        let printed = run(command.arg("-j").args(words.split(' ')).current_dir(folder));
        serde_json::from_str::<Value>(&printed).unwrap()
    };
    let map = bpftool(&format!("map show pinned {pin}"));
    let facts = ["type", "bytes_key", "bytes_value", "max_entries", "flags"]
        .map(|it| format!("{it} {}", map[it]));
    let mut lines = vec![format!("{pin}: {}", facts.join(", ").replace('"', ""))];
    // A queue has no types of its own, but the program's have every map's declaration.
    let types = bpftool("btf dump prog pinned program")["types"].take();
    let types = types.as_array().unwrap();
    let variable = types.iter().find(|it| it["kind"] == "VAR" && it["name"] == pin).unwrap();
    for member in with_id(types, &variable["type_id"])["members"].as_array().unwrap() {
        let pointee = &with_id(types, &member["type_id"])["type_id"];
        if let Some(part @ ("key" | "value")) = member["name"].as_str() {
            describe_type(types, pointee, format!("  {part}"), 0, &mut lines);
        }
    }
    lines
}

fn with_id<'a>(types: &'a [Value], id: &Value) -> &'a Value {
    types.iter().find(|it| it["id"] == *id).unwrap()
}

/// One line for each number, with its offset. An array stands as its first element.
fn describe_type(types: &[Value], id: &Value, path: String, offset: u64, lines: &mut Vec<String>) {
    let it = with_id(types, id);
    match it["kind"].as_str().unwrap() {
        "STRUCT" => {
            for member in it["members"].as_array().unwrap() {
                let path = format!("{path}.{}", member["name"].as_str().unwrap());
                let offset = offset + member["bits_offset"].as_u64().unwrap() / 8;
                describe_type(types, &member["type_id"], path, offset, lines);
            }
        }
        "ARRAY" => describe_type(
            types,
            &it["type_id"],
            format!("{path}[{}]", it["nr_elems"]),
            offset,
            lines,
        ),
        _ => lines.push(format!("{path}: {} at {offset}", it["name"].as_str().unwrap())),
    }
}
