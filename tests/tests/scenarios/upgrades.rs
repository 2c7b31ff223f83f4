//! Upgrades from the last released binary, and rollbacks to it. `cargo xtask upgrade` builds it.

use std::{fs, net::Ipv4Addr, path::PathBuf};

use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::maps::LAYOUT_VERSION;
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::lifecycle::assert_each_is_answered;
use crate::{QUICK_SYNC, hold_at};

/// So short that the deadline is 30 s after a sync. The clients have holds of an hour.
const LIFETIME: u32 = 60;
const HOLD: u32 = 3600;
/// The pins that layout 1 does not know.
const NEWER_MAPS: [&str; 9] = [
    "hosts",
    "withheld",
    "answers",
    "plans",
    "memos",
    "keyed_classes",
    "lengths",
    "orders",
    "recent_hits",
];

#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn an_upgrade_while_kea_is_down_keeps_every_lease_and_the_ride_out() {
    let site = &mut start(released(), site::config(LIFETIME));
    let client = |n: u32| Client::new(n).on_lan(13 + n as u8 % 5).with(12, format!("node-{n}"));
    let clients = Vec::from_iter((0..100).map(client));
    let renewals = Vec::from_iter(clients.iter().map(|client| site.node.settle(client)));
    let keas = Vec::from_iter(renewals.iter().map(|renewal| site.kea.ack(renewal)));
    hold(site, &renewals);
    ride_out(site);
    let before = leases(&site.node);
    assert_eq!((before.len(), control(&site.node, "layout_version")), (100, 1));

    assert_each_is_answered(site, &renewals[0], upgrade);

    let node = &site.node;
    let deadline = control(node, "sync_deadline_ms");
    assert_eq!(control(node, "ride_out"), 1);
    assert_eq!(leases(node), before);
    assert_eq!(node.status()["leases"], 100);
    let explained = json_of(node, "explain", &[&renewals[1].ciaddr.to_string()]);
    assert_eq!((&explained[0]["subnet"], &explained[0]["reason"]), (&json!(14), &Value::Null));

    wait_until("the old daemon's deadline to pass", || now_ms() > deadline);
    for ((client, renewal), keas) in clients.iter().zip(&renewals).zip(&keas) {
        node.hit(renewal).assert_same_as(keas);
        assert_eq!(node.hit(&client.discover()).yiaddr(), renewal.ciaddr);
    }
}

#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn the_new_program_answers_as_kea_would_from_the_config_that_the_old_daemon_wrote() {
    let site = &mut start(released(), rich_config(1));
    let cases = Cases::of(site, &leased_clients(&site.node));
    ride_out(site);
    let before = cases.hits(&site.node);
    assert!(before.len() >= 20, "only {before:?} hit");

    upgrade(&mut site.node);

    cases.assert_still_hit(&site.node, &before);
    site.kea.restart();
    assert_the_reservations_hit(site, 1);
}

#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn a_rollback_answers_every_renewal_up_to_its_first_sync_and_after() {
    let site = &mut start(None, site::config(LIFETIME));
    let renewal = site.node.settle(&Client::new(1));
    hold(site, std::slice::from_ref(&renewal));
    let program = program_id(&site.node);

    assert_each_is_answered(site, &renewal, |node| {
        change_to(released(), node);
        wait_until("the released program", || program_id(node) != program);
    });

    assert_eq!(control(&site.node, "layout_version"), 1);
    site.node.hit(&renewal).assert_same_as(&site.kea.ack(&renewal));
}

#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn a_rollback_while_kea_is_down_answers_until_the_deadline() {
    let site = &mut start(None, site::config(LIFETIME));
    let renewal = site.node.settle(&Client::new(1));
    hold(site, std::slice::from_ref(&renewal));
    ride_out(site);

    assert_each_is_answered(site, &renewal, |node| change_to(released(), node));

    let deadline = control(&site.node, "sync_deadline_ms");
    let asked_at = wait_for("the answers to end", || {
        let asked_at = now_ms();
        site.node.kernel_answer(&renewal).is_none().then_some(asked_at)
    });
    assert!(asked_at.abs_diff(deadline) < 2000, "ended at {asked_at}, and not at {deadline}");

    site.kea.restart();
    wait_until("the released program to answer", || site.node.kernel_answer(&renewal).is_some());
    assert_eq!(control(&site.node, "layout_version"), 1);
}

/// The config changes meanwhile, so whatever the newer maps still hold is wrong.
#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn an_upgrade_after_a_rollback_takes_nothing_from_the_maps_that_were_left_behind() {
    let site = &mut start(None, rich_config(1));
    let clients = leased_clients(&site.node);
    assert_the_reservations_hit(site, 1);
    assert!(Cases::of(site, &clients).hits(&site.node).len() >= 20);
    site.node.kill();
    site.kea.reconfigure(rich_config(2)).unwrap();
    change_to(released(), &mut site.node);
    wait_until("layout 1", || try_control(&site.node, "layout_version") == Some(1));
    assert!(NEWER_MAPS.iter().all(|map| site.node.pin_path.join(map).exists()));
    let cases = Cases::of(site, &clients);
    ride_out(site);
    let before = cases.hits(&site.node);
    assert!(before.len() >= 20, "only {before:?} hit");

    upgrade(&mut site.node);

    cases.assert_still_hit(&site.node, &before);
    site.kea.restart();
    assert_the_reservations_hit(site, 2);
    let reserved = rich_config(2)["subnet4"][0]["reservations"].as_array().unwrap().len();
    wait_until("the old reservations to go", || {
        site.node.dump("hosts").matches("\"key\"").count() == reserved
    });
    cases.hits(&site.node);
}

#[test]
#[ignore = "needs the released binary: run `cargo xtask upgrade`"]
fn the_recipes_of_the_manual_work_after_an_upgrade() {
    let Site { node, kea, lab: _lab } = &mut start(released(), site::config(LIFETIME));
    let renewal = node.settle(&Client::new(1));
    node.binary = None;
    node.start(&[kea], &["--audit-log", "/dev/null"]);
    node.daemon().freeze();
    node.ack(&renewal);

    let page = fs::read_to_string(tools::workspace().join("docs/maps.md")).unwrap();
    // The last release has no DHCPv6.
    let (page, _) = page.split_once("## DHCPv6").unwrap();
    let recipes = page.split(['`', '\n']).filter(|code| code.starts_with("bpftool "));
    let printed = Vec::from_iter(recipes.map(|recipe| {
        let mut shell = node.host.command("bash");
        (recipe, run(shell.args(["-o", "pipefail", "-c", recipe]).current_dir(&node.pin_path)))
    }));

    let output_of = |part: &str| &printed.iter().find(|it| it.0.contains(part)).expect(part).1;
    assert!(output_of("lookup pinned leases").contains("\"granted_until\""));
    assert!(output_of("{id, network").contains(r#"{"id":13,"network":[198,18,13,0],"prefix":24,"#));
    assert_eq!(output_of("value.hit").trim(), "1");
}

fn released() -> Option<PathBuf> {
    Some(tools::released())
}

fn start(binary: Option<PathBuf>, config: Value) -> Site {
    let lab = Lab::new();
    let kea = Kea::start(&lab, config);
    let mut node = Node::new(&lab);
    node.binary = binary;
    node.start(&[&kea], &QUICK_SYNC);
    Site { node, kea, lab }
}

/// Replaces the daemon, and waits until the new one has tried to sync.
fn change_to(binary: Option<PathBuf>, node: &mut Node) {
    node.binary = binary;
    node.respawn();
    wait_until("the daemon to listen", || {
        assert!(node.daemon().is_running(), "the daemon refused to start");
        node.is_listening()
    });
    wait_until("a first try to sync", || node.metric("syncs_total", "") > 0.0);
}

fn upgrade(node: &mut Node) {
    let program = program_id(node);
    change_to(None, node);
    assert_ne!(program_id(node), program, "the program was not swapped");
    assert_eq!(control(node, "layout_version"), u64::from(LAYOUT_VERSION));
}

fn hold(site: &Site, renewals: &[Request]) {
    renewals.iter().for_each(|renewal| hold_at(&site.kea, renewal, HOLD));
    site.node.wait_for_sync();
}

fn ride_out(site: &mut Site) {
    site.kea.kill();
    wait_until("the ride-out", || control(&site.node, "ride_out") == 1);
}

/// By `bpftool`, which reads any layout.
fn control(node: &Node, field: &str) -> u64 {
    try_control(node, field).unwrap_or_else(|| panic!("control has no {field}"))
}

/// The pin is missing for a moment while a daemon replaces the maps.
fn try_control(node: &Node, field: &str) -> Option<u64> {
    let mut dump = node.host.tool("bpftool");
    dump.args(["map", "dump", "pinned"]).arg(node.pin_path.join("control"));
    serde_json::from_slice::<Value>(&output(&mut dump).stdout).ok()?[0]["value"][field].as_u64()
}

fn program_id(node: &Node) -> Value {
    node.xdp()["prog"]["id"].take()
}

fn json_of(node: &Node, command: &str, args: &[&str]) -> Value {
    serde_json::from_str(&run(node.cli(command).arg("--json").args(args))).unwrap()
}

/// What `leases` says of each, but for the times.
fn leases(node: &Node) -> Vec<[String; 3]> {
    let facts = |lease: &Value| {
        ["address", "mac", "host_name"].map(|it| lease[it].as_str().expect(it).to_owned())
    };
    let mut all =
        Vec::from_iter(json_of(node, "leases", &[]).as_array().unwrap().iter().map(facts));
    all.sort();
    all
}

/// Requests of every kind, each with Kea's answer.
struct Cases(Vec<(Request, Frame)>);

impl Cases {
    /// It leaves each client with a hold.
    fn of(site: &Site, leased: &[(Client, Ipv4Addr)]) -> Self {
        let of_client = |(client, address): &(Client, Ipv4Addr)| {
            [
                client.renew(*address),
                client.reboot(*address),
                client.discover(),
                client.inform(*address),
            ]
        };
        let newcomers = [named_host(), dropped_host()].map(|client| client.discover());
        let requests = leased.iter().flat_map(of_client).chain(newcomers);
        let cases = Vec::from_iter(requests.map(|it| (it.clone(), site.kea.ask(&it))));
        let renewals = Vec::from_iter(leased.iter().map(|(client, at)| client.renew(*at)));
        hold(site, &renewals);
        // Some hit only once Kea has answered them through the node.
        renewals.iter().for_each(|renewal| drop(site.node.ack(renewal)));
        Self(cases)
    }

    /// The numbers of those that the kernel answers, as it must, with Kea's answer.
    fn hits(&self, node: &Node) -> Vec<usize> {
        let hits = |&n: &usize| {
            let (request, keas) = &self.0[n];
            let Some(ours) = node.kernel_answer(request) else { return false };
            let differences = ours.differences(keas);
            assert!(differences.is_empty(), "not Kea's answer to {request:?}: {differences:#?}");
            true
        };
        (0..self.0.len()).filter(hits).collect()
    }

    fn assert_still_hit(&self, node: &Node, before: &[usize]) {
        let after = self.hits(node);
        let lost = before.iter().filter(|n| !after.contains(n)).map(|&n| &self.0[n].0);
        let lost = Vec::from_iter(lost.map(|request| format!("{request:?}")));
        assert!(lost.is_empty(), "these no longer hit: {lost:#?}");
    }
}

/// Classes, a pool with options, additional classes, a guard and reservations. The editions differ
/// in their values.
fn rich_config(edition: u8) -> Value {
    let text = |name: &str, data: &str| json!([{"name": name, "data": format!("{data}{edition}")}]);
    let mut config = site::config(LIFETIME);
    config["client-classes"].as_array_mut().unwrap().extend([
        json!({"name": "phone", "test": "substring(option[60].hex,0,5) == 'phone'", "option-data": text("tftp-server-name", "phones")}),
        json!({"name": "late", "test": "option[77].exists", "only-if-required": true, "option-data": text("root-path", "/late")}),
        json!({"name": "compute", "option-data": text("root-path", "/compute")}),
    ]);
    config["subnet4"][0]["reservations"] = json!([
        {"hw-address": Client::new(8).mac.to_string(), "ip-address": "198.18.13.228"},
        {"hw-address": Client::new(9).mac.to_string(), "ip-address": "198.18.13.229", "option-data": text("root-path", "/own")},
        {"hw-address": Client::new(12).mac.to_string(), "client-classes": ["unused"]},
        {"hw-address": named_host().mac.to_string(), "ip-address": named_address(edition), "hostname": "rack1", "client-classes": ["compute"]},
    ]);
    if edition == 1 {
        let host =
            json!({"hw-address": dropped_host().mac.to_string(), "ip-address": "198.18.13.240"});
        config["subnet4"][0]["reservations"].as_array_mut().unwrap().push(host);
    }
    config["subnet4"][1]["pools"] = json!([
        {"pool": "198.18.14.10 - 198.18.14.10", "option-data": text("root-path", "/pool")},
        {"pool": "198.18.14.11 - 198.18.14.220"},
    ]);
    config["subnet4"][2]["require-client-classes"] = json!(["late"]);
    config["subnet4"][3]["client-class"] = "phone".into();
    config
}

fn client(n: u32) -> Client {
    Client::new(n).with(55, [1, 3, 6, 15, 17, 42, 66])
}

/// One for each part of [`rich_config`].
fn leased_clients(node: &Node) -> Vec<(Client, Ipv4Addr)> {
    let clients = [
        client(1).with(61, b"\0first").with(12, "first"),
        client(2).with(93, [0, 7]),
        client(3).on_lan(14),
        client(4).on_lan(14).with(60, "phone-4"),
        client(5).on_lan(15),
        client(6).on_lan(15).with(77, "late"),
        client(7).on_lan(16).with(60, "phone-7"),
        client(8),
        client(9),
        client(12),
    ];
    clients.map(|client| (client.clone(), node.lease(&client).yiaddr())).into()
}

/// Reserved, and without a lease.
fn named_host() -> Client {
    client(10)
}

fn named_address(edition: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 13, 230 + edition)
}

/// Reserved only in the first edition.
fn dropped_host() -> Client {
    client(11)
}

fn assert_the_reservations_hit(Site { node, kea, .. }: &Site, edition: u8) {
    node.wait_for_sync();
    let offer = wait_for("an offer", || node.kernel_answer(&named_host().discover()));
    assert_eq!(offer.yiaddr(), named_address(edition));
    offer.assert_same_as(&kea.ask(&named_host().discover()));
    node.hit(&client(9).discover()).assert_same_as(&kea.ask(&client(9).discover()));
}
