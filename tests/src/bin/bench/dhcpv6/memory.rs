//! The memory of a node that serves only IPv6. Each client has an address and a /56.

use std::fmt::Write;

use dhcp_lab::{
    Api, KeaSetup, Lab, Node, Version,
    bytecode::{self, XDP_TX, test_run},
    bytecode6::arriving,
    now,
    v6::Client,
};
use serde_json::{Value, json};

use super::{LIFETIME, config, lease, renewal};
use crate::{
    Args,
    meters::{pinned_memory, process_memory},
    report::{Part, Target, table},
};

const LEASE_FILE_HEADER: &str = "address,duid,valid_lifetime,expire,subnet_id,pref_lifetime,lease_type,iaid,\
    prefix_len,fqdn_fwd,fqdn_rev,hostname,hwaddr,state,user_context,hwtype,hwaddr_source\n";

struct Figures {
    leases: u32,
    /// In bytes.
    daemon: f64,
    kernel: f64,
}

pub fn measure(args: &Args) -> Part {
    let all = [10_000, args.pick(1_000_000, 200_000)].map(with_leases);
    let [small, large] = all.each_ref().map(|it| (it.daemon + it.kernel, f64::from(it.leases)));
    let (each, each_more) = (large.0 / large.1, (large.0 - small.0) / (large.1 - small.1));
    let cells = |it: &Figures| {
        let megabytes = |bytes: f64| format!("{:.1}", bytes / 1e6);
        [it.leases.to_string(), megabytes(it.daemon), megabytes(it.kernel)]
    };
    let object = |it: &Figures| json!({"leases": it.leases, "daemon_bytes": it.daemon, "kernel_bytes": it.kernel});
    Part {
        text: format!(
            "DHCPv6: half of the leases are addresses, and half are /56 prefixes\n\n{}\n\n\
            Each further lease takes {each_more:.0} bytes.",
            table(["Leases", "Daemon, MB", "Kernel, MB"], all.iter().map(cells)),
        ),
        json: json!({"dhcpv6_memory": all.iter().map(object).collect::<Value>()}),
        targets: vec![Target::at_most(
            500.0,
            format!("Bytes a DHCPv6 lease at {}, kernel and daemon", large.1),
            each,
        )],
    }
}

fn with_leases(leases: u32) -> Figures {
    let lab = Lab::dual_stack();
    let setup = KeaSetup { api: Api::Unix, ..KeaSetup::dhcp6(Version::V2_2) };
    let mut kea = setup.start(&lab, config());
    kea.kill();
    kea.host.write("leases.csv", lease_file(leases / 2));
    kea.restart();

    let mut node = Node::new(&lab);
    node.start(&[&kea], &["--max-leases", &leases.to_string()]);
    assert_eq!(node.status6()["leases"], leases, "leases in the map");
    let program = bytecode::open(&node.pin_path);
    for n in 0..leases / 2 {
        let frame = arriving(&renewal(n, &Client::new(n).with_prefix()));
        assert_eq!(test_run(&program, &frame).action, XDP_TX);
    }
    let kernel = pinned_memory(&node).values().sum();
    Figures { leases, daemon: process_memory(node.daemon()), kernel }
}

fn lease_file(clients: u32) -> String {
    let (mut file, expiry) = (LEASE_FILE_HEADER.to_owned(), now() as u32 + LIFETIME);
    for n in 0..clients {
        let (client, preferred) = (Client::new(n).with_prefix(), LIFETIME / 2);
        for ia in &client.ias {
            let (address, duid) = (lease(n, ia.is_prefix).address, client.duid_text());
            let ((kind, len), iaid) = (if ia.is_prefix { (2, 56) } else { (0, 128) }, ia.iaid);
            writeln!(
                file,
                "{address},{duid},{LIFETIME},{expiry},1,{preferred},{kind},{iaid},{len},0,0,,,0,,,"
            )
            .unwrap();
        }
    }
    file
}
