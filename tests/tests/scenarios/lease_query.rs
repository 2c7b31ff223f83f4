//! Kea's list of `requesters` decides whose DHCPLEASEQUERY is answered, also behind a node.

use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_lab::*;
use serde_json::json;

use crate::LONG;

const SILENCE: Duration = Duration::from_secs(1);
const LEASE_QUERY: u8 = 10;
const LEASE_ACTIVE: u8 = 13;

fn start(requesters: &[Ipv4Addr]) -> Site {
    let (version, mut config) = (Version::V3_0, site::config(LONG));
    config["hooks-libraries"] =
        json!([{"library": version.hook("lease_query"), "parameters": {"requesters": requesters}}]);
    let lab = Lab::new();
    let kea = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) }.start(&lab, config);
    let mut node = Node::new(&lab);
    node.start(&[&kea], &[]);
    Site { node, kea, lab }
}

/// The relay of LAN 13 is answered, by `answerer`, and that of LAN 14 is not.
fn assert_kea_decides(Site { node, kea, .. }: &Site, answerer: Ipv4Addr) {
    let client = Client::new(1);
    let address = node.lease(&client).yiaddr();
    let by_mac = client.discover().with(53, [LEASE_QUERY]).without(55);
    let by_address =
        Request { htype: 0, hlen: 0, mac: Mac([0; 6]), ciaddr: address, ..by_mac.clone() };
    let overlong = by_mac.clone().with(53, [LEASE_QUERY, 0]);

    for query in [by_mac, by_address, overlong] {
        let keas = kea.ask(&query);
        assert_eq!(keas.option(53), Some(&[LEASE_ACTIVE][..]));
        for ours in [node.ask(&query), node.ask(&query.clone().with(54, SERVED.octets()))] {
            // Option 91 counts the seconds since the client's last request.
            let mut differences = ours.differences(&keas);
            differences.retain(|difference| !difference.starts_with("option 91"));
            assert_eq!(differences, [""; 0]);
            assert_eq!((*ours.source.ip(), ours.destination), (answerer, keas.destination));
        }

        for unlisted in [query.clone().relayed_by(site::gateway(14)), query.unrelayed()] {
            assert!(kea.try_ask(&unlisted, SILENCE).is_none());
            assert!(node.try_ask(&unlisted, SILENCE).is_none(), "{unlisted:?}");
        }
    }
}

#[test]
fn a_node_that_is_listed_lends_its_right_to_no_one() {
    assert_kea_decides(&start(&[site::gateway(13), site::FIRST_NODE]), SERVED);
}

#[test]
fn a_node_that_is_not_listed_costs_a_requester_no_answer() {
    assert_kea_decides(&start(&[site::gateway(13)]), site::FIRST_KEA);
}
