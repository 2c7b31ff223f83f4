//! Settled clients with leases of 20 minutes, and the Kea that has their leases.
//!
//! They renew in the order of their numbers, and so does each in its turn every ten minutes.

use std::{fmt::Write, net::Ipv4Addr};

use dhcp_lab::{Api, Client, Kea, KeaSetup, Lab, Mac, Request, Version, now};
use serde_json::{Value, json};

use crate::contenders::config;

pub const LIFETIME: u32 = 1200;
/// The default `--max-hold`.
pub const HOLD: u32 = 4 * 3600;
pub const LEASE_FILE_HEADER: &str = "address,hwaddr,client_id,valid_lifetime,expire,subnet_id,fqdn_fwd,fqdn_rev,hostname,state,user_context\n";
const T1: u32 = LIFETIME / 2;
const NETWORK: u32 = 10 << 24;

#[derive(Clone, Copy)]
pub struct Population {
    pub clients: u32,
    /// They are spread evenly over so many subnets of this length.
    pub subnets: u32,
    pub prefix: u32,
}

impl Population {
    pub fn renewals_a_second(self) -> f64 {
        f64::from(self.clients) / f64::from(T1)
    }

    pub fn address(self, n: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.network(n % self.subnets) + 2 + n / self.subnets)
    }

    pub fn renewal(self, n: u32) -> Request {
        let client = Client::new(n);
        let id = client_id(client.mac);
        client.with(61, id).with(12, format!("node-{n}")).renew(self.address(n))
    }

    /// Starts one server or a hot-standby pair, with leases that last `lifetime`.
    pub fn start_kea(self, lab: &Lab, api: Api, is_pair: bool, lifetime: u32) -> Vec<Kea> {
        let setup = KeaSetup { api, ..KeaSetup::default() };
        let mut keas = if is_pair {
            // Both get the same lease file, so neither need fetch the other's.
            let timers = json!({"heartbeat-delay": 1000, "sync-leases": false});
            setup.start_pair(lab, self.config(2), timers).into()
        } else {
            vec![setup.start(lab, self.config(1))]
        };
        keas.iter_mut().for_each(Kea::kill);
        let leases = self.lease_file(lifetime);
        for kea in &mut keas {
            kea.host.write("leases.csv", &leases);
            kea.restart();
        }
        if is_pair {
            keas.iter().for_each(|kea| kea.wait_for_ha_state("hot-standby"));
        }
        // Or the router would answer each ACK with an ICMP error.
        lab.router.ip(&format!("route add blackhole {}/8", Ipv4Addr::from_bits(NETWORK)));
        keas
    }

    fn network(self, subnet: u32) -> u32 {
        NETWORK + (subnet << (32 - self.prefix))
    }

    fn config(self, threads: u32) -> Value {
        let mut config = config(Version::V2_2, false, threads);
        (config["valid-lifetime"], config["max-valid-lifetime"]) = (LIFETIME.into(), 86_400.into());
        let options = config["subnet4"][0]["option-data"].clone();
        let subnet = |n| {
            let [network, router, first] = [0, 1, 2].map(|i| Ipv4Addr::from(self.network(n) + i));
            let last = Ipv4Addr::from(self.network(n + 1) - 2);
            let mut options = options.clone();
            options[0]["data"] = json!(router);
            json!({
                "id": n + 1,
                "subnet": format!("{network}/{}", self.prefix),
                "pools": [{"pool": format!("{first} - {last}")}],
                "option-data": options,
            })
        };
        config["subnet4"] = (0..self.subnets).map(subnet).collect();
        config
    }

    /// Kea last saw each client a whole number of T1s before its turn, and at most half of
    /// `lifetime`. That spreads the ages evenly, and one hold in twelve is due for its refill.
    fn lease_file(self, lifetime: u32) -> String {
        let (mut file, start) = (LEASE_FILE_HEADER.to_owned(), now());
        for n in 0..self.clients {
            let turn = start + f64::from(n) / self.renewals_a_second();
            let age_by_then = (1 + n % (lifetime / LIFETIME)) * T1;
            let expiry = turn as u64 + u64::from(lifetime - age_by_then);
            let (address, mac, id) = (self.address(n), Client::new(n).mac, n % self.subnets + 1);
            writeln!(file, "{address},{mac},01:{mac},{lifetime},{expiry},{id},0,0,node-{n},0,")
                .unwrap();
        }
        file
    }
}

pub fn client_id(mac: Mac) -> Vec<u8> {
    [&[1], &mac.0[..]].concat()
}
