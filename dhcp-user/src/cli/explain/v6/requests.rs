//! The requests that `explain` is about: made up for a client, or read from a capture.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::{Result, ensure};
use dhcp_ebpf::v6::decide::find_link;
use dhcp_ebpf::v6::maps::{Duid, Ipv6, Lease, LinkKey};
use dhcp_ebpf::v6::wire::code::{self, port};
use dhcp_ebpf::v6::wire::{Ip, message as kind, udp_at};
use dhcp_ebpf::wire::{PROTOCOL_UDP, UDP_LEN, Udp};
use dhcp_engine::address::v6;
use dhcp_engine::forward::v6::{Association, Leased, Message, message_in};
use dhcp_engine::history::Selector;
use dhcp_engine::v6::host::HostMaps;
use zerocopy::{FromZeros, IntoBytes};

use super::Pinned;
use crate::cli::explain::{Args, vendor_class};
use crate::cli::leases;

const MADE_UP: [u8; 4] = [kind::RENEW, kind::REBIND, kind::SOLICIT, kind::INFORMATION_REQUEST];
/// Name servers, domains and time servers, and for firmware the boot file and its parameters.
const ASKED_BY_A_HOST: &[u16] = &[23, 24, 31, 56];
const ASKED_BY_FIRMWARE: &[u16] = &[59, 60, 23];
/// The enterprise number that UEFI puts in option 16.
const INTEL: u32 = 343;
const DUID_OF_MAC: [u8; 4] = [0, 3, 0, 1];

/// Each of [`MADE_UP`] for each client that `selector` matches, or for a stranger if it matches none.
pub fn made_up(
    args: &Args,
    selector: Selector,
    is_alone: bool,
    node: &Pinned,
) -> Result<Vec<Vec<u8>>> {
    let matched = leases::v6::matching(&[selector], &node.leases);
    let mut clients = BTreeMap::<_, Vec<Lease>>::new();
    let client_of = |it: &Lease| (it.client.as_slice().to_vec(), node.link_id(it.subnet));
    for lease in &matched {
        ensure!(
            !matches!(selector, Selector::Addresses(net) if !leases::v6::Leased::of(lease).net().contains(&net)),
            "explain takes one address or delegated prefix; `status` and `leases` show a whole subnet"
        );
        clients.entry(client_of(lease)).or_default();
    }
    // A client renews all that it has on a link in one message.
    for lease in leases::v6::matching(&[], &node.leases) {
        clients.entry(client_of(&lease)).and_modify(|all| all.push(lease));
    }
    let stranger = stranger(selector).filter(|_| matched.is_empty() && is_alone);
    let clients = clients.into_values().chain(stranger.map(|it| vec![it]));
    let frames =
        clients.flat_map(|leases| MADE_UP.map(|kind| request_of(kind, &leases, args, node)));
    Ok(frames.flatten().map(|request| frame_of(&request, node)).collect())
}

fn stranger(selector: Selector) -> Option<Lease> {
    let of_mac = |mac: [u8; 6]| Duid::new(&[&DUID_OF_MAC[..], &mac].concat());
    let blank = Lease::new_zeroed();
    Some(match selector {
        Selector::Mac(mac) => Lease { client: of_mac(mac)?, ..blank },
        Selector::Duid(client) => Lease { client: Duid::new(client.duid()?)?, ..blank },
        Selector::Addresses(net) => Lease {
            client: of_mac([0; 6])?,
            address: v6(net.network()),
            prefix_len: (net.prefix_len() % 128).into(),
            ..blank
        },
        Selector::Name(_) => return None,
    })
}

/// `None` for a renewal of nothing.
fn request_of(kind: u8, leases: &[Lease], args: &Args, node: &Pinned) -> Option<Message> {
    let (first, renews) = (leases.first()?, matches!(kind, kind::RENEW | kind::REBIND));
    (!renews || first.address != [0; 16]).then_some(())?;
    let link = (relay_for(Some(first), args, node), Vec::new());
    let mut request = Message::relayed(kind, first.client.as_slice(), &link);
    let options = &mut request.options;
    if kind == kind::RENEW {
        options.set(code::SERVER_ID, node.identity.servers[0].as_slice());
    }
    let boots = args.arch.is_some() || args.user_class.is_some();
    let asked = if boots { ASKED_BY_FIRMWARE } else { ASKED_BY_A_HOST };
    options
        .set(code::OPTION_REQUEST, &Vec::from_iter(asked.iter().flat_map(|it| it.to_be_bytes())));
    options.set(code::ELAPSED_TIME, &[0; 2]);
    let tuple = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    if let Some(arch) = args.arch {
        options.set(code::ARCHITECTURE, &arch.to_be_bytes());
        options.set(
            code::VENDOR_CLASS,
            &[INTEL.to_be_bytes().into(), tuple(&vendor_class(arch))].concat(),
        );
    }
    args.user_class.iter().for_each(|class| options.set(code::USER_CLASS, &tuple(class)));
    for lease in leases.iter().filter(|_| kind != kind::INFORMATION_REQUEST) {
        let named = Leased {
            address: lease.address,
            prefix_len: lease.prefix_len as u8,
            ..Leased::default()
        };
        request.push_ia(&Association {
            is_prefix: lease.prefix_len != 0,
            id: lease.iaid,
            leases: Vec::from_iter(renews.then_some(named)),
            ..Association::default()
        });
    }
    Some(request)
}

fn frame_of(request: &Message, node: &Pinned) -> Vec<u8> {
    let payload = request.to_bytes();
    let len = ((UDP_LEN + payload.len()) as u16).to_be_bytes();
    let ip = Ip {
        version_class_and_flow: [0x60, 0, 0, 0],
        payload_len: len,
        next_header: PROTOCOL_UDP,
        hop_limit: 64,
        source: request.link().map(v6).unwrap_or_default(),
        destination: node.identity.served[0],
    };
    let port = port::SERVER.to_be_bytes();
    let udp = Udp { source: port, destination: port, len, ..Udp::new_zeroed() };
    [&[0; 12][..], &[0x86, 0xdd], ip.as_bytes(), udp.as_bytes(), &payload].concat()
}

/// The frames of a capture, as they would reach this node. The decision knows which are requests.
pub fn captured(args: &Args, frames: &[Vec<u8>], node: &Pinned) -> Vec<Vec<u8>> {
    let by_duid =
        BTreeMap::from_iter(node.leases.iter().map(|it| (it.client.as_slice().to_vec(), it)));
    let as_received = |frame: &Vec<u8>| {
        let ((ip_at, udp_at), mut frame) = (udp_at(frame)?, frame.clone());
        (frame
            .get(udp_at + offset_of!(Udp, destination)..)?
            .starts_with(&port::SERVER.to_be_bytes()))
        .then_some(())?;
        let destination: &mut Ipv6 =
            frame.get_mut(ip_at + offset_of!(Ip, destination)..)?.first_chunk_mut()?;
        let was_multicast = destination[0] == 0xff;
        if !node.identity.served.contains(destination) {
            *destination = node.identity.served[0];
        }
        let Some(request) = message_in(&frame).filter(|it| was_multicast && it.relays.is_empty())
        else {
            return Some(frame);
        };
        let link = (relay_for(by_duid.get(request.client()), args, node), Vec::new());
        let relays = Message::relayed(request.kind, &[], &link).relays;
        Some(frame_of(&Message { relays, ..request }, node))
    };
    frames.iter().filter_map(as_received).collect()
}

/// `--relay`, or else an address on the link of the lease, or of any subnet.
fn relay_for(lease: Option<&Lease>, args: &Args, node: &Pinned) -> Ipv6 {
    let first_host = |mut network: Ipv6| {
        network[15] |= 1;
        network
    };
    let guess = || {
        let subnet = match lease.map(|it| (it, node.tables.subnets.get(&it.subnet))) {
            Some((_, Some(subnet))) => subnet,
            // A stranger's address tells its link.
            Some((it, None)) if it.prefix_len == 0 && it.address != [0; 16] => {
                return Some(it.address);
            }
            _ => node.tables.subnets.values().next()?,
        };
        let (maps, own) =
            (HostMaps { tables: &node.tables, leases: None }, first_host(subnet.network));
        if find_link(&maps, &node.tables.settings, 0, own).is_some_and(|it| it.link == subnet.link)
        {
            return Some(own);
        }
        let relays = node
            .tables
            .links
            .iter()
            .filter(|(key, it)| key.1 == LinkKey::RELAY && it.link == subnet.link);
        relays.map(|(key, _)| key.0).min().or(Some(own))
    };
    args.relay.map(v6).or_else(guess).unwrap_or_default()
}

impl Pinned {
    fn link_id(&self, subnet: u32) -> u32 {
        self.tables.subnets.get(&subnet).map_or(subnet, |it| it.link)
    }
}
