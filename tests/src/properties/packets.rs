//! The bytecode and the host's build of the decision agree on any frame, a miss leaves the frame
//! as it came, and a hit grants nothing but the client's own lease.
//!
//! The input is a frame. If its first byte is odd, its lengths are mended.

use std::net::Ipv4Addr;

use dhcp_ebpf::maps::Lease;
use dhcp_ebpf::wire::layers;
use dhcp_engine::leases::LeaseMap;
use fastrand::Rng;
use serde_json::json;

use super::Property;
use crate::bytecode::{Bytecode, XDP_PASS, XDP_TX};
use crate::frame::{OPTIONS_START, checksum, split_options, udp_checksum};
use crate::{Client, Lab, Request, site};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 13, 10);
/// With ample time left, the grant does not depend on the moment of the run.
const HOLD: u32 = 10_000_000;
/// A test run takes no other lengths.
const FRAME_LEN: std::ops::Range<usize> = 14..2000;

pub struct Packets {
    bytecode: Bytecode,
    lease: Lease,
    _lab: Lab,
}

fn client() -> Client {
    Client::new(1).with(61, b"\0first").with(12, "node-1")
}

impl Packets {
    /// The reference site, with timers, a class that has options, and a pool that has its own.
    pub fn load() -> Self {
        let mut config = site::config(1200);
        config["calculate-tee-times"] = true.into();
        config["client-classes"].as_array_mut().unwrap().push(json!({
            "name": "pxe",
            "test": "substring(option[60].hex, 0, 3) == 'PXE' and not option[175].exists",
            "valid-lifetime": 300,
            "option-data": [
                {"name": "tftp-server-name", "data": "tftp", "always-send": true},
                {"name": "root-path", "data": "x".repeat(250)},
            ],
        }));
        config["subnet4"][0]["pools"][0]["option-data"] = json!([{"code": 26, "data": "9000"}]);
        let lab = Lab::new();
        let mut bytecode = Bytecode::load(&lab, &config, 1024);
        bytecode.lease(&client(), ADDRESS, HOLD, HOLD);
        let lease = bytecode.leases.store.map.get(ADDRESS.octets()).unwrap();
        Self { bytecode, lease, _lab: lab }
    }
}

impl Property for Packets {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let client = client();
        let requests = [
            client.renew(ADDRESS),
            client.rebind(ADDRESS),
            client.discover(),
            client.discover().with(60, "PXEClient").with(93, [0, 7]),
            client.reboot(ADDRESS),
            client.inform(ADDRESS),
        ];
        let mut request =
            Request { vlan: (rng.u8(..8) == 0).then_some(7), ..rng.choice(requests).unwrap() };
        for _ in 0..rng.u8(..3) {
            let code = rng
                .choice([12, 50, 51, 54, 55, 57, 60, 61, 81, 82, 93, 118, rng.clone().u8(1..255)])
                .unwrap();
            let len = rng.choice([0, 1, 2, 4, 6, 7, 33, 255]).unwrap();
            let top = rng.choice([2, 12, 255]).unwrap();
            request = request.with(code, (0..len).map(|_| rng.u8(..=top)).collect::<Vec<_>>());
        }
        let mut frame = request.arriving();
        frame[0] |= u8::from(rng.bool());
        for _ in 0..rng.u8(..3) {
            // Most of the middle is `sname` and `file`, which nothing reads.
            let at = if rng.bool() { rng.usize(..80) } else { rng.usize(278..frame.len()) };
            frame[at] = if rng.bool() { rng.u8(..) } else { frame[at] ^ 1 << rng.u8(..8) };
        }
        if rng.u8(..20) == 0 {
            frame.resize(rng.usize(FRAME_LEN), 0);
        }
        frame
    }

    fn check(&mut self, input: &[u8]) -> bool {
        if !FRAME_LEN.contains(&input.len()) {
            return false;
        }
        let mut frame = input.to_vec();
        if frame[0] & 1 != 0 {
            mend_lengths(&mut frame);
        }
        // So that the frame meets the memo of one that it may have been made from.
        self.bytecode.run(&client().renew(ADDRESS).arriving());
        let (outcome, reply) = self.bytecode.on_host(&frame);
        let (run, counted) = self.bytecode.run_counted(&frame);
        assert_eq!(counted, outcome);
        let hit = outcome == Some(Ok(()));
        if hit {
            assert_eq!((run.action, &run.frame), (XDP_TX, &reply));
            assert_eq!(self.bytecode.run(&frame).frame, reply, "once it is remembered");
            check_reply(&frame, &reply);
        } else {
            assert_eq!((run.action, &run.frame), (XDP_PASS, &frame));
        }
        if self.bytecode.leases.store.map.get(ADDRESS.octets()).is_none() {
            assert!(!hit && message_of(&frame)[28..34] == client().mac.0, "a stranger evicted");
            self.bytecode.leases.store.map.put(&self.lease);
        }
        hit
    }
}

/// Lets a mutation add or remove bytes.
fn mend_lengths(frame: &mut [u8]) {
    let Some(at) = layers(&*frame).filter(|at| at.udp_at + 8 <= frame.len()) else { return };
    for (start, field) in [(at.ip_at, 2), (at.udp_at, 4)] {
        let len = (frame.len() - start) as u16;
        frame[start + field..][..2].copy_from_slice(&len.to_be_bytes());
    }
}

fn message_of(frame: &[u8]) -> &[u8] {
    &frame[layers(frame).unwrap().udp_at + 8..]
}

fn check_reply(request: &[u8], reply: &[u8]) {
    let (ip, udp) = reply[layers(request).unwrap().ip_at..].split_at(20);
    assert_eq!((checksum(ip), udp_checksum(ip, udp)), (0, 0));
    assert_eq!(udp[4..6], (udp.len() as u16).to_be_bytes());

    let (asked, told) = (message_of(request), &udp[8..]);
    let (xid, yiaddr, chaddr) = (4..8, 16..20, 28..34);
    assert_eq!(asked[xid.clone()], told[xid]);
    assert_eq!(asked[chaddr.clone()], told[chaddr.clone()]);
    let options = split_options(&told[OPTIONS_START..]);
    assert!(matches!(options[0], (53, [2 | 5])), "neither OFFER nor ACK");
    let len: usize = options.iter().map(|option| 2 + option.1.len()).sum();
    assert_eq!(told[OPTIONS_START + len], 255, "an option is cut short");
    let grants = options.iter().any(|option| option.0 == 51);
    assert_eq!(told[yiaddr], if grants { ADDRESS.octets() } else { [0; 4] });
    assert!(!grants || told[chaddr] == client().mac.0, "a stranger got the lease");
}
