//! What is shipped beside the binary.

use std::{collections::BTreeSet, env, fs, process::Command};

use dhcp_lab::*;

use crate::LONG;

/// The text between each `before` and the next character that no name or label has.
fn words_after<'a>(text: &'a str, before: &str) -> BTreeSet<&'a str> {
    let ends = |c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '-');
    text.split(before).skip(1).filter_map(|rest| rest.split(ends).next()).collect()
}

#[test]
fn every_metric_and_label_that_the_alerts_and_the_dashboard_name_exists() {
    let site = Site::start(LONG, &[]);
    let metrics = site.node.metrics();
    let samples = Vec::from_iter(metrics.lines().filter(|line| !line.starts_with('#'))).join("\n");

    for file in ["alerts.yaml", "dashboard.json"] {
        let path = tools::workspace().join("deploy/overlays/monitoring").join(file);
        // Both name each metric for either family.
        let text = fs::read_to_string(path).unwrap().replace("(_ipv6)?", "");
        let text = text.replace("${family}", "dhcp_fastpath").replace("dhcp_fastpath_ipv6", "");
        assert!(words_after(&text, "dhcp_fastpath_").len() >= 10);
        for before in ["dhcp_fastpath_", "state=\"", "reason=\""] {
            let missing = &words_after(&text, before) - &words_after(&samples, before);
            assert!(missing.is_empty(), "{file} names {before} {missing:?}");
        }
        for label in words_after(&text, " by (") {
            // Prometheus adds the first, and only DHCPv6's series have the second.
            let exists =
                ["instance", "family"].contains(&label) || samples.contains(&format!("{label}=\""));
            assert!(exists, "{file} names the label {label}");
        }
    }
}

fn alerts() -> String {
    fs::read_to_string(tools::workspace().join("deploy/overlays/monitoring/alerts.yaml")).unwrap()
}

#[test]
fn the_alerts_fire_when_they_should_and_not_before() {
    let lab = Lab::new();
    let host = &lab.router;
    host.write("rules.yaml", alerts().split_once("\nspec:\n").unwrap().1);
    let tests = fs::read(tools::workspace().join("tests/alerts.yaml")).unwrap();

    run(host.tool("promtool").args(["test", "rules"]).arg(host.write("tests.yaml", tests)));
}

#[test]
fn every_alert_links_to_a_section_of_the_troubleshooting_page() {
    let page = fs::read_to_string(tools::workspace().join("docs/troubleshooting.md")).unwrap();
    let anchor = |title: &str| title.to_lowercase().replace([',', '\'', '?'], "").replace(' ', "-");
    let anchors = Vec::from_iter(page.lines().filter_map(|it| it.strip_prefix("## ")).map(anchor));

    for alert in alerts().split("- alert: ").skip(1) {
        let linked = words_after(alert, "/docs/troubleshooting.md#");
        assert!(anchors.iter().any(|anchor| linked.contains(&**anchor)), "{alert}");
    }
}

#[test]
#[ignore = "needs the release tarball: run `cargo xtask dist --test`"]
fn the_tarball_does_the_job() {
    let tarball = env::var_os("DHCP_LAB_PACKAGE").expect("run `cargo xtask dist --test`");
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let mut node = Node::new(&lab);
    let prefix = node.host.dir.clone();
    run(Command::new("tar")
        .args(["--strip-components=1", "-xf"])
        .arg(tarball)
        .arg("-C")
        .arg(&prefix));
    let read = |path| fs::read_to_string(prefix.join(path)).unwrap();
    assert!(read("share/man/man1/dhcp-fastpath-run.1").contains(r"\-\-max\-hold"));
    assert!(read("share/bash-completion/completions/dhcp-fastpath").contains("--max-hold"));

    // The unit's command, capabilities and settings, with the lab's interface and bpffs.
    let unit = read("lib/systemd/system/dhcp-fastpath.service");
    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let kept =
        setting("CapabilityBoundingSet=").to_lowercase().replace("cap_", ",+").replace(' ', "");
    let start = setting("ExecStart=").replace("/usr/local", prefix.to_str().unwrap());
    let defaults = read("share/dhcp-fastpath/dhcp-fastpath.default");
    let defaults = defaults.lines().filter(|line| !line.starts_with('#'));
    let mut command = node.host.tool("setpriv");
    command.args(["--no-new-privs", &format!("--bounding-set=-all{kept}")]).args(start.split(' '));
    command.envs(defaults.filter_map(|line| line.split_once('=')));
    command.args(["--interface", node.host.interface, "--pin-path"]).arg(&node.pin_path);
    node.launch(&mut command);

    let client = Client::new(1);
    let renewal = node.settle(&client);
    let keas = kea.ack(&renewal);
    kea.process().freeze();
    node.hit(&renewal).assert_same_as(&keas);
}
