//! BIRD on the router and on the nodes, and the route that they make between them.

use std::net::Ipv4Addr;

use dhcp_lab::{Host, Lab, Process, SERVED, site::ROUTER};

const ROUTER_AS: u32 = 65000;
const NODES_AS: u32 = 65001;

/// Timers to suit the lab's short leases: a dead node keeps its share of the traffic for 6 s.
const TIMERS: &str = "hold time 6; keepalive time 1; connect delay time 1; connect retry time 2; \
                      error wait time 1, 2;";

pub struct Router {
    /// Logs each change of the kernel's routes.
    monitor: Process,
    _bird: Process,
}

impl Router {
    pub fn start(lab: &Lab, nodes: &[Host]) -> Self {
        let session = |Host { name, address, .. }: &Host| {
            format!(
                "protocol bgp {name} {{
    local as {ROUTER_AS}; neighbor {address} as {NODES_AS}; {TIMERS}
    ipv4 {{ import all; export none; }};
}}\n"
            )
        };
        let config = format!(
            "{}protocol kernel {{ merge paths on; ipv4 {{ export all; }}; }}\n{}",
            preamble(ROUTER),
            String::from_iter(nodes.iter().map(session))
        );
        let router = &lab.router;
        router.write("bird.conf", config);
        let monitor = ["-4", "-oneline", "-tshort", "monitor", "route"];
        let bird = ["-d", "-c", "bird.conf", "-s", "bird.ctl"];
        Self {
            monitor: router.spawn("routes", router.tool("ip").args(monitor)),
            _bird: router.spawn("bird", router.tool("bird").args(bird)),
        }
    }

    /// The nodes that the served address is routed to.
    pub fn next_hops(&self) -> Vec<Ipv4Addr> {
        self.history().pop().unwrap_or_default()
    }

    /// The same after each change so far.
    pub fn history(&self) -> Vec<Vec<Ipv4Addr>> {
        let next_hops = |line: &str| {
            let gateways = line.split("via ").skip(1).filter(|_| !line.contains("Deleted"));
            let mut hops: Vec<_> =
                gateways.filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect();
            hops.sort();
            hops
        };
        assert!(self.monitor.is_running(), "the route is no longer watched");
        let log = self.monitor.log();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let ours = |line: &&str| line.contains(&SERVED.to_string()) && line.contains("proto bird");
        whole_lines.filter(ours).map(next_hops).collect()
    }
}

/// Announces the served address for as long as the node has it.
pub fn node_config(node: &Host) -> String {
    format!(
        "{}protocol direct {{ interface \"lo\"; ipv4; }}
protocol bgp uplink {{
    local as {NODES_AS}; neighbor {ROUTER} as {ROUTER_AS}; {TIMERS}
    ipv4 {{ import none; export where net = {SERVED}/32; }};
}}\n",
        preamble(node.address)
    )
}

fn preamble(id: Ipv4Addr) -> String {
    format!(
        "log stderr all;\ndebug protocols {{ states }};\nrouter id {id};\nprotocol device {{}}\n"
    )
}
