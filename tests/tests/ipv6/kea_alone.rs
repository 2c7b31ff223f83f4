//! What holds rest on, shown by kea-dhcp6 without a node.

use std::time::Duration;

use dhcp_lab::v6::{Client, RealClient, code, site};
use dhcp_lab::{KeaSetup, Lab, Program, Version};
use serde_json::json;

use crate::LONG;

#[test]
fn each_kea_grants_the_hint_of_a_renewal_and_a_plain_one_shrinks_the_lease_again() {
    let lab = Lab::dual_stack();
    for version in Version::ALL {
        let kea = KeaSetup::dhcp6(version).start(&lab, site::config(LONG));
        let renewal = kea.v6().settle(&Client::new(1).with_prefix());

        for (request, lifetime) in [(renewal.clone().hinting(5000), 5000), (renewal, LONG)] {
            let reply = kea.v6().reply(&request);

            let recorded = kea.leases6_in(&reply).into_iter().map(|lease| lease.lifetime);
            assert_eq!(Vec::from_iter(recorded), [lifetime; 2], "{version:?}");
            assert_eq!(reply.times(), [[lifetime, 900, 450, 720]; 2], "{version:?}");
        }
    }
}

#[test]
fn a_standby_that_has_taken_over_answers_no_renewal_that_names_its_peer() {
    let lab = Lab::dual_stack();
    let timers =
        json!({"heartbeat-delay": 500, "max-response-delay": 2000, "max-unacked-clients": 0});
    let [mut primary, standby] =
        KeaSetup::dhcp6(Version::V2_2).start_pair(&lab, site::config(LONG), timers);
    let client = Client::new(1).with_prefix();
    let first = primary.v6().lease(&client);
    primary.kill();
    standby.wait_for_ha_state("partner-down");

    assert!(standby.v6().try_ask(&client.renew(&first), Duration::from_secs(1)).is_none());
    let rebound = standby.v6().reply(&client.rebind(&first));

    assert_eq!(rebound.leases(), first.leases());
    assert_ne!(rebound.option(code::SERVER_ID), first.option(code::SERVER_ID));
}

#[test]
fn real_clients_get_and_renew_an_address_and_a_prefix_through_the_relay() {
    let lab = Lab::dual_stack();
    let kea = KeaSetup::dhcp6(Version::V2_2).start(&lab, site::config(8));
    let _relay = lab.relay6(kea.host.address6());

    let clients = [Program::Dhclient, Program::Dhcpcd]
        .map(|program| RealClient::start(lab.client_host("lan13"), program));

    for client in &clients {
        let first = kea.leases6_in(&client.first_reply());
        let renewed = kea.leases6_in(&client.next_reply());
        assert_eq!([&first[0].prefix_len, &first[1].prefix_len], [&None, &Some(56)]);
        assert!(first.iter().zip(renewed).all(|(old, new)| old.address == new.address));
    }
}
