//! A node without a daemon: the real bytecode, on maps filled from Kea's config and leases.

use std::collections::HashMap;
use std::net::Ipv6Addr;

use dhcp_config::running::with_version;
use dhcp_config::site::Standing;
use dhcp_config::v6::{self as config, Site};
use dhcp_datapath::clock::now_ms;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::maps::{Duid, Lease};
use dhcp_engine::v6::maps::LeaseMap;
use dhcp_lab::bytecode::XDP_TX;
use dhcp_lab::bytecode6::{Bytecode6, arriving_from};
use dhcp_lab::v6::{Client, Endpoint, Frame, Message, SERVER_PORT, code};
use dhcp_lab::{Kea, Lab, Verdict};
use serde_json::{Value, json};
use zerocopy::FromZeros;

/// Every lease has this long to go, so that none is cut short.
const AMPLE: u32 = 10_000_000;

pub struct Node {
    /// Kea's DUID.
    pub server: Vec<u8>,
    bytecode: Bytecode6,
}

impl Node {
    pub fn new(lab: &Lab, kea: &Kea) -> Self {
        let reply = kea.v6().ask(&Client::new(0).inform());
        let server: Vec<u8> = reply.option(code::SERVER_ID).unwrap().into();
        let mut bytecode = Bytecode6::load(lab, &json!({}));
        let mut identity = bytecode.leases.identity();
        identity.servers.fill(Duid::new(&server).unwrap());
        bytecode.leases.set_identity(&identity);
        Self { server, bytecode }
    }

    pub fn sync(&mut self, kea: &Kea) {
        let running = kea.command("config-get", Value::Null).to_string();
        let site = config::compile(&[&with_version(&running, kea.setup.version.number())]).unwrap();
        let page = kea.command("lease6-get-page", json!({"from": "start", "limit": 10_000}));
        let all = page["leases"].as_array().into_iter().flatten().filter_map(|it| read(it, &site));
        let mut by_ia = HashMap::<_, Vec<_>>::new();
        all.for_each(|it| by_ia.entry(it.0.ia_key()).or_default().push(it));

        self.bytecode.publish(site);
        let map = &mut self.bytecode.leases;
        for old in Vec::from_iter(map.iter()) {
            map.remove(old.address);
            map.set_client(old.ia_key(), None);
        }
        for (key, leases) in by_ia {
            // Kea renews all leases of an IA together, so the daemon keeps those of such an IA out.
            if let [(lease, Standing::Ordinary)] = leases[..] {
                assert!(map.put(&lease.sealed()));
                map.set_client(key, Some(lease.address));
            }
        }
    }

    /// The kernel's answer. The host's build of the decision must agree with it.
    pub fn answer(&self, request: &Message) -> Result<Frame, Verdict> {
        let mut options = request.relays.last().into_iter().flat_map(|relay| &relay.options);
        let has_own_port = options.any(|option| option.0 == code::RELAY_PORT);
        let port = if has_own_port { Endpoint::OTHER_PORT } else { SERVER_PORT };
        let frame = arriving_from(port, &request.encode());
        let (run, outcome) = self.bytecode.run(&frame);
        let (on_host, work) = self.bytecode.on_host(&frame);
        let fault = |fault: &str| Verdict::Differs(vec![format!("{fault}: {:02x?}", run.frame)]);
        match outcome {
            _ if outcome != on_host => {
                Err(fault(&format!("{outcome:?}, and {on_host:?} on the host")))
            }
            Some(Ok(())) if run.action != XDP_TX || run.frame != work.reply.bytes() => {
                Err(fault("the host's reply is another"))
            }
            Some(Ok(())) => {
                Frame::decode(&run.frame).ok_or_else(|| fault("the reply is not DHCPv6"))
            }
            _ if run.frame != frame => Err(fault("a miss changed the packet")),
            Some(Err(reason)) => Err(Verdict::Missed(reason)),
            // A Relay-reply, which is other traffic.
            None => Err(Verdict::Missed(Reason::MessageType)),
        }
    }
}

fn read(lease: &Value, site: &Site) -> Option<(Lease, Standing)> {
    let bytes = |name: &str| hex::decode(lease[name].as_str()?.replace(':', "")).ok();
    let number = |name: &str| lease[name].as_i64().unwrap() as u32;
    let address: Ipv6Addr = lease["ip-address"].as_str()?.parse().unwrap();
    let prefix_len = if lease["type"] == "IA_PD" { number("prefix-len") as u8 } else { 0 };
    let (duid, mac) = (bytes("duid")?, bytes("hw-address").and_then(|it| it.try_into().ok()));
    let entry = Lease {
        address: address.octets(),
        expires_ms: now_ms() + u64::from(AMPLE) * 1000,
        subnet: number("subnet-id"),
        lifetime: AMPLE,
        client: Duid::new(&duid)?,
        iaid: number("iaid").to_be_bytes(),
        prefix_len: prefix_len.into(),
        ..Lease::new_zeroed()
    };
    let client = config::Client { duid: &duid, mac };
    Some((entry, site.standing(entry.subnet, (address, prefix_len), client)))
}
