//! The core scenarios on this machine's kernel, with each version of Kea.

use dhcp_lab::matrix::{FLAGS, LIFETIME, core_scenarios};
use dhcp_lab::*;
use serde_json::Value;

fn passes(lab: &Lab, version: Version, config: Value, mode: &str) -> Kea {
    let kea = KeaSetup::version(version).start(lab, config);
    let mut node = Node::new(lab);
    let flags = ["--manifests", &site::manifests(), "--xdp-mode", mode];
    node.start(&[&kea], &[&flags[..], &FLAGS].concat());
    let hooks = (node.xdp()["mode"].as_u64(), node.tcx().len());
    // 1 and 2 are XDP_ATTACHED_DRV and XDP_ATTACHED_SKB.
    let expected = [("native", (Some(1), 0)), ("generic", (Some(2), 0)), ("tc", (None, 1))];
    assert!(expected.contains(&(mode, hooks)), "{hooks:?}");
    core_scenarios(&node, &kea);
    kea
}

fn passes_on_memfile(version: Version, lease_cache: bool) {
    let mut config = site::config(LIFETIME);
    version.set_lease_cache(&mut config, lease_cache);
    let lab = Lab::new();
    let kea = passes(&lab, version, config, "native");
    assert_eq!(kea.process().log().contains("DHCP4_LEASE_REUSE"), lease_cache);
}

#[test]
fn kea_2_2_cache_off() {
    passes_on_memfile(Version::V2_2, false);
}

#[test]
fn kea_2_2_cache_on() {
    passes_on_memfile(Version::V2_2, true);
}

#[test]
fn kea_2_6_cache_off() {
    passes_on_memfile(Version::V2_6, false);
}

#[test]
fn kea_2_6_cache_on() {
    passes_on_memfile(Version::V2_6, true);
}

#[test]
fn kea_3_0_cache_off() {
    passes_on_memfile(Version::V3_0, false);
}

#[test]
fn kea_3_0_cache_on() {
    passes_on_memfile(Version::V3_0, true);
}

#[test]
fn kea_2_2_postgresql() {
    let lab = Lab::new();
    let postgres = Postgres::start(&lab);
    let mut config = site::config(LIFETIME);
    config["lease-database"] = postgres.for_kea();
    let _kea = passes(&lab, Version::V2_2, config, "native");
    assert_ne!(postgres.query("SELECT count(*) FROM lease4").trim(), "0");
}

#[test]
fn kea_2_2_generic_xdp() {
    passes(&Lab::new(), Version::V2_2, site::config(LIFETIME), "generic");
}

#[test]
fn kea_2_2_tc() {
    passes(&Lab::new(), Version::V2_2, site::config(LIFETIME), "tc");
}
