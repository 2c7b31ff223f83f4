//! Holds the model against real Kea.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use dhcp_engine::{address::v4, forward::Message};
use dhcp_lab::*;
use fastrand::Rng;
use serde_json::json;

use super::kea::{self, GATEWAY};
use crate::kea::Kea as Model;

/// Real Kea and the model, which get the same requests.
struct Twins {
    real: Kea,
    model: Model,
    /// The model's clock. It moves only to let leases expire.
    now_ms: u64,
}

impl Twins {
    /// Returns the type of the answer that both gave, and its address.
    fn ask(&mut self, request: &Request) -> Option<(MessageType, Ipv4Addr)> {
        // Kea answers in order, so once the INFORM is answered, silence is final.
        let (wire, inform) = (&self.real.endpoint().wire, Client::new(99).inform(GATEWAY));
        wire.take();
        self.real.tell(request);
        self.real.tell(&inform);
        wire.expect("the INFORM's ACK", |frame| frame.is_reply() && frame.xid() == inform.xid);
        let keas =
            wire.find(Duration::ZERO, |frame| frame.is_reply() && frame.xid() == request.xid);
        let keas = keas.map(|reply| Message::parse(&reply.payload).unwrap());
        let ours =
            kea::answer(&mut self.model, &Message::parse(&request.payload()).unwrap(), self.now_ms);

        let gist = |reply: &Message| {
            let values = [1, 3, 51, 53, 61].map(|code| reply.get(code));
            (reply.header.yiaddr, reply.header.ciaddr, values)
        };
        assert_eq!(ours.as_ref().map(gist), keas.as_ref().map(gist), "{request:?}");
        keas.map(|reply| (reply.kind().unwrap().into(), reply.header.yiaddr.into()))
    }

    /// Has most clients renew for one second, and waits for that to pass.
    fn let_leases_expire(&mut self, rng: &mut Rng) {
        let taken: Vec<_> = self
            .model
            .addresses()
            .filter(|&at| self.model.live(at, self.now_ms).is_some())
            .collect();
        for address in taken.into_iter().filter(|_| rng.u8(..4) > 0) {
            let lease = self.model.live(address, self.now_ms).unwrap();
            let client = client(lease.mac[5], !lease.id.is_empty());
            self.ask(&client.renew(v4(address).into()).with(51, 1_u32.to_be_bytes()));
        }
        let short = self.real.leases().into_iter().filter(|lease| lease.lifetime == 1);
        let last_expiry = short.map(|lease| lease.expiry).fold(0.0, f64::max);
        wait_until("the second in which the last one ends", || now() > last_expiry + 1.1);
        self.now_ms += 2000;
    }

    /// Whether `address` has an expired lease, and if so whether that is this MAC's.
    fn expired(&self, address: Ipv4Addr, mac: Mac) -> Option<bool> {
        let lease = self.model.slot(address.into()).lease.as_ref();
        lease.filter(|lease| lease.free_ms() <= self.now_ms).map(|lease| lease.mac == mac.0)
    }
}

fn client(number: u8, has_id: bool) -> Client {
    let client = Client { gateway: GATEWAY, ..Client::new(number.into()) };
    if has_id { client.with(61, [0, number]) } else { client }
}

#[test]
fn the_model_answers_as_real_kea_does() {
    let (lab, model, mut rng) =
        (Lab::new(), Model::new(vec![kea::pool(8)], 1200, 0), Rng::with_seed(1));
    let pool: Vec<Ipv4Addr> = model.addresses().map(|at| v4(at).into()).collect();
    let mut config = kea::config(&model);
    config["expired-leases-processing"] =
        json!({"reclaim-timer-wait-time": 0, "flush-reclaimed-timer-wait-time": 0});
    let mut twins = Twins { real: Kea::start(&lab, config), model, now_ms: 1_000_000 };
    let server = twins.real.host.address.octets();
    let mut seen = BTreeSet::new();

    for round in 0..15 {
        // Kea has expired leases in three states: as they were, reclaimed, and flushed.
        twins.let_leases_expire(&mut rng);
        if round % 3 > 0 {
            twins.real.command("leases-reclaim", json!({"remove": round % 3 == 2}));
        }
        if round % 3 == 2 {
            twins.model.flush(twins.now_ms);
        }

        for _ in 0..100 {
            let number = rng.u8(..10);
            let client = client(number, rng.u8(..4) > 0);
            let own =
                kea::address_of(&twins.model, client.mac.0, &[0, number]).filter(|_| rng.bool());
            let address = own.map_or(pool[rng.usize(..pool.len())], |own| v4(own).into());
            let request = match rng.u8(..7) {
                0 => client.discover(),
                1 => client.reboot(address).with(54, server),
                2 => client.reboot(address),
                3 => client.renew(address).with(51, rng.u32(1200..100_000).to_be_bytes()),
                4 => client.rebind(address),
                _ => client.renew(address).with(53, [MessageType::Release.into()]).with(54, server),
            };

            let expired: Vec<_> = pool.iter().map(|&at| twins.expired(at, client.mac)).collect();
            seen.insert(twins.ask(&request).map(|(kind, given)| {
                (u8::from(kind), pool.iter().position(|&at| at == given).and_then(|i| expired[i]))
            }));
        }
    }

    // Silence, a NAK, and an OFFER and an ACK each for: no expired lease, its own, and another's.
    assert_eq!(seen.len(), 8, "{seen:?}");
}
