//! The parts of a reply, and where each comes from.

use dhcp_config::options::v6::Definitions6;
use dhcp_config::v6::Tables;
use dhcp_ebpf::v6::decide::Work;
use dhcp_ebpf::v6::maps::{Lease, Pool};
use dhcp_ebpf::v6::wire::code;
use dhcp_engine::forward::v6::{Association, reply_of};

use crate::cli::describe;
use crate::cli::explain::Part;
use crate::cli::leases::v6::Leased;

/// `is_known` tells the IAs whose lease is not a supposed one.
pub fn parts(work: &Work, tables: &Tables, is_known: impl Fn(&Association) -> bool) -> Vec<Part> {
    let (reply, mut parts) = (reply_of(work).unwrap_or_default(), Vec::new());
    for ia in reply.ias() {
        let (kind, code) =
            if ia.is_prefix { ("IA_PD", code::IA_PD) } else { ("IA_NA", code::IA_NA) };
        let name = format!("{kind} {}", u32::from_be_bytes(ia.id));
        let part =
            |name, value, from: &str| Part { name, code: Some(code), value, from: from.into() };
        for it in &ia.leases {
            let leased = Leased::new(it.address, it.prefix_len).to_string();
            parts.extend(is_known(&ia).then(|| part(name.clone(), leased, "the lease")));
            let times = format!(
                "valid {}, preferred {}, T1 {}, T2 {}",
                it.valid, it.preferred, ia.renew, ia.rebind
            );
            parts.push(part(format!("{name} times"), times, "the ordinary time, within the hold"));
        }
    }
    let definitions = Definitions6::new(&[]);
    let options = reply.options.0.iter().filter(|it| !matches!(it.0, code::IA_NA | code::IA_PD));
    parts.extend(options.map(|(code, data)| Part {
        name: definitions.describe(*code),
        code: Some(*code),
        value: describe::v6::value(*code, data),
        from: origin(*code, work, tables).into(),
    }));
    parts
}

fn origin(code: u16, work: &Work, tables: &Tables) -> &'static str {
    let leases = work.leases.get(..work.lease_count as usize).unwrap_or_default();
    let Some(subnet) = tables.subnets.get(&work.subnet) else { return "the subnet" };
    let holds = |pool: &Pool, it: &Lease| {
        pool.prefix_len == it.prefix_len && (pool.first..=pool.last).contains(&it.address)
    };
    let mut pools = subnet.pools.iter().take(subnet.pool_count.into());
    let pool = pools.find(|it| it.options != subnet.options && leases.iter().any(|l| holds(it, l)));
    let scope = tables.options.get(&pool.map_or(subnet.options, |pool| pool.options));
    let classes = tables.classes.get(&work.passed).and_then(|it| tables.options.get(&it.options));
    match code {
        code::CLIENT_ID => "the request",
        code::SERVER_ID => "Kea's DUID",
        _ if leases.iter().any(|it| it.answer != 0) => "Kea's answer to this client",
        code::STATUS_CODE => "this node",
        _ if scope.is_some_and(|set| set.beats_classes.contains(code::member(code))) => {
            match pool {
                Some(_) => "the pool, or what it inherits",
                None => "the subnet or its shared network",
            }
        }
        _ if classes.is_some_and(|set| set.codes.contains(code::member(code))) => "a class",
        _ => "the global options",
    }
}
