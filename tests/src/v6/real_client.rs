//! Real DHCPv6 clients, each of which asks for an address and a prefix.

use std::{fs, net::Ipv6Addr};

use super::{Frame, Kind};
use crate::{
    Host, Process, Program, Wire,
    clients::{dhcpcd, write_script},
    wait_until,
};

/// Logs each lease that the client accepts. dhclient runs it for each, and dhcpcd once for both.
const SCRIPT: &str = r#"#!/bin/sh
case "$reason" in
BOUND6 | RENEW6 | REBIND6)
    for lease in $new_ip6_address $new_ip6_prefix \
        $new_dhcp6_ia_na1_ia_addr1 $new_dhcp6_ia_pd1_prefix1; do
        echo "accepted ${lease%/*}"
    done ;;
EXPIRE6) echo lost ;;
esac >>"${0%/*}/events6.log"
"#;

pub struct RealClient {
    pub program: Program,
    pub host: Host,
    /// All that the client has sent and received.
    pub wire: Wire<Frame>,
    pub process: Process,
}

impl RealClient {
    /// Starts a client on a [client's host](crate::Lab::client_host), which may run one for IPv4 too.
    pub fn start(host: Host, program: Program) -> Self {
        let (wire, script) = (host.wire6(), write_script(&host, "script6", SCRIPT));
        host.write("events6.log", "");
        let mut command = match program {
            Program::Dhclient => {
                host.write("config6", "");
                host.write("leases6", "");
                let mut command = host.tool("dhclient");
                command.args("-6 -N -P -d --no-pid -cf config6 -lf leases6 -sf".split(' '));
                command
            }
            Program::Dhcpcd => {
                let config = "duid\nnoipv6rs\nnodelay\nnodev\noption dhcp6_name_servers\n\
                              interface eth0\nia_na 1\nia_pd 2 -\n";
                let mut command = dhcpcd(&host);
                command.args(["-6", "-f"]).arg(host.write("config6", config)).arg("-c");
                command
            }
            Program::Udhcpc => panic!("udhcpc speaks no DHCPv6"),
        };
        let process = host.spawn("client6", command.arg(script).arg("eth0"));
        Self { program, host, wire, process }
    }

    /// How often the client has accepted this address or prefix.
    pub fn times_accepted(&self, address: Ipv6Addr) -> usize {
        self.events().lines().filter(|line| *line == format!("accepted {address}")).count()
    }

    pub fn has_lost_a_lease(&self) -> bool {
        self.events().contains("lost")
    }

    /// Every Reply that has come for it.
    pub fn replies(&self) -> Vec<Frame> {
        let is_its = |it: &Frame| it.kind == Kind::REPLY && it.destination_mac == self.host.mac;
        self.wire.frames().into_iter().filter(is_its).collect()
    }

    /// Waits until the client has accepted the leases of its first Reply.
    #[track_caller]
    pub fn first_reply(&self) -> Frame {
        self.accepted_reply(0)
    }

    /// The same for the next Reply, which it asks for at T1.
    #[track_caller]
    pub fn next_reply(&self) -> Frame {
        self.accepted_reply(self.replies().len())
    }

    #[track_caller]
    fn accepted_reply(&self, nth: usize) -> Frame {
        wait_until(&format!("{:?} to accept a Reply", self.program), || {
            let leases = self.replies().get(nth).map(|reply| reply.leases()).unwrap_or_default();
            leases.len() == 2 && leases.iter().all(|it| self.times_accepted(it.address) > nth)
        });
        self.replies().swap_remove(nth)
    }

    fn events(&self) -> String {
        fs::read_to_string(self.host.dir.join("events6.log")).unwrap()
    }
}
