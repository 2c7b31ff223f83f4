//! The parts of a reply, and where each comes from.

use std::net::Ipv4Addr;

use dhcp_ebpf::decide::Work;
use dhcp_ebpf::maps::Class;
use dhcp_ebpf::wire::{UNSET, code};

use crate::cli::describe;
use crate::cli::explain::Part;
use crate::text::until_nul;
use dhcp_config::options::Definitions;
use dhcp_config::site::Tables;
use dhcp_engine::forward::Message;

pub fn parts(reply: &Message, work: &Work, classes: &[&Class], tables: &Tables) -> Vec<Part> {
    let first = |sets: &dyn Fn(&Class) -> bool| {
        classes
            .iter()
            .find(|class| sets(class))
            .map(|class| format!("class {}", until_nul(&class.name)))
    };
    let (header, host) = (&reply.header, &work.reservation.host);
    let reserved = |is: bool| is.then(|| "the reservation".to_owned());
    let address = |address| Some(Ipv4Addr::from(address).to_string()).filter(|_| address != UNSET);
    let text = |field: &[u8]| Some(until_nul(field)).filter(|text| !text.is_empty());
    let fields = [
        (
            "yiaddr",
            address(header.yiaddr),
            reserved(host.address != UNSET).or(Some("the lease".into())),
        ),
        (
            "siaddr",
            address(header.siaddr),
            reserved(host.next_server != UNSET).or(first(&|class| class.boot.next_server != UNSET)),
        ),
        (
            "sname",
            text(&header.sname),
            reserved(host.server_name_len != 0).or(first(&|class| class.boot.server_name[0] != 0)),
        ),
        (
            "file",
            text(&header.file),
            reserved(host.file_len != 0).or(first(&|class| class.boot.file[0] != 0)),
        ),
    ];
    let fields = fields.into_iter().filter_map(|(name, value, from)| {
        Some(Part {
            name: name.into(),
            code: None,
            value: value?,
            from: from.unwrap_or("the subnet".into()),
        })
    });

    let set = |id: u32| tables.options.get(&id).map(|set| set.get());
    let is_pools =
        tables.subnets.get(&work.subnet).is_some_and(|subnet| subnet.options != work.scope.options);
    let origin = |code: u8| match code {
        code::MESSAGE_TYPE | code::SERVER_ID => "this node".into(),
        code::LEASE_TIME | code::RENEWAL_TIME | code::REBINDING_TIME => {
            "the ordinary time, within the hold".into()
        }
        code::SUBNET_MASK => "the subnet".into(),
        code::HOST_NAME if host.name_len != 0 => "the reservation".into(),
        _ if set(host.options).is_some_and(|set| set.codes.contains(code)) => {
            "the reservation".into()
        }
        code::HOST_NAME | code::CLIENT_FQDN => "Kea's answer to this client".into(),
        code::CLIENT_ID | code::RELAY_AGENT | code::SUBNET_SELECTION => "the request".into(),
        _ if set(work.scope.options).is_some_and(|scope| scope.beats_classes.contains(code)) => {
            if is_pools {
                "the pool, or what it inherits"
            } else {
                "the subnet or its shared network"
            }
            .into()
        }
        _ => first(&|class| set(class.options).is_some_and(|set| set.codes.contains(code)))
            .unwrap_or("the global options".into()),
    };
    let definitions = Definitions::default();
    let options = reply.options().map(|(code, data)| Part {
        name: definitions.describe(code),
        code: Some(code.into()),
        value: describe::value(code, data),
        from: origin(code),
    });
    fields.chain(options).collect()
}
