//! What it costs a node, and Kea, when 16 siblings tell of 5,000 changes a second.

use std::{
    net::Ipv4Addr,
    thread,
    time::{Duration, Instant},
};

use dhcp_engine::{
    Seconds,
    siblings::{Acked, Holder, Line},
};
use dhcp_lab::{Api, Client, Lab, Node};
use serde_json::json;

use crate::{
    Args,
    meters::{kea_cpu, process_cpu},
    mock_sibling::MockSibling,
    population::{HOLD, LIFETIME, Population, client_id},
    report::{Part, Target, table},
    standing::Standing,
};

const SIBLINGS: u64 = 16;
const SIBLINGS_HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 100);
const CHANGES_A_SECOND: f64 = 5000.0;
const POPULATION: Population = Population { clients: 50_000, subnets: 1, prefix: 16 };

pub fn measure(args: &Args) -> Part {
    let seconds = args.pick(30.0, 6.0);
    let lab = Lab::new();
    let keas = POPULATION.start_kea(&lab, Api::Unix, false, HOLD);
    let host = lab.server("siblings", SIBLINGS_HOST);
    let siblings = Vec::from_iter((1..=SIBLINGS).map(|node| MockSibling::start(&host, node)));
    let list = Vec::from_iter(siblings.iter().map(|sibling| sibling.address.to_string()));
    let mut node = Node::new(&lab);
    node.is_alone = false;
    node.start(&[&keas[0]], &["--sibling", &list.join(",")]);
    Standing::wait_for_rare_syncs(&node);

    let period = |changes: u32| {
        let clocks = || [process_cpu(node.daemon().id()), kea_cpu(&keas)];
        let (start, before) = (Instant::now(), clocks());
        let sleep_until = |time| {
            thread::sleep(Duration::from_secs_f64(time).saturating_sub(start.elapsed()));
        };
        for (n, sibling) in (0..changes).zip(siblings.iter().cycle()) {
            sleep_until(f64::from(n) / CHANGES_A_SECOND);
            sibling.send(&change(n));
        }
        sleep_until(seconds);
        let (after, took) = (clocks(), start.elapsed().as_secs_f64());
        [f64::from(changes), after[0] - before[0], after[1] - before[1]].map(|sum| sum / took)
    };
    let (before, changes) = (Standing::of(&node), (CHANGES_A_SECOND * seconds) as u32);
    let [idle, busy] = [0, changes].map(period);
    // For the last lines to be read, and for the watch to raise an alarm.
    thread::sleep(Duration::from_secs_f64(before.watch_period() + 1.0));
    let after = Standing::of(&node);
    let alarms = after.alarms_since(&before);
    let evicted =
        (before.leases() - after.leases()) / f64::from(changes.min(POPULATION.clients) / 2);

    let rows = [("Pulses alone", idle), ("With changes", busy)].map(|(name, it)| {
        let [rate, daemon, kea] = it;
        [name.into(), format!("{rate:.0}"), percent(daemon), percent(kea)]
    });
    let header = ["16 siblings", "Changes/s", "The daemon, % of a core", "Kea, % of a core"];
    let shares = |[rate, daemon, kea]: [f64; 3]| {
        json!({
            "changes_per_second": rate,
            "daemon_share_of_a_core": daemon,
            "kea_share_of_a_core": kea,
        })
    };
    Part {
        text: table(header, rows.into_iter()).to_string(),
        json: json!({"feeds": {"idle": shares(idle), "busy": shares(busy), "alarms": alarms}}),
        targets: vec![
            Target::at_least(
                99.0,
                "Feeds: % of 5,000 changes a second sent",
                busy[0] / CHANGES_A_SECOND * 100.0,
            ),
            Target::at_least(100.0, "Feeds: % of the reassigned leases evicted", evicted * 100.0),
            Target::at_most(0.0, "Feeds: losses of touch, and syncs", alarms),
            Target::at_most(1.5, "Feeds: Kea's CPU, times that without changes", busy[2] / idle[2]),
        ],
    }
}

/// Every other one is a refill. The rest give the address to a new client, which evicts the lease.
fn change(n: u32) -> Line {
    let place = n % POPULATION.clients;
    let mac = Client::new(if n.is_multiple_of(2) { place } else { POPULATION.clients + n }).mac;
    Line::Acked(Acked {
        shares_reply: false,
        address: POPULATION.address(place).into(),
        holder: Holder::new(Some(mac.0), &client_id(mac)),
        lifetime: Seconds(HOLD),
        told: Seconds(LIFETIME),
    })
}

fn percent(share: f64) -> String {
    format!("{:.2}", share * 100.0)
}
