//! What the clients are taken through. Any wait fails as soon as one of them loses its address.

use std::{net::Ipv4Addr, time::Duration};

use clap::ValueEnum;
use dhcp_lab::*;
use serde_json::{Value, json};

use crate::{
    removal,
    rig::{LIFETIME, RELEASE, Rig},
    worker::NEXT_TAG,
};

const CLIENTS: usize = 200;
/// A client has settled once Kea holds its address this long. At least half of that is always left.
const SETTLED: u32 = 16 * LIFETIME;
/// Longer than the sync deadline of 30 s and one lease together, so only a ride-out lasts as long.
const OUTAGE_SECONDS: f64 = 55.0;
/// Settling takes eight leases.
const SETTLING_PATIENCE: Duration = Duration::from_secs(16 * LIFETIME as u64);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Step {
    /// An operator's commands, through kubectl exec
    Commands,
    /// A rolling update
    Update,
    /// A Kea outage: both peers are killed
    Outage,
    /// A hung Kea: both peers stand still, and Kubernetes calls them ready
    Hang,
    /// A node is rebooted in an outage
    Reboot,
    /// A node is cut off from Kea
    CutOff,
    /// Removal, with Helm and with deploy/detach: the clients go back to Kea
    Removal,
}

pub struct Story {
    crowd: Crowd,
    /// A real dhclient and its relay, from the install on.
    dhclient: Option<(RealClient, Process)>,
    pub rig: Rig,
}

impl Story {
    pub fn new(rig: Rig) -> Self {
        Self { crowd: Crowd::without_route(&rig.lab), dhclient: None, rig }
    }

    pub fn install(&mut self) {
        self.step("Install: clients that renew at Kea move to the nodes", Self::take_over);
    }

    /// Runs the steps that are `wanted`, or all if none is. Their order is fixed, since `cut-off`
    /// admits clients that have no holds, and `removal` leaves nothing to test.
    pub fn test(&mut self, wanted: &[Step]) {
        self.step("The clients earn holds", Self::settle);
        for step in
            Step::value_variants().iter().filter(|it| wanted.is_empty() || wanted.contains(it))
        {
            let title = step.to_possible_value().unwrap().get_help().unwrap().to_string();
            let body = match step {
                Step::Commands => Self::commands,
                Step::Update => Self::rolling_update,
                Step::Outage => Self::outage,
                Step::Hang => Self::hang,
                Step::Reboot => Self::reboot_in_outage,
                Step::CutOff => Self::cut_off,
                Step::Removal => {
                    self.remove(&title);
                    continue;
                }
            };
            self.step(&title, body);
        }
        println!("\nNo client lost its address.");
    }

    fn take_over(&mut self) {
        let Rig { lab, cluster, keas: [primary, _], .. } = &self.rig;
        // Until BGP has a better route, the served address leads to Kea, as its own Service would.
        let old_route = format!("{SERVED}/32 via {} metric 1000", primary.host.address);
        let rule = format!("ip daddr {SERVED} dnat to {};", primary.host.address);
        lab.router.ip(&format!("route add {old_route}"));
        primary.host.run(&format!(
            "nft add table service {{ chain in {{ type nat hook prerouting priority -100; {rule} }}; }}"
        ));
        self.crowd.admit(CLIENTS);
        self.crowd.all_renew();

        cluster.install_chart(RELEASE, &[]);
        // PureLB's allocator does this, and kube-proxy acts on it.
        let address =
            json!({"status": {"loadBalancer": {"ingress": [{"ip": SERVED}]}}}).to_string();
        cluster.kubectl(&[
            "patch",
            "service/dhcp-fastpath",
            "--subresource=status",
            "-p",
            &address,
        ]);
        self.wait_for_route("to all three nodes", &self.rig.addresses());
        lab.router.ip(&format!("route delete {old_route}"));

        let relay = lab.relay(SERVED);
        let dhclient = RealClient::start(lab, Program::Dhclient, "lan13");
        dhclient.address();
        self.dhclient = Some((dhclient, relay));
    }

    fn settle(&mut self) {
        wait_within(SETTLING_PATIENCE, "every client to have a hold", || {
            self.assert_no_loss();
            self.rig.keas[0].leases().iter().all(|lease| lease.lifetime >= SETTLED).then_some(())
        });
        let hits = self.rig.statuses().map(|status| status["hits"].as_u64().unwrap());
        assert!(!hits.contains(&0), "ECMP left a node out: {hits:?} hits");
        println!("   the nodes' kernels have answered {hits:?} requests");
    }

    fn commands(&mut self) {
        crate::operator::try_commands(&self.rig, || self.crowd.all_renew());
    }

    fn rolling_update(&mut self) {
        let Rig { cluster, router, .. } = &self.rig;
        let earlier = router.history().len();
        cluster.install_chart(RELEASE, &[&format!("image.tag={NEXT_TAG}")]);
        self.wait("three new pods", || {
            let pods = self.rig.pods();
            pods.iter()
                .flatten()
                .filter(|pod| pod.is_ready && pod.image.ends_with(NEXT_TAG))
                .count()
                == 3
        });
        self.wait_for_route("to all three nodes", &self.rig.addresses());
        let routes = &router.history()[earlier..];
        assert!(routes.iter().all(|hops| hops.len() >= 2), "two nodes left at once: {routes:?}");
    }

    fn outage(&mut self) {
        self.with_steady_route(|story| {
            story.rig.kill_kea();
            story.ride_out(now());
            story.rig.restart_kea();
        });
    }

    fn hang(&mut self) {
        self.with_steady_route(|story| {
            story.rig.keas.iter().for_each(|kea| kea.process().freeze());
            story.ride_out(now());
            story.rig.keas.iter().for_each(|kea| kea.process().thaw());
        });
    }

    /// The node comes back with no leases, so it must leave its clients to the others.
    fn reboot_in_outage(&mut self) {
        let (since, others) = (now(), self.rig.addresses()[..2].to_vec());
        self.rig.kill_kea();
        self.rig.workers[2].power_off();
        self.wait_for_route("without the dead node", &others);

        self.rig.workers[2].power_on_again(&self.rig.lab);
        self.wait("the daemon to run again, without leases", || {
            let [.., pod] = self.rig.pods();
            let status = pod.filter(|pod| pod.restarts > 0).and_then(|pod| self.rig.status(&pod));
            status.is_some_and(|status| status["daemon_running"] == true && status["leases"] == 0)
        });
        let back = now();
        println!("   the daemon runs again {:.0} s into the outage", back - since);
        self.wait("a lease's time to pass", || {
            now() > f64::max(since + OUTAGE_SECONDS, back + f64::from(LIFETIME))
        });
        assert_eq!(self.rig.router.next_hops(), others, "the node without leases draws traffic");
        self.rig.restart_kea();
    }

    fn cut_off(&mut self) {
        let (node, since) = (&self.rig.workers[0].host, now());
        node.cut_off_from(&self.rig.keas.each_ref().map(|kea| kea.host.address));
        self.wait_for_route("without the cut-off node", &self.rig.addresses()[1..]);
        let changes = self.rig.router.history().len();
        // Only a node that reaches Kea can serve these.
        self.crowd.admit(20);
        self.wait("the partition to outlast an outage", || now() > since + OUTAGE_SECONDS);
        assert_eq!(self.rig.router.history().len(), changes, "the route did not stay withdrawn");
        node.reconnect();
    }

    fn remove(&self, title: &str) {
        println!("\n{title}");
        let (start, Rig { lab, keas: [primary, _], .. }) = (now(), &self.rig);
        lab.router.ip(&format!("route add {SERVED}/32 via {} metric 1", primary.host.address));
        removal::with_helm(&self.rig);
        removal::with_the_manifest(&self.rig);
        self.crowd.all_renew();
        self.assert_no_loss();
        println!("   ok in {:.0} s", now() - start);
    }

    fn ride_out(&self, since: f64) {
        self.wait("the outage to outlast the leases", || now() > since + OUTAGE_SECONDS);
        for status in self.rig.statuses() {
            assert_eq!(status["state"], "ride-out", "{status:#}");
        }
    }

    /// When Kea is gone for all, no node can do better than another. None may withdraw.
    fn with_steady_route(&mut self, fault: impl FnOnce(&mut Self)) {
        let earlier = self.rig.router.history().len();
        fault(self);
        self.wait_until_well();
        let changes = &self.rig.router.history()[earlier..];
        assert!(changes.is_empty(), "the route changed: {changes:?}");
    }

    /// Runs a step, waits until all is well again, and prints how the clients fared.
    fn step(&mut self, title: &str, body: fn(&mut Self)) {
        println!("\n{title}");
        let (start, earlier) = (now(), self.rig.router.history().len());
        body(self);
        self.wait_until_well();
        self.crowd.assert_backed_by(&self.rig.keas[0]);

        let Service { acks, longest_wait } = self.crowd.take_service();
        let widths = Vec::from_iter(self.rig.router.history()[earlier..].iter().map(Vec::len));
        assert!(!widths.contains(&0), "the served address had no route: {widths:?} next hops");
        let route = if widths.is_empty() { "unchanged".into() } else { format!("{widths:?}") };
        println!(
            "   ok in {:.0} s: {acks} ACKs, longest wait {longest_wait:.1} s, next hops {route}",
            now() - start
        );
    }

    fn wait_until_well(&self) {
        self.wait("Kea to serve, and each node to be routed and in touch", || {
            self.rig.keas.iter().all(|kea| kea.ha_state() == "hot-standby")
                && self.rig.router.next_hops() == self.rig.addresses()
                && self.rig.statuses().iter().all(is_well)
        });
        let (dhclient, _) = self.dhclient.as_ref().expect("the install comes first");
        let before = dhclient.accepted().len();
        self.crowd.all_renew();
        self.wait("dhclient to renew", || dhclient.accepted().len() > before);
    }

    #[track_caller]
    fn wait_for_route(&self, what: &str, next_hops: &[Ipv4Addr]) {
        let start = now();
        self.wait(&format!("a route {what}"), || self.rig.router.next_hops() == next_hops);
        println!("   a route {what} after {:.1} s", now() - start);
    }

    #[track_caller]
    fn wait(&self, what: &str, holds: impl Fn() -> bool) {
        wait_for(what, || {
            self.assert_no_loss();
            holds().then_some(())
        });
    }

    #[track_caller]
    fn assert_no_loss(&self) {
        self.crowd.assert_faultless();
        let lost = self.dhclient.as_ref().is_some_and(|(client, _)| client.has_lost_a_lease());
        assert!(!lost, "dhclient lost its address");
    }
}

/// A node that knew of no sibling could call itself in touch too.
fn is_well(status: &Value) -> bool {
    let siblings = status["siblings"].as_array().into_iter().flatten();
    let heard = siblings.filter(|sibling| sibling["heard"] == true).count();
    status["state"] == "normal" && status["in_touch"] == true && heard == 2
}
