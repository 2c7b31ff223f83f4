//! Holds the model against real kea-dhcp6.

use std::{collections::BTreeSet, net::IpAddr};

use dhcp_engine::{address::v6, kea::Counters};
use dhcp_lab::{
    Kea, KeaSetup, Lab, Version, now,
    v6::{Client, Ia, Kind, Message, code, site},
    wait_until,
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    client::{ia, script},
    kea,
};
use crate::kea::Kea as Model;

const CLIENTS: u32 = 9;

/// Real Kea and the model, which get the same requests.
struct Twins {
    real: Kea,
    model: Model,
    /// The model's clock. It moves only to let leases expire.
    now_ms: u64,
}

impl Twins {
    /// Returns the answer that both gave.
    fn ask(&mut self, number: u32, kind: Kind, ias: Vec<Ia>) -> Message {
        let mut request = Client { ias, ..script(number) }.solicit().into_kind(kind);
        if ![Kind::SOLICIT, Kind::CONFIRM, Kind::REBIND].contains(&kind) {
            request = request.with(code::SERVER_ID, kea::DUID);
        }
        let keas = self.real.v6().ask(&request).message;
        let ours = kea::answer(&mut self.model, &request, self.now_ms).reply.unwrap();

        let gist = |reply: Message| {
            let wordless = |options: &mut [(u16, Vec<u8>)]| {
                options.iter_mut().filter(|it| it.0 == code::STATUS).for_each(|it| it.1.truncate(2))
            };
            let mut reply = reply.map_ias(|ia| wordless(&mut ia.options));
            wordless(&mut reply.options);
            Message { xid: 0, ..reply }
        };
        assert_eq!(gist(ours), gist(keas.clone()), "{request:?}");
        keas
    }

    fn own(&self, number: u32, is_prefix: bool) -> Option<IpAddr> {
        kea::address_of(&self.model, &script(number).duid, is_prefix)
    }

    /// Has most clients renew for one second, and waits for that to pass.
    fn let_leases_expire(&mut self, rng: &mut Rng) {
        for (number, is_prefix) in (0..CLIENTS).flat_map(|n| [(n, false), (n, true)]) {
            if let Some(own) = self.own(number, is_prefix).filter(|_| rng.u8(..4) > 0) {
                self.ask(number, Kind::RENEW, vec![ia(is_prefix, Some(v6(own).into()), (0, 1))]);
            }
        }
        let short = self.real.leases6().into_iter().filter(|lease| lease.lifetime == 1);
        let last_expiry = short.map(|lease| lease.expiry).fold(0.0, f64::max);
        wait_until("the second in which the last one ends", || now() > last_expiry + 1.1);
        self.now_ms += 2000;
    }

    /// Whether `address` has an expired lease, and if so whether that is this client's.
    fn expired(&self, address: IpAddr, number: u32) -> Option<bool> {
        let lease = self.model.slot(address).lease.as_ref();
        lease.filter(|it| it.free_ms() <= self.now_ms).map(|it| it.id == script(number).duid)
    }
}

#[test]
fn the_model_answers_as_real_kea_does() {
    let (lab, mut rng) = (Lab::dual_stack(), Rng::with_seed(1));
    let model = Model::new(kea::pools(6, 4), 1200, 0);
    let mut config = kea::config(&model);
    config["expired-leases-processing"] =
        json!({"reclaim-timer-wait-time": 0, "flush-reclaimed-timer-wait-time": 0});
    let real = KeaSetup::dhcp6(Version::V2_2).start(&lab, config);
    let (all, mut seen) = (Vec::from_iter(model.addresses()), BTreeSet::new());
    let mut twins = Twins { real, model, now_ms: 1_000_000 };
    let kinds = [Kind::SOLICIT, Kind::REQUEST, Kind::RENEW, Kind::REBIND, Kind::RELEASE];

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
            let (number, kind) = (rng.u32(..CLIENTS), rng.choice(kinds).unwrap());
            let wanted = rng.choice([&[true][..], &[false], &[true, false]]).unwrap();
            let ias = Vec::from_iter(wanted.iter().map(|&is_prefix| {
                let pool = twins.model.pools[usize::from(!is_prefix)];
                let own = twins.own(number, is_prefix).filter(|_| rng.bool());
                let named = own.or((rng.u8(..4) > 0).then(|| pool.at(rng.usize(..pool.size))));
                let hints = if rng.bool() { (7200, rng.u32(600..100_000)) } else { (0, 0) };
                ia(is_prefix, named.map(|it| v6(it).into()), hints)
            }));
            // A lease of one second that starts anew would end while the model's clock stands.
            let is_brief = |ia: &Ia| {
                let own = twins.own(number, ia.is_prefix);
                own.is_some_and(|at| twins.model.slot(at).lease.as_ref().unwrap().lifetime == 1)
            };
            let restarts = kind == Kind::REQUEST && ias.iter().any(is_brief);

            let expired = Vec::from_iter(all.iter().map(|&at| twins.expired(at, number)));
            for ia in twins.ask(number, kind, ias.clone()).ias() {
                let given = ia.leases.iter().find(|lease| lease.valid > 0);
                let place = given.and_then(|lease| all.iter().position(|&at| at == lease.address));
                seen.insert((kind.0, ia.status(), place.and_then(|i| expired[i])));
            }
            if restarts {
                twins.ask(number, Kind::RENEW, ias);
            }
        }
    }

    // A node's probes.
    for address in [kea::LINK, site::SERVED] {
        twins.ask(0, Kind::CONFIRM, vec![ia(false, Some(address), (0, 0))]);
    }

    // A Release that ends a lease and one that does not. For the other four: no address, no prefix,
    // and a lease in place of no expired one, of its own, and of another's.
    assert_eq!(seen.len(), 22, "{seen:?}");
    let counters = twins.real.command("statistic-get-all", Value::Null).to_string();
    assert_eq!(Counters::read(&counters).unwrap().acks, twins.model.acks);
}
