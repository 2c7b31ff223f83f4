//! The Prometheus metrics. A label is a reason, a state, an interface or a subnet's prefix, and
//! never text from the network.

use anyhow::Result;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{Daemon, reporter};
use crate::report::{Report, SubnetReport};
use dhcp_datapath::clock::now_ms;
use dhcp_engine::node::KeaState;

type Labels = Vec<(&'static str, String)>;
type FloatGauge = Gauge<f64, std::sync::atomic::AtomicU64>;

pub(super) fn render(daemon: &Daemon) -> Result<String> {
    let state = daemon.state();
    let (report, now) = (reporter::report(daemon, &state), now_ms());
    let mut out = Metrics(Registry::with_prefix("dhcp_fastpath"));

    let counters = state.maps.counters()?;
    out.counter("hits", "Requests that the kernel answered", counters[&Ok(())]);
    let misses =
        counters.iter().filter_map(|(outcome, count)| Some((outcome.err()?.label(), *count)));
    out.counters("misses", "Requests that the kernel did not answer", "reason", misses);
    forwarder(&mut out, &report);
    out.counter(
        "audit_dropped",
        "Answers missing from the audit log, as its queue was full",
        state.maps.queues.drops().audit,
    );
    out.0.register(
        "forward_duration_seconds",
        "Time from forwarding a request to Kea's reply",
        daemon.forward_seconds.clone(),
    );

    let sync = &report.sync;
    out.counters(
        "syncs",
        "Syncs with Kea",
        "result",
        [("ok", sync.completed), ("error", sync.failed)],
    );
    let age = sync.last_began_ms.map_or(f64::INFINITY, |began| seconds(now - began));
    out.gauge("sync_age_seconds", "Time since the last complete sync began", age);
    out.gauge(
        "sync_duration_seconds",
        "How long the last complete sync took",
        seconds(sync.last_took_ms),
    );
    let deadline = seconds(state.node.control.sync_deadline_ms.saturating_sub(now));
    out.gauge(
        "sync_deadline_seconds",
        "Time until the kernel stops answering, unless a sync completes",
        deadline,
    );
    out.gauge("kea_leases", "Leases that the last complete sync listed", sync.kea_leases as f64);
    out.gauge(
        "leases_overflow",
        "Leases that did not fit the map at the last sync",
        sync.overflow as f64,
    );
    out.gauge("leases_max", "Room in the map of leases", report.max_leases.into());
    let (mapped, ride_out) = state.node.leases.outlook(now);
    out.gauge("leases", "Leases in the map", mapped as f64);
    out.gauge("ride_out_seconds", "Time left of the median lease in the map", seconds(ride_out));

    out.gauge("ready", "Whether /readyz says ready", report.ready.into());
    out.gauges(
        "state",
        "1 for the state that Kea is found in",
        "state",
        KeaState::ALL.map(|state| (state.label(), (state == report.state).into())),
    );
    let attached =
        report.interfaces.iter().map(|link| (&link.interface, link.mode.is_some().into()));
    out.gauges("attached", "Whether the program is on the interface", "interface", attached);
    out.gauge("findings", "Faults and obstacles that status lists", report.findings.len() as f64);
    out.counter(
        "watches_expired",
        "Watches of the Kubernetes API that expired, and were listed again",
        *daemon.inputs.watches_expired.borrow(),
    );
    let mut by_subnet = |name, help, value: fn(&SubnetReport) -> f64| {
        out.gauges(
            name,
            help,
            "subnet",
            report.subnets.iter().map(|subnet| (subnet.prefix, value(subnet))),
        );
    };
    by_subnet("pool_addresses", "Addresses in the subnet's pools", |subnet| {
        subnet.pools.size as f64
    });
    by_subnet("pool_addresses_taken", "Those that are leased or declined", |subnet| {
        subnet.pools.taken as f64
    });
    by_subnet("subnet_served", "Whether the kernel serves the subnet", |subnet| {
        subnet.forwarded.is_none().into()
    });
    by_subnet("subnet_holds", "Whether the subnet's leases earn holds", |subnet| {
        subnet.no_holds.is_none().into()
    });
    by_subnet("subnet_drift", "Whether drift has stopped some of the subnet's answers", |subnet| {
        subnet.drift.into()
    });

    let mut text = String::new();
    encode(&mut text, &out.0)?;
    Ok(text)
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
    let dropped = [
        ("malformed_request", counts.malformed_requests),
        ("looping_request", counts.looping_requests),
        ("unroutable_request", counts.unroutable_requests),
        ("unsolicited_reply", counts.unsolicited_replies),
        ("foreign_reply", counts.foreign_replies),
        ("oversized_reply", counts.oversized_replies),
        ("doubtful_nak", counts.doubtful_naks),
    ];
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

fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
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
