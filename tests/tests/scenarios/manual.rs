//! The manual keeps up with the product.

use std::fs;

use dhcp_ebpf::reason::Reason;
use dhcp_lab::*;

use crate::LONG;

fn page(name: &str) -> String {
    fs::read_to_string(tools::workspace().join("docs").join(name)).unwrap()
}

#[test]
fn the_reference_names_every_flag_reason_and_metric() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let reference = page("reference.md");
    let help = [
        "run", "status", "leases", "explain", "trace", "flush", "history", "sync", "bypass",
        "detach",
    ]
    .map(|command| run(node.cli(command).arg("--help")))
    .concat();
    let flags = help
        .lines()
        .filter_map(|line| line.strip_prefix("      --")?.split(' ').next())
        .map(|flag| format!("--{flag}"));
    let reasons = Reason::ALL.iter().map(|reason| format!("`{}`", reason.label()));
    let metrics = node.metrics();
    let metrics = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE dhcp_fastpath_")?.split_once(' '));
    let metrics = metrics
        .map(|(name, kind)| format!("`{name}{}`", if kind == "counter" { "_total" } else { "" }));

    let names: Vec<_> = flags.chain(reasons).chain(metrics).collect();
    assert!(names.len() > 80);
    assert_eq!(names.iter().filter(|name| !reference.contains(*name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_map_has_a_recipe_that_works() {
    let Site { node, .. } = &Site::start(LONG, &["--audit-log", "/dev/null"]);
    let renewal = Client::new(1).renew(node.lease(&Client::new(1)).yiaddr());
    node.daemon().freeze();
    node.ack(&renewal);
    let maps = page("maps.md");

    for pin in fs::read_dir(&node.pin_path)
        .unwrap()
        .map(|pin| pin.unwrap().file_name().into_string().unwrap())
    {
        assert!(pin.starts_with("link-") || maps.contains(&format!("`{pin}`")), "{pin}");
    }
    for recipe in maps.split('`').filter_map(|code| code.strip_prefix("bpftool ")) {
        run(node.host.tool("bpftool").args(recipe.split(' ')).current_dir(&node.pin_path));
    }
}
