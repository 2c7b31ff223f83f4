//! The lab without the product. If these fail, the fault is in the lab or its tools.

use dhcp_lab::*;
use serde_json::json;

#[test]
fn real_clients_lease_and_renew_through_the_relay() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(20));
    let _relay = lab.relay(kea.host.address);

    let programs = [Program::Dhclient, Program::Udhcpc, Program::Dhcpcd];
    for client in programs.map(|program| RealClient::start(&lab, program, "lan13")) {
        let address = client.address();
        assert_eq!(client.renew(), address);
        assert_eq!(kea.lease_of(address).unwrap().mac, client.host.mac.to_string());
    }
}

#[test]
fn a_pair_of_each_version_answers_and_replicates() {
    for version in Version::ALL {
        let lab = Lab::new();
        let timers = json!({"heartbeat-delay": 1000});
        let [primary, standby] =
            KeaSetup::version(version).start_pair(&lab, site::config(60), timers);

        let ack = primary.lease(&Client::new(1));

        assert!(ack.checksums_ok);
        assert_eq!(standby.lease_of(ack.yiaddr()).unwrap().lifetime, 60);
    }
}

#[test]
fn the_comparison_notices_a_changed_option() {
    let lab = Lab::new();
    let mut config = site::config(60);
    let kea = Kea::start(&lab, config.clone());
    let client = Client::new(1);
    let renewal = kea.settle(&client);
    let before = kea.ack(&renewal);
    kea.ack(&renewal).assert_same_as(&before);

    config["option-data"][0]["data"] = "198.18.19.99".into();
    kea.reconfigure(config).unwrap();

    let differences = kea.ack(&renewal).differences(&before);
    assert!(matches!(&differences[..], [only] if only.starts_with("option 42")), "{differences:?}");
}
