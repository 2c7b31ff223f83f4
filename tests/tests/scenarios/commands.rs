//! The operator's commands agree with the wire, and work with the daemon down.

use std::fs;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use dhcp_lab::cli::{command, json, lines_of, trace};
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

const NASTY: &str = "\x1b[2Jevil\"\n\u{202e}\u{9b}name";

/// A site whose one client has been answered once by the kernel, and whose daemon is gone.
fn site_without_its_daemon() -> (Site, Client, Frame) {
    let mut site = Site::start(LONG, &[]);
    let client = Client::new(1).with(61, b"\0one").with(12, "node-1");
    let address = site.node.lease(&client).yiaddr();
    site.node.lease(&Client::new(2).on_lan(14));
    site.node.kill();
    let ack = site.node.hit(&client.renew(address));
    (site, client, ack)
}

#[test]
fn status_and_leases_show_what_was_on_the_wire() {
    let (Site { node, .. }, client, ack) = &site_without_its_daemon();
    wait_until("status to miss the daemon", || node.status()["daemon_running"] == false);
    let status = node.status();
    assert_eq!(
        (&status["hits"], &status["leases"], &status["misses"]),
        (&json!(1), &json!(2), &json!({"no_lease": 4}))
    );
    assert_eq!(
        (&status["subnets"][0]["hits"], &status["subnets"][1]["hits"]),
        (&json!(1), &json!(0))
    );
    assert_eq!(command(node, "status", &[]).0, 3);

    let windows_spelling = client.mac.to_string().replace(':', "-").to_uppercase();
    for filter in [&ack.yiaddr().to_string(), "198.18.13.0/24", &windows_spelling] {
        let [lease] = &json(node, "leases", &[filter]).as_array().unwrap().clone()[..] else {
            panic!("{filter}")
        };
        assert_eq!(
            (&lease["address"], &lease["mac"]),
            (&json!(ack.yiaddr()), &json!(client.mac.to_string()))
        );
        assert_eq!((&lease["hold_seconds"], &lease["host_name"]), (&json!(LONG), &json!("node-1")));
        assert!(lease["answered_seconds_ago"].is_u64());
    }
    assert!(command(node, "leases", &["198.18.14.0/24"]).1.contains("never"));
    assert_eq!(command(node, "leases", &["198.18.15.0/24"]).0, 3);
}

#[test]
fn explain_gives_the_kernels_reply_and_where_its_parts_came_from() {
    let (Site { node, .. }, client, ack) = &site_without_its_daemon();
    let part = |explained: &Value, name: &str| {
        let part = explained[0]["reply"]
            .as_array()
            .unwrap()
            .iter()
            .find(|part| part["name"].as_str().unwrap().contains(name));
        part.map(|part| {
            format!("{} from {}", part["value"].as_str().unwrap(), part["from"].as_str().unwrap())
        })
        .unwrap()
    };

    let renewal = json(node, "explain", &[&ack.yiaddr().to_string()]);
    assert_eq!(part(&renewal, "ntp-servers"), "198.18.19.16, 198.18.19.17 from the global options");
    assert_eq!(part(&renewal, "routers"), "198.18.13.254 from the subnet or its shared network");
    assert_eq!(part(&renewal, "host-name"), "node-1 from Kea's answer to this client");

    let boot = json(node, "explain", &[&client.mac.to_string(), "--arch", "7"]);
    let offer = node.hit(&client.discover().without(61).with(93, [0, 7]));
    assert_eq!(part(&boot, "file"), format!("{} from class uefi-64", offer.file()));

    let moved = [&client.mac.to_string(), "--user-class", "iPXE", "--relay", "198.18.15.254"];
    assert_eq!(json(node, "explain", &moved)[0]["subnet"], 15);
    assert_eq!(json(node, "explain", &["198.18.16.99", "--arch", "7"])[0]["subnet"], 16);

    let (code, text) = command(node, "explain", &["198.18.13.99"]);
    assert!(code == 3 && text.contains("MISS (no_lease)"), "{text}");
}

#[test]
fn a_flushed_lease_misses_until_kea_has_been_asked_again() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let [first, second] =
        [1, 2].map(|n| Client::new(n).renew(node.lease(&Client::new(n)).yiaddr()));

    assert_eq!(command(node, "flush", &[&first.ciaddr.to_string()]).1, "Flushed 1 lease.\n");
    node.hit(&second);
    assert!(node.kernel_answer(&first).is_none());
    node.ack(&first);
    node.hit(&first);

    assert_eq!(command(node, "flush", &[]).0, 2);
    assert_eq!(command(node, "flush", &["198.18.14.0/24"]).1, "Flushed 0 leases.\n");
    assert_eq!(command(node, "flush", &["--all"]).1, "Flushed 2 leases.\n");
}

#[test]
fn a_trace_shows_keas_answers_and_the_kernels_and_tshark_reads_its_file() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let (client, pcap) = (Client::new(1), node.host.dir.join("trace.pcap"));
    let pcap_arg = pcap.to_str().unwrap();
    let all = trace(
        node,
        "all",
        &[&client.mac.to_string(), "--json", "--count", "6", "--pcap", pcap_arg],
    );
    node.lease(&Client::new(2));
    let ack = node.hit(&node.settle(&client));

    let lines: Vec<Value> =
        lines_of(all).iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let seen: Vec<_> =
        lines.iter().map(|line| json!([line["from"], line["message"], line["outcome"]])).collect();
    let expected = json!([
        ["client", "DISCOVER", "no_lease"],
        ["kea", "OFFER", null],
        ["client", "REQUEST (selecting)", "no_lease"],
        ["kea", "ACK", null],
        ["client", "REQUEST (renewing)", "hit"],
        ["kernel", "ACK", null],
    ]);
    assert_eq!(json!(seen), expected);
    assert_eq!(
        (&lines[5]["xid"], &lines[5]["lease_seconds"]),
        (&json!(format!("{:08x}", ack.xid())), &json!(ack.lease_time()))
    );

    let kinds = run(node.host.tool("tshark").args([
        "-r",
        pcap_arg,
        "-T",
        "fields",
        "-e",
        "dhcp.option.dhcp",
    ]));
    assert_eq!(kinds.split_whitespace().collect::<String>(), "123535");
    assert_eq!(json(node, "explain", &[pcap_arg]).as_array().unwrap().len(), 3);

    let pcapng = node.host.dir.join("trace.pcapng");
    run(node.host.tool("tshark").args(["-r", pcap_arg, "-w"]).arg(&pcapng));
    assert_eq!(json(node, "explain", &[pcapng.to_str().unwrap()]).as_array().unwrap().len(), 3);
    run(Command::new(env!("CARGO_BIN_EXE_replay")).arg(&node.host.dir));

    let address = ack.yiaddr().to_string();
    let misses = trace(node, "misses", &[&address, "--reason", "other_client", "--count", "2"]);
    node.hit(&client.renew(ack.yiaddr()));
    node.ask(&Client::new(3).rebind(ack.yiaddr()));
    let lines = lines_of(misses);
    assert!(lines[0].ends_with("=> miss: other_client") && lines[1].contains("NAK"), "{lines:?}");
}

#[test]
fn explain_forecasts_the_boot_file_of_a_machine_that_misses() {
    let mut config = site::config(LONG);
    let reserved = Client::new(2);
    config["subnet4"][0]["reservations"] = json!([{"hw-address": reserved.mac.to_string(), "ip-address": "198.18.13.5", "boot-file-name": "own.efi"}]);
    let Site { node, .. } = &Site::with_config(config, &[]);
    node.lease(&reserved);
    command(node, "flush", &["--all"]);

    for (client, address) in [(Client::new(1), None), (reserved, Some("198.18.13.5"))] {
        let args = [&client.mac.to_string(), "--arch", "7", "--relay", "198.18.13.254"];
        let (explained, text) = (json(node, "explain", &args), command(node, "explain", &args).1);
        let parts = explained[0]["forecast"].as_array().unwrap();
        let part = |name: &str| parts.iter().find(|it| it["name"] == name)?["value"].as_str();

        let offer = node.ask(&client.discover().with(93, [0, 7]));
        assert!(text.contains("MISS") && text.contains("FORECAST"), "{text}");
        assert_eq!((part("file"), part("yiaddr")), (Some(&*offer.file()), address), "{text}");
    }
}

#[test]
fn filters_and_explain_take_a_host_name() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let traced = trace(node, "trace", &["web-1", "--count", "2"]);
    node.lease(&Client::new(2).with(12, "web-10"));
    let client = Client::new(1).with(12, "Web-1");
    let address = node.lease(&client).yiaddr();

    assert!(lines_of(traced).iter().all(|line| line.contains(&client.mac.to_string())));
    let leases = json(node, "leases", &["WEB-1.example.org"]);
    assert_eq!((leases.as_array().unwrap().len(), &leases[0]["address"]), (1, &json!(address)));
    assert_eq!(json(node, "explain", &["web-1"])[0]["lease"]["address"], json!(address));
    assert_eq!(command(node, "explain", &["web-2"]).0, 1);
    assert_eq!(command(node, "flush", &["web-1"]).1, "Flushed 1 lease.\n");
}

#[test]
fn a_capture_pipes_into_tshark_and_takes_over_from_a_trace_that_was_left_behind() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let left_behind = trace(node, "left", &[]);
    let mut capture = node.cli("trace");
    capture.args(["--pcap", "-"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut capture = capture.spawn().unwrap();
    left_behind.wait_for_log("a later trace on this node has taken over");
    let mut tshark = {
        let mut tshark = node.host.tool("tshark");
        tshark.args(["-r", "-", "-c", "3", "-T", "fields", "-e", "dhcp.option.dhcp"]);
        tshark.stdin(capture.stdout.take().unwrap()).stdout(Stdio::piped()).spawn().unwrap()
    };

    wait_until("tshark to have its frames", || {
        node.ask(&Client::new(1).discover());
        tshark.try_wait().unwrap().is_some()
    });

    let kinds = String::from_utf8(tshark.wait_with_output().unwrap().stdout).unwrap();
    assert!(kinds.contains('1') && kinds.contains('2'), "{kinds}");
    assert!(wait_for("the trace to miss its reader", || capture.try_wait().unwrap()).success());
    assert!(trace(node, "timed", &["--duration", "1s"]).wait().success());
}

#[test]
fn a_trace_that_falls_behind_counts_what_it_drops() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let renewal = Client::new(1).renew(node.lease(&Client::new(1)).yiaddr());
    let trace = trace(node, "trace", &["10.0.0.1"]);
    wait_until("drops to be reported", || {
        trace.freeze();
        (0..700).for_each(|_| node.tell(&renewal));
        trace.thaw();
        trace.log().contains("were dropped")
    });
}

#[test]
fn a_trace_that_was_held_up_says_that_it_may_have_missed_messages() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let trace = trace(node, "trace", &[]);

    wait_until("the gap to be reported", || {
        trace.freeze();
        let lapses = now() + 1.0;
        wait_until("the kernel to stop tracing", || now() > lapses);
        trace.thaw();
        trace.log().contains("may be missing")
    });
}

#[test]
fn the_audit_log_has_the_kernels_answers_even_those_given_without_the_daemon() {
    let lab = Lab::new();
    let (kea, mut node, path) =
        (Kea::start(&lab, site::config(LONG)), Node::new(&lab), lab.dir().join("audit"));
    node.start(&[&kea], &["--audit-log", path.to_str().unwrap()]);
    let client = Client::new(1);
    let address: Ipv4Addr = node.lease(&client).yiaddr();
    node.kill();
    let ack = node.hit(&client.rebind(address));
    node.restart();

    let mut line: Value =
        wait_for("one line", || serde_json::from_str(&fs::read_to_string(&path).ok()?).ok());
    assert!(line.as_object_mut().unwrap().remove("time").is_some());
    let expected = json!({
        "reply": "ACK", "address": address, "mac": client.mac.to_string(),
        "lease_seconds": ack.lease_time(), "subnet": 13, "relay": client.gateway,
    });
    assert_eq!(line, expected);
}

#[test]
fn a_hostile_host_name_stays_text() {
    let mut config = site::config(LONG);
    // Kea would otherwise clean the name, and hide it from the maps.
    config["hostname-char-set"] = "".into();
    let Site { node, .. } =
        &Site::with_config(config, &["--log-level", "trace", "--log-format", "json"]);
    let (client, pcap) = (Client::new(1).with(12, NASTY), node.host.dir.join("trace.pcap"));
    let in_json = trace(node, "json", &["--count", "1", "--json"]);
    node.ask(&client.discover());
    let in_json = lines_of(in_json).concat();
    let trace = trace(node, "trace", &["--count", "6", "--pcap", pcap.to_str().unwrap()]);
    let ack = node.hit(&node.settle(&client));
    let name = String::from_utf8_lossy(ack.option(12).unwrap());
    assert!(['\x1b', '\n', '\u{9b}', '\u{202e}'].iter().all(|&it| name.contains(it)));

    let traced = lines_of(trace);
    assert_eq!(traced.len(), 6);
    let (leases, explained) =
        (command(node, "leases", &[]).1, command(node, "explain", &[pcap.to_str().unwrap()]).1);
    assert_eq!(leases.lines().count(), 2);
    assert!([&traced[0], &leases, &explained].iter().all(|text| text.contains("evil")));
    for text in [
        traced.concat(),
        in_json,
        command(node, "leases", &["--json"]).1,
        command(node, "explain", &["--json", pcap.to_str().unwrap()]).1,
        leases,
        explained,
        node.status_text(),
        node.metrics(),
        node.daemon().log(),
    ] {
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    assert!(node.daemon().log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    assert_eq!(json(node, "leases", &[])[0]["host_name"], *name);
    let explained = json(node, "explain", &[pcap.to_str().unwrap()]);
    assert!(explained[2]["reply"].as_array().unwrap().iter().any(|part| part["value"] == *name));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (Site { node, .. }, ..) = &site_without_its_daemon();
    for args in [
        &["status"][..],
        &["status", "--json", "--watch"],
        &["leases"],
        &["explain", "198.18.13.10"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = node
            .cli(args[0])
            .args(&args[1..])
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{args:?}");
    }
}
