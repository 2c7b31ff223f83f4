//! The site before the product comes: Kea, the router, and a cluster of three ready nodes.

use std::{net::Ipv4Addr, path::Path};

use dhcp_lab::{kubernetes::Cluster, *};
use serde_json::{Value, json};

use crate::{bgp::Router, cgroups::Cgroup, control_plane, worker::Worker};

/// Short, so that clients earn holds in a minute and would lose their addresses in any long fault.
pub const LIFETIME: u32 = 20;

/// Nothing may depend on this name.
pub const RELEASE: &str = "lab";

pub struct Rig {
    pub workers: [Worker; 3],
    pub router: Router,
    pub keas: [Kea; 2],
    pub cluster: Cluster,
    _control_plane: [Process; 2],
    pub lab: Lab,
}

/// A pod of the DaemonSet.
pub struct Pod {
    pub name: String,
    pub image: String,
    pub is_ready: bool,
    pub restarts: u64,
}

impl Rig {
    pub fn start(image: &Path, pause: &Path, cgroup: &Cgroup) -> Self {
        println!(
            "clients ── BIRD router, ECMP to {SERVED} ── three kubelets ── a Kea pair, with leases of {LIFETIME} s"
        );
        let (start, lab) = (now(), Lab::new());
        let cluster = Cluster::start(&lab);
        let _control_plane = control_plane::start(&cluster);

        let hosts = [(); 3].map(|()| lab.server("node", site::FIRST_NODE));
        let router = Router::start(&lab, &hosts);
        cgroup.hand_down_controllers();
        let mut workers = hosts
            .map(|host| Worker::new(host, cgroup, cluster.admin_kubeconfig(), &[image, pause]));
        workers.iter_mut().for_each(Worker::boot);

        let timers = json!({"heartbeat-delay": 1000, "max-response-delay": 10_000});
        let keas = KeaSetup::default().start_pair(&lab, site::config(LIFETIME), timers);
        cluster.install_site("v1alpha1");
        cluster.report_kea(&keas.each_ref(), true);

        let rig = Self { workers, router, keas, cluster, _control_plane, lab };
        wait_until("three ready nodes", || rig.workers.iter().all(|it| rig.node_is_ready(it)));
        println!("The nodes are ready after {:.0} s.", now() - start);
        rig
    }

    fn node_is_ready(&self, worker: &Worker) -> bool {
        assert!(worker.is_running(), "{} failed to boot", worker.host.name);
        let nodes = self.cluster.get("nodes");
        let mut nodes = nodes["items"].as_array().unwrap().iter();
        nodes.any(|node| node["metadata"]["name"] == worker.host.name && is_ready(node))
    }

    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        self.workers.iter().map(|worker| worker.host.address).collect()
    }

    /// Each node's pod, unless it has none or that is on its way out.
    pub fn pods(&self) -> [Option<Pod>; 3] {
        let pods = self.cluster.get("pods");
        self.workers.each_ref().map(|worker| {
            let pod = pods["items"].as_array()?.iter().find(|pod| {
                pod["spec"]["nodeName"] == worker.host.name
                    && pod["metadata"]["deletionTimestamp"].is_null()
            })?;
            Some(Pod {
                name: pod["metadata"]["name"].as_str()?.into(),
                image: pod["spec"]["containers"][0]["image"].as_str()?.into(),
                is_ready: is_ready(pod),
                restarts: pod["status"]["containerStatuses"][0]["restartCount"].as_u64()?,
            })
        })
    }

    /// What `status --json` prints in a pod, if its container runs.
    pub fn status(&self, pod: &Pod) -> Option<Value> {
        let words = ["exec", &pod.name, "--", "dhcp-fastpath", "status", "--json"];
        serde_json::from_slice(&output(self.cluster.command().args(words)).stdout).ok()
    }

    /// The same for every node, each of which must have a running pod.
    pub fn statuses(&self) -> [Value; 3] {
        self.pods().map(|pod| pod.and_then(|pod| self.status(&pod)).expect("a node has no status"))
    }

    /// The peers die, and Kubernetes sees that.
    pub fn kill_kea(&mut self) {
        self.keas.iter_mut().for_each(Kea::kill);
        self.cluster.report_kea(&self.keas.each_ref(), false);
    }

    pub fn restart_kea(&mut self) {
        self.keas.iter_mut().for_each(Kea::restart);
        self.cluster.report_kea(&self.keas.each_ref(), true);
    }
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|each| each["type"] == "Ready" && each["status"] == "True")
}
