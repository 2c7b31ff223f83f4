//! The product's own decision, hold and sync code on a virtual clock, through days of failures.
//!
//! `DHCP_LAB_SEEDS` and `DHCP_LAB_HOURS` set how much is simulated, and `DHCP_LAB_SEED` the first seed.

mod checks;
mod client;
mod kea;
mod world;

use std::{net::Ipv4Addr, time::Duration};

use dhcp_fastpath::forward::Message;
use dhcp_lab::*;
use fastrand::Rng;

use checks::{Breach, Findings};
use world::{Removed, Setup, World};

const DAY: Setup = Setup { hours: 24, max_hold: 4 * 3600, removed: None };

#[test]
fn the_promises_hold_through_failures() {
    let setup = Setup { hours: setting("DHCP_LAB_HOURS", DAY.hours), ..DAY };
    let (first, seeds) = (setting("DHCP_LAB_SEED", 0), setting("DHCP_LAB_SEEDS", 1));
    let mut findings = Findings::default();

    for seed in first..first + seeds {
        World::run(seed, setup, &mut findings);
        assert!(findings.breaches.is_empty(), "DHCP_LAB_SEED={seed}: {:#?}", findings.breaches);
    }

    println!("{seeds} seeds of {} h\n{findings}", setup.hours);
    assert!(findings.kernel_acks > findings.kea_acks, "too few hits to tell");
}

#[test]
fn holds_keep_leases_through_outages_at_the_price_of_a_fuller_pool() {
    let [with, without] = [DAY.max_hold, 0].map(|max_hold| {
        let mut findings = Findings::default();
        for seed in 0..setting("DHCP_LAB_SEEDS", 1).min(10) {
            World::run(seed, Setup { max_hold, ..DAY }, &mut findings);
        }
        println!("--max-hold {max_hold}s\n{findings}");
        findings
    });

    assert!(with.lost_leases < without.lost_leases && with.kea_acks < without.kea_acks);
    assert!((1.0..1.25).contains(&(with.fullness() / without.fullness())));
}

#[test]
fn the_checks_notice_a_missing_safeguard() {
    let cases = [
        (Removed::NeverShorten, Breach::Shortened),
        (Removed::SyncDeadline, Breach::Stale),
        (Removed::Margin, Breach::BeyondKea),
    ];
    for (removed, breach) in cases {
        let noticed = (0..10).any(|seed| {
            let mut findings = Findings::default();
            World::run(seed, Setup { hours: 6, removed: Some(removed), ..DAY }, &mut findings);
            findings.breaches.contains_key(&breach)
        });
        assert!(noticed, "{removed:?} is not missed");
    }
}

#[test]
fn the_model_answers_as_real_kea_does() {
    let (lab, mut model, mut rng) = (Lab::new(), kea::Kea::new(8, 0), Rng::with_seed(1));
    let real = Kea::start(&lab, model.config());
    let pool: Vec<Ipv4Addr> = model.addresses().collect();
    let mut kinds = Vec::new();

    for step in 0..1500 {
        let number = rng.u8(..10);
        let client = Client { gateway: kea::GATEWAY, ..Client::new(number.into()) };
        let client = if rng.u8(..4) > 0 { client.with(61, [0, number]) } else { client };
        let own = model.address_of(client.mac.0, &[0, number]).filter(|_| rng.bool());
        let address = own.unwrap_or(pool[rng.usize(..pool.len())]);
        let server = real.host.address.octets();
        let request = match rng.u8(..7) {
            0 => client.discover(),
            1 => client.reboot(address).with(54, server),
            2 => client.reboot(address),
            3 => client.renew(address).with(51, rng.u32(600..100_000).to_be_bytes()),
            4 => client.rebind(address),
            _ => client.renew(address).with(53, [MessageType::Release.into()]).with(54, server),
        };

        // Kea answers in order, so once the INFORM is answered, silence is final.
        let wire = &real.endpoint().wire;
        wire.take();
        real.tell(&request);
        let inform = Client::new(99).inform(kea::GATEWAY);
        real.tell(&inform);
        wire.expect("the INFORM's ACK", |frame| frame.is_reply() && frame.xid() == inform.xid);
        let keas =
            wire.find(Duration::ZERO, |frame| frame.is_reply() && frame.xid() == request.xid);
        let ours = model.answer(&Message::parse(&request.payload()).unwrap(), 1_000_000);

        let keas = keas.map(|reply| Message::parse(&reply.payload).unwrap());
        let [ours, keas] = [ours, keas].map(|reply| {
            let reply = reply?;
            let values = [1, 3, 51, 53, 61].map(|code| reply.get(code));
            Some((reply.header.yiaddr, reply.header.ciaddr, values))
        });
        assert_eq!(ours, keas, "step {step}: {request:?}");
        kinds.push(keas.map(|(_, _, values)| values[3].clone()));
    }

    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds.len(), 4, "silence, OFFER, ACK and NAK must all occur");
}
