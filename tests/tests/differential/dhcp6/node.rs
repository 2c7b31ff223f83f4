//! A node without a daemon: maps filled from Kea's config and leases, and the decision.

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddrV6};

use dhcp_config::running::with_version;
use dhcp_config::site::Standing;
use dhcp_config::v6::{self as config, Site};
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Duid, Identity, Lease};
use dhcp_ebpf::v6::wire::recognise;
use dhcp_engine::v6::host::{HostMaps, new_work};
use dhcp_engine::v6::maps::{LeaseMap, MemoryLeases};
use dhcp_lab::v6::{Client, Frame, Message, SERVED, code};
use dhcp_lab::{Kea, Verdict};
use serde_json::{Value, json};
use zerocopy::FromZeros;

/// Every lease has this long to go, so that none is cut short.
const AMPLE: u32 = 10_000_000;

pub struct Node {
    /// Kea's DUID.
    pub server: Vec<u8>,
    site: Site,
    leases: MemoryLeases,
    work: Box<Work>,
}

impl Node {
    pub fn new(kea: &Kea) -> Self {
        let reply = kea.v6().ask(&Client::new(0).inform());
        let server = reply.option(code::SERVER_ID).unwrap().into();
        Self { server, site: Site::default(), leases: MemoryLeases::default(), work: new_work() }
    }

    pub fn sync(&mut self, kea: &Kea) {
        let running = kea.command("config-get", Value::Null).to_string();
        self.site =
            config::compile(&[&with_version(&running, kea.setup.version.number())]).unwrap();
        let page = kea.command("lease6-get-page", json!({"from": "start", "limit": 10_000}));
        let all = page["leases"].as_array().into_iter().flatten().filter_map(|it| self.read(it));
        let mut by_ia = HashMap::<_, Vec<_>>::new();
        all.for_each(|it| by_ia.entry(it.0.ia_key()).or_default().push(it));

        self.leases = MemoryLeases::default();
        let link = |lease: &Lease| self.site.tables.subnets[&lease.subnet].link;
        for (key, leases) in by_ia {
            for (lease, _) in leases.iter().filter(|it| it.1 == Standing::Ordinary) {
                // Kea renews all of an IA's leases on a link together.
                if leases.iter().filter(|other| link(&other.0) == link(lease)).count() == 1 {
                    self.leases
                        .put(&Lease { shares_ia: (leases.len() > 1).into(), ..*lease }.sealed());
                    self.leases.set_client(key, Some(lease.address));
                }
            }
        }
    }

    fn read(&self, lease: &Value) -> Option<(Lease, Standing)> {
        let bytes = |name: &str| hex::decode(lease[name].as_str()?.replace(':', "")).ok();
        let number = |name: &str| lease[name].as_i64().unwrap() as u32;
        let address: Ipv6Addr = lease["ip-address"].as_str()?.parse().unwrap();
        let prefix_len = if lease["type"] == "IA_PD" { number("prefix-len") as u8 } else { 0 };
        let (duid, mac) = (bytes("duid")?, bytes("hw-address").and_then(|it| it.try_into().ok()));
        let entry = Lease {
            address: address.octets(),
            expires_ms: u64::from(AMPLE) * 1000,
            subnet: number("subnet-id"),
            lifetime: AMPLE,
            client: Duid::new(&duid)?,
            iaid: number("iaid").to_be_bytes(),
            prefix_len: prefix_len.into(),
            ..Lease::new_zeroed()
        };
        let client = config::Client { duid: &duid, mac };
        Some((entry, self.site.standing(entry.subnet, (address, prefix_len), client)))
    }

    pub fn answer(&mut self, request: &Message) -> Result<Frame, Verdict> {
        let mut identity = Identity { served: [SERVED.octets(); 8], ..Identity::new_zeroed() };
        identity.servers[0] = Duid::new(&self.server).unwrap();
        let control = Control {
            generation: 1,
            sync_deadline_ms: u64::MAX,
            heartbeat_ms: u64::MAX,
            ..Control::new_zeroed()
        };
        let frame = frame(request);
        let arrival = recognise(&frame[..], &control, &identity, 1);
        self.work.request.load(&frame, arrival.ok_or(Verdict::Missed(Reason::MessageType))?);
        let maps = HostMaps { tables: &self.site.tables, leases: Some(&self.leases) };
        decide(&mut self.work, &maps, &control, &identity, 0).map_err(Verdict::Missed)?;
        let reply = self.work.reply.bytes();
        Frame::decode(reply)
            .ok_or_else(|| Verdict::Differs(vec![format!("not DHCPv6: {reply:02x?}")]))
    }
}

/// As the lab's router sends it.
fn frame(request: &Message) -> Vec<u8> {
    use dhcp_lab::v6::{Endpoint, SERVER_PORT, site::ROUTER};
    let mut options = request.relays.last().into_iter().flat_map(|relay| &relay.options);
    let port =
        if options.any(|it| it.0 == code::RELAY_PORT) { Endpoint::OTHER_PORT } else { SERVER_PORT };
    let ends =
        [(ROUTER, port), (SERVED, SERVER_PORT)].map(|(ip, port)| SocketAddrV6::new(ip, port, 0, 0));
    Frame::encode([1, 2].map(|n| dhcp_lab::Mac([2, 0, 0, 0, 0, n])), ends, &request.encode())
}
