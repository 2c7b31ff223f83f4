//! The Prometheus metrics. A label is a reason, a state, an interface or a subnet's prefix, and
//! never text from the network.

use anyhow::Result;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::reporter::Observed;
use crate::report::Report;
use dhcp_datapath::NodeMaps;
use dhcp_ebpf::maps::Order;
use dhcp_engine::forward::Dropped;
use dhcp_engine::{KeaState, NoHolds, SubnetReport};

/// So many subnets have all of their series. Past that, a subnet has those that show it in trouble.
const MAX_SUBNETS: usize = 1000;

/// What the engine does not know.
pub(super) struct Extras {
    pub forward_seconds: Histogram,
    pub log_lines_dropped: u64,
    pub watches_expired: u64,
}

type Labels = Vec<(&'static str, String)>;
type FloatGauge = Gauge<f64, std::sync::atomic::AtomicU64>;

pub(super) fn render(observed: &Observed, maps: &NodeMaps, extras: Extras) -> Result<String> {
    let &Observed { family, report, now, deadline, outlook } = observed;
    let mut out = Metrics(match family {
        dhcp_engine::Family::V4 => Registry::with_prefix("dhcp_fastpath"),
        // By the label, one alert rule can fire for both families.
        dhcp_engine::Family::V6 => Registry::with_prefix_and_labels(
            "dhcp_fastpath_ipv6",
            [("family".into(), "ipv6".into())].into_iter(),
        ),
    });

    let counters = maps.counters()?;
    out.counter("hits", "Requests that the kernel answered", counters[&Ok(())]);
    let misses =
        counters.iter().filter_map(|(outcome, count)| Some((outcome.err()?.label(), *count)));
    out.counters("misses", "Requests that the kernel did not answer", "reason", misses);
    forwarder(&mut out, report);
    fleet(&mut out, report);
    out.counter(
        "audit_dropped",
        "Answers missing from the audit log, as its queue was full",
        maps.queues.drops().audit,
    );
    let help = "Lines missing from the log, as nobody was reading it";
    out.counter("log_dropped", help, extras.log_lines_dropped);
    out.0.register(
        "forward_duration_seconds",
        "Time from forwarding a request to Kea's reply",
        extras.forward_seconds,
    );

    let sync = &report.sync;
    out.counters(
        "syncs",
        "Syncs with Kea",
        "result",
        [("ok", sync.completed), ("error", sync.failed)],
    );
    out.counter("config_reads", "Times that Kea was asked for its config", sync.config_reads);
    let age = sync.last_began.map_or(f64::INFINITY, |began| (now - began).as_secs_f64());
    out.gauge("sync_age_seconds", "Time since the last complete sync began", age);
    out.gauge(
        "sync_duration_seconds",
        "How long the last complete sync took",
        sync.last_took_ms as f64 / 1000.0,
    );
    out.gauge(
        "sync_deadline_seconds",
        "Time until the kernel stops answering, unless a sync completes",
        (deadline - now).as_secs_f64(),
    );
    out.gauge("kea_leases", "Leases that the last complete sync listed", sync.kea_leases as f64);
    out.gauge(
        "leases_overflow",
        "Leases that did not fit the map at the last sync",
        sync.overflow as f64,
    );
    out.gauge("leases_max", "Room in the map of leases", report.max_leases.into());
    let (mapped, ride_out) = outlook;
    let cannot = report.why_no_ride_out(&maps.control()?, now.as_millis()).is_some();
    let ride_out = if cannot { Default::default() } else { ride_out };
    out.gauge("leases", "Leases in the map", mapped as f64);
    out.gauge(
        "ride_out_seconds",
        "Time left of the median lease in the map",
        ride_out.as_secs_f64(),
    );

    let bypass = maps.orders.get(Order::Bypass)? != 0;
    out.gauge("bypass_on", "Whether `bypass on` keeps the kernel from answering", bypass.into());
    let help = "Clients whose last request, in the last five minutes, got no answer";
    out.gauge("unanswered_clients", help, report.unanswered_clients as f64);
    out.gauge("ready", "Whether /readyz says ready", report.ready.into());
    out.gauges(
        "state",
        "1 for the state that Kea is found in",
        "state",
        KeaState::ALL.map(|state| (state.label(), (state == report.state).into())),
    );
    let attached = report.interfaces.iter().map(|it| (&it.interface, it.mode.is_some().into()));
    out.gauges("attached", "Whether the program is on the interface", "interface", attached);
    out.gauge("findings", "Faults and obstacles that status lists", report.findings.len() as f64);
    out.counter(
        "watches_expired",
        "Watches of the Kubernetes API that expired, and were listed again",
        extras.watches_expired,
    );
    subnets(&mut out, &report.subnets);

    let mut text = String::new();
    encode_registry(&mut text, &out.0)?;
    Ok(text)
}

fn fleet(out: &mut Metrics, report: &Report) {
    out.gauge(
        "in_touch",
        "Whether the node is alone or hears every sibling",
        report.in_touch.into(),
    );
    let heard = report.siblings.iter().filter(|sibling| sibling.heard).count();
    let siblings = [("heard", heard as f64), ("unheard", (report.siblings.len() - heard) as f64)];
    out.gauges("siblings", "The other nodes", "state", siblings);
    out.gauge("bypassed", "Whether Kea gets DHCP that has passed no node", report.bypassed.into());
    let period = report.watch.period_seconds.map_or(f64::INFINITY, |seconds| seconds as f64);
    out.gauge("watch_period_seconds", "Time between two readings of Kea's counters", period);
    let interval = report.sync_interval_seconds as f64;
    out.gauge("sync_interval_seconds", "Time between two full syncs, as things stand", interval);
    out.counter("subnet_syncs", "Subnets that were synced singly", report.sync.of_subnets);
    let given_back = report.forwarder.holds_given_back;
    out.counter("holds_given_back", "Abandoned holds that were released", given_back);
    out.gauge("miss_limit", "Misses a second that reach the daemon", report.miss_limit.into());
}

fn forwarder(out: &mut Metrics, report: &Report) {
    let counts = &report.forwarder;
    out.counter("forwarded", "Requests sent on to Kea", counts.forwarded);
    out.counter("forwarded_answered", "Kea's replies sent on to clients", counts.answered);
    out.counter(
        "forwarded_unanswered",
        "Requests and probes that Kea did not answer",
        counts.unanswered,
    );
    let dropped = Dropped::ALL.map(|why| (why.label(), counts.dropped(why)));
    out.counters("dropped", "Messages that the daemon did not pass on", "reason", dropped);
    out.counter(
        "holds_asked",
        "Requests that asked Kea for more than the ordinary time",
        counts.holds_asked,
    );
    out.counter(
        "witness_agreed",
        "Replies of Kea's that the kernel's would have equalled",
        counts.witness_agreed,
    );
    out.counter(
        "drift",
        "Replies of Kea's that the kernel's would have differed from",
        counts.witness_differed,
    );
    let shadow = [("agreed", counts.shadow_agreed), ("differed", counts.shadow_differed)];
    out.counters(
        "shadow_hits",
        "In shadow mode, hits held back, by how they compare with Kea's reply",
        "result",
        shadow,
    );
}

fn subnets(out: &mut Metrics, subnets: &[SubnetReport]) {
    type Test = fn(&SubnetReport) -> bool;
    let is_forwarded: Test = |subnet| subnet.forwarded.is_some();
    let drifts: Test = |subnet| subnet.drift;
    // The alert on a full pool must fire whatever else keeps the subnet from holds.
    let is_crowded: Test = |subnet| {
        subnet.no_holds == Some(NoHolds::PoolTooFull)
            || subnet.pools.taken as f64 > subnet.pools.size as f64 * 0.8
    };
    let mut ranked = Vec::from_iter(subnets);
    ranked.sort_by_key(|subnet| !(drifts(subnet) || is_crowded(subnet) || is_forwarded(subnet)));
    let (whole, rest) = ranked.split_at(MAX_SUBNETS.min(ranked.len()));

    out.gauge("subnets", "Subnets in Kea's config", subnets.len() as f64);
    let help = "Subnets past the limit, which have only the series that show trouble";
    out.gauge("subnets_omitted", help, rest.len() as f64);
    let mut by_subnet = |name, help, in_trouble: Test, value: fn(&SubnetReport) -> f64| {
        let shown = whole.iter().chain(rest.iter().filter(|subnet| in_trouble(subnet)));
        out.gauges(name, help, "subnet", shown.map(|subnet| (subnet.prefix, value(subnet))));
    };
    by_subnet("pool_addresses", "Addresses in the subnet's pools", is_crowded, |subnet| {
        subnet.pools.size as f64
    });
    by_subnet("pool_addresses_taken", "Those that are leased or declined", is_crowded, |subnet| {
        subnet.pools.taken as f64
    });
    by_subnet("subnet_served", "Whether the kernel serves the subnet", is_forwarded, |subnet| {
        subnet.forwarded.is_none().into()
    });
    by_subnet("subnet_holds", "Whether the subnet's leases earn holds", is_crowded, |subnet| {
        subnet.no_holds.is_none().into()
    });
    by_subnet(
        "subnet_drift",
        "Whether drift has stopped some of the subnet's answers",
        drifts,
        |subnet| subnet.drift.into(),
    );
}

/// A registry of values that are read at the moment of the scrape.
struct Metrics(Registry);

impl Metrics {
    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        series: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (labelled, value) in series {
            family.get_or_create(&vec![(label, labelled.into())]).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        series: impl IntoIterator<Item = (impl ToString, f64)>,
    ) {
        let family = Family::<Labels, FloatGauge>::default();
        for (labelled, value) in series {
            family
                .get_or_create(&vec![(label, labelled.to_string().escape_debug().to_string())])
                .set(value);
        }
        self.0.register(name, help, family);
    }
}

#[cfg(test)]
mod tests {
    use dhcp_engine::PoolUse;

    use super::*;

    #[test]
    fn past_the_limit_only_series_that_show_trouble_are_added() {
        let subnet = |id: u32| SubnetReport {
            id,
            prefix: format!("10.{}.{}.0/24", id / 256, id % 256).parse().unwrap(),
            forwarded: (id < 2000).then(String::new),
            drift: id == 15_000,
            pools: PoolUse { size: 100, taken: if id == 15_001 { 95 } else { 5 } },
            ..SubnetReport::default()
        };
        let (mut out, mut text) = (Metrics(Registry::default()), String::new());

        subnets(&mut out, &Vec::from_iter((0..16_000).map(subnet)));

        encode_registry(&mut text, &out.0).unwrap();
        let count = |name: &str| text.matches(&format!("\n{name}{{")).count();
        assert_eq!(
            ["subnet_served", "subnet_drift", "pool_addresses"].map(count),
            [2000, 1001, 1001]
        );
        assert!(text.contains(r#"subnet_drift{subnet="10.58.152.0/24"} 1"#));
        assert!(text.contains(r#"pool_addresses_taken{subnet="10.58.153.0/24"} 95"#));
    }
}
