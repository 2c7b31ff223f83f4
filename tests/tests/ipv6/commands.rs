//! The operator's commands agree with the wire in both families, and keep released JSON as it was.

use dhcp_lab::cli::{command, json, lines_of, trace};
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::families::start_keas;
use crate::{LONG, hold_at, named};

/// The address and the prefix of a client, as the commands write them.
fn leases_in(message: &v6::Message) -> [String; 2] {
    let [address, prefix] = &message.leases()[..] else { panic!("{message:?}") };
    [address.address.to_string(), format!("{}/{}", prefix.address, prefix.prefix_len.unwrap())]
}

fn each(list: &Value, pick: impl Fn(&Value) -> Value) -> Value {
    list.as_array().unwrap().iter().map(pick).collect()
}

/// The value and the origin of a part of an explained reply.
fn part(parts: &Value, name: &str) -> String {
    let is_it = |it: &&Value| it["name"].as_str().unwrap().contains(name);
    let part = parts.as_array().unwrap().iter().find(is_it).expect(name);
    format!("{} from {}", part["value"].as_str().unwrap(), part["from"].as_str().unwrap())
}

fn times_in(reply: &v6::Message) -> String {
    let [valid, preferred, t1, t2] = reply.times()[0];
    format!("valid {valid}, preferred {preferred}, T1 {t1}, T2 {t2} from")
}

/// A capture of one Ethernet frame.
fn pcap_of(frame: &[u8]) -> Vec<u8> {
    let len = frame.len() as u32;
    let headers = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 0xffff, 1, 0, 0, len, len];
    [headers.map(u32::to_le_bytes).as_flattened(), frame].concat()
}

#[test]
fn on_a_node_with_only_ipv6_the_commands_show_what_was_on_the_wire() {
    let lab = Lab::dual_stack();
    let mut config = v6::site::config(LONG);
    config["client-classes"] = json!([{
        "name": "uefi", "test": "option[61].hex == 0x0007",
        "option-data": [{"name": "bootfile-url", "data": "tftp://[2001:db8::69]/a.efi"}],
    }]);
    let kea = KeaSetup::dhcp6(Version::V2_2).start(&lab, config);
    let (mut node, audit) = (Node::new(&lab), lab.dir().join("audit"));
    node.start(&[&kea], &["--audit-log", audit.to_str().unwrap()]);
    let client = v6::Client::new(1).with_prefix();
    let (renewal, duid) = (node.v6().settle(&client), client.duid_text());
    let other = node.v6().settle(&v6::Client::new(2).on_lan(14));
    let (reply, [address, prefix]) = (node.hit6(&renewal), leases_in(&renewal));
    let network = renewal.leases()[1].address;

    let mut line: Value = wait_for("the prefix in the audit log", || {
        serde_json::from_str(std::fs::read_to_string(&audit).ok()?.lines().nth(1)?).ok()
    });
    assert!(line.as_object_mut().unwrap().remove("time").is_some());
    let expected = json!({
        "reply": "REPLY", "address": network, "prefix_length": 56, "duid": duid, "subnet": 13,
        "mac": "02:01:00:00:00:01", "lease_seconds": reply.times()[1][0], "relay": client.relay.link,
    });
    assert_eq!(line, expected);
    for args in [&[][..], &["--all"], &["--survive", "1m"]] {
        let (code, text) = command(&node, "status", args);
        assert!(code == 0 && text.starts_with("== IPv6 ==") && !text.contains("IPv4"), "{text}");
    }
    assert!(command(&node, "sync", &[]).1.contains("synced 3 leases"));
    assert_eq!(command(&node, "explain", &["198.18.13.57"]).0, 1);

    node.kill();
    let listed = |filter: &str| {
        let lease = |it: &Value| json!([it["ipv6"]["address"], it["ipv6"]["iaid"]]);
        each(&json(&node, "leases", &[filter]), lease)
    };
    for filter in [&duid, "02-01-00-00-00-01"] {
        assert_eq!(listed(filter), json!([[address, 1], [network, 2]]), "{filter}");
    }
    for filter in [&prefix, "2001:db8:1300::/40", &format!("{network}1")] {
        assert_eq!(listed(filter), json!([[network, 2]]), "{filter}");
    }
    assert_eq!(command(&node, "leases", &["2001:db8:15::/64"]).0, 3);
    assert!(command(&node, "leases", &[]).1.contains(&format!("{prefix}  {duid}  2")));

    for subject in [&address, &prefix, &duid] {
        let explained = json(&node, "explain", &[subject]);
        assert_eq!(
            each(&explained, |it| it["ipv6"]["hit"].clone()),
            json!([true, true, true, true])
        );
        let parts = &explained[0]["ipv6"]["reply"];
        assert_eq!(part(parts, "IA_PD 2"), format!("{prefix} from the lease"));
        assert!(part(parts, "IA_NA 1 times").contains("preferred 900, T1 450, T2 720"));
        assert_eq!(part(parts, "dns"), "2001:db8:19::15 from the subnet or its shared network");
        assert_eq!(part(parts, "domain-search"), "example.net from the global options");
    }
    let boot = json(&node, "explain", &[&duid, "--arch", "7"]);
    let url = part(&boot[2]["ipv6"]["reply"], "bootfile-url");
    assert_eq!(url, "tftp://[2001:db8::69]/a.efi from a class");
    let moved = json(&node, "explain", &[&duid, "--relay", "2001:db8:14::1"]);
    assert_eq!(moved[0]["ipv6"]["reason"], "other_subnet");
    assert_eq!(command(&node, "explain", &["2001:db8:13::/64"]).0, 1);

    let on_its_link = v6::Message { relays: Vec::new(), ..renewal.clone() };
    let ends = ["[fe80::1]:546", "[ff02::1:2]:547"].map(|end| end.parse().unwrap());
    let frame = v6::Frame::encode([node.v6().mac; 2], ends, &on_its_link.encode());
    let captured = lab.dir().join("link.pcap");
    std::fs::write(&captured, pcap_of(&frame)).unwrap();
    let explained = json(&node, "explain", &[captured.to_str().unwrap()]);
    assert_eq!(
        [&explained[0]["ipv6"]["hit"], &explained[0]["ipv6"]["subnet"]],
        [&json!(true), &json!(13)]
    );

    assert_eq!(command(&node, "flush", &[&prefix]).1, "Flushed 1 lease.\n");
    assert!(node.kernel_answer6(&renewal).is_none());
    node.v6().reply(&other);
    let missed = &json(&node, "explain", &[&prefix])[0]["ipv6"];
    assert_eq!(missed["reason"], "no_lease");
    assert!(part(&missed["forecast"], "times").starts_with(&times_in(&kea.v6().reply(&renewal))));
    wait_until("status to miss the daemon", || command(&node, "status", &[]).0 == 3);
}

#[test]
fn a_trace_has_both_families_and_json_has_ipv6_only_when_asked() {
    let lab = Lab::dual_stack();
    let ([kea4, mut kea6], mut node) = (start_keas(&lab), Node::new(&lab));
    node.start(&[&kea4, &kea6], &[]);
    let (client, pcap) = (v6::Client::new(1).with_prefix(), node.host.dir.join("trace.pcap"));
    let pcap = pcap.to_str().unwrap();
    let both =
        trace(&node, "both", &["--family", "both", "--json", "--count", "10", "--pcap", pcap]);
    let renewal4 = node.settle(&Client::new(1));
    let renewal = node.v6().settle(&client);
    let reply = node.hit6(&renewal);

    let mut lines = Vec::from_iter(lines_of(both).iter().map(|it| it.parse::<Value>().unwrap()));
    // The kernel's clock is too coarse to order the families.
    lines.sort_by_key(|it| it["ipv6"].is_object());
    let lines = Value::from(lines);
    let seen = each(&lines, |it| json!([it["message"], it["ipv6"]["message"], it["ipv6"]["from"]]));
    let expected = json!([
        ["ACK", null, null],
        [null, "SOLICIT", "client"],
        [null, "ADVERTISE", "kea"],
        [null, "REQUEST", "client"],
        [null, "REPLY", "kea"],
        [null, "RENEW", "client"],
        [null, "REPLY", "kernel"],
    ]);
    assert_eq!(json!(seen.as_array().unwrap()[3..]), expected);
    let (prefix, valid) = (reply.leases()[1].address, reply.leases()[1].valid);
    let expected =
        json!({"address": prefix, "prefix_length": 56, "iaid": 2, "lease_seconds": valid});
    assert_eq!(lines[9]["ipv6"]["leases"][1], expected);
    let fields = ["-r", pcap, "-T", "fields", "-e", "dhcpv6.msgtype"];
    let kinds = run(node.host.tool("tshark").args(fields));
    assert_eq!(
        Vec::from_iter(kinds.split_whitespace()),
        ["12,1", "13,2", "12,3", "13,7", "12,5", "13,7"]
    );

    let in_ipv6 = |subcommand, args: &[&str]| {
        each(&json(&node, subcommand, args), |it| it["ipv6"].is_object().into())
    };
    assert_eq!(in_ipv6("explain", &[pcap]), json!([false, false]));
    assert_eq!(
        in_ipv6("explain", &[pcap, "--family", "both"]),
        json!([false, false, true, true, true])
    );
    assert_eq!(in_ipv6("leases", &[]), json!([false]));
    assert_eq!(in_ipv6("leases", &["--family", "both"]), json!([false, true, true]));
    assert_eq!(in_ipv6("leases", &[&client.duid_text()]), json!([true, true]));
    let released = trace(&node, "released", &["--json", "--count", "1"]);
    node.hit6(&renewal);
    node.hit(&renewal4);
    assert!(lines_of(released)[0].contains("REQUEST (renewing)"));

    let hostile = trace(&node, "hostile", &["--reason", "host_name", "--count", "4"]);
    node.hit6(&renewal);
    node.v6().reply(&named(&renewal, "\x1b[2J\u{202e}evil"));
    node.v6().reply(&named(&renewal, "Web-1"));
    let lines = lines_of(hostile);
    assert!(
        lines[0].contains("evil") && !lines.concat().contains(['\x1b', '\u{202e}']),
        "{lines:?}"
    );
    assert_eq!(in_ipv6("leases", &["web-1", "--family", "both"]), json!([true, true]));
    let (_, text) = command(&node, "explain", &["web-1"]);
    let outcomes = Vec::from_iter(
        text.lines().filter_map(|it| it.split_once("via 2001:db8:13::1: ")).map(|it| it.1),
    );
    assert_eq!(outcomes, ["HIT", "HIT", "MISS (not_witnessed)", "HIT"], "{text}");
    assert_eq!(command(&node, "flush", &["--all", "--family", "ipv6"]).1, "Flushed 2 leases.\n");
    node.hit(&renewal4);

    kea6.kill();
    let (code, text) = command(&node, "sync", &[]);
    assert!(
        code == 3 && text.contains("IPv4: synced 1 lease") && text.contains("IPv6: CANNOT"),
        "{text}"
    );
    wait_until("status to miss kea-dhcp6", || command(&node, "status", &[]).0 == 3);
}

#[test]
fn history_and_the_forecast_cover_both_families_on_every_node() {
    let lab = Lab::dual_stack();
    let [kea4, kea6] = start_keas(&lab);
    let [first, mut second] = Node::start_fleet(&lab, &[&kea4, &kea6], &[]);
    let client = v6::Client::new(1).with_prefix();
    first.v6().lease(&v6::Client::new(2));
    let renewal = first.v6().settle(&client);
    assert_eq!(command(&second, "sync", &[]).0, 0);
    second.hit6(&renewal);
    first
        .v6()
        .reply(&named(&renewal, "web-1").into_kind(v6::Kind::REBIND).without(v6::code::SERVER_ID));

    let [address, prefix] = leases_in(&renewal);
    for subject in [&address, &prefix, &client.duid_text(), "02:01:00:00:00:01", "web-1"] {
        let told = json(&first, "history", &[subject]);
        let is_first = |it: &Value| it["node"] == format!("{}:9067", first.host.address);
        let mut story =
            each(&told["ipv6"]["events"], |it| json!([is_first(it), it["event"], it["message"]]));
        // Two nodes' events may share a millisecond, and an answer has one for each lease.
        story.as_array_mut().unwrap().sort_by_key(|it| it[0] == false);
        story.as_array_mut().unwrap().dedup();
        let expected = json!([
            [true, "miss", "SOLICIT"],
            [true, "reply", "ADVERTISE"],
            [true, "miss", "REQUEST"],
            [true, "reply", "REPLY"],
            [true, "miss", "REBIND"],
            [true, "reply", "REPLY"],
            [false, "hit", "REPLY"],
        ]);
        assert_eq!((story, &told["events"]), (expected, &json!([])), "{subject}");
    }
    let (code, text) = command(&first, "history", &["web-1"]);
    assert!(
        code == 0 && text.contains("hit: REPLY") && text.contains(&client.duid_text()),
        "{text}"
    );
    assert_eq!(command(&first, "history", &["2001:db8:13::99"]).0, 3);

    let held = first.v6().settle(&v6::Client::new(3).with_prefix());
    hold_at(&kea6, &held, 20_000);
    assert_eq!([&first, &second].map(|node| command(node, "sync", &[]).0), [0, 0]);
    let forecast = json(&second, "status", &["--survive", "1h"]);
    let lost = each(&forecast["ipv6"]["losses"], |it| it["duid"].clone());
    let lost = lost.as_array().unwrap();
    assert!(lost.len() == 2 && lost.contains(&json!(client.duid_text())), "{forecast:#}");
    assert_eq!((&forecast["survives"], &forecast["ipv6"]["clients"]), (&json!(true), &json!(3)));
    let (code, text) = command(&second, "status", &["--survive", "1h"]);
    assert!(code == 3 && text.starts_with("NO for IPv6, though yes for IPv4"), "{text}");

    assert_eq!(command(&second, "bypass", &["on"]).0, 0);
    let status = second.status();
    assert_eq!([&status["bypass"], &status["ipv6"]["bypass"]], [true, true]);
    assert!(second.kernel_answer6(&held).is_none());
    let (code, text) = command(&first, "status", &["--all"]);
    assert!(code == 3 && text.matches("disagree on the mode").count() == 2, "{text}");
    second.kill();
    assert_eq!(command(&second, "bypass", &["off"]).0, 0);
    second.hit6(&held);

    second.start(&[&kea4], &[]);
    let disagreements = json(&first, "status", &["--all"])["ipv6"]["disagreements"].to_string();
    assert!(disagreements.contains("no IPv6 address is served"), "{disagreements}");
    command(&second, "bypass", &["on"]);
    second.start(&[&kea4, &kea6], &[]);
    assert_eq!(second.status6()["bypass"], true, "a new family must not end the bypass");
}
