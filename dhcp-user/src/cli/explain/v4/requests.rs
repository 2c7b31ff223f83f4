//! The requests that `explain` is about: made up for a lease, or read from a capture.

use std::sync::Arc;

use anyhow::{Result, ensure};
use dhcp_ebpf::maps::{Ipv4, Lease, Mac};
use dhcp_ebpf::wire::code::{self, message, port};
use dhcp_ebpf::wire::*;
use zerocopy::{FromZeros, IntoBytes};

use super::Pinned;
use crate::cli::explain::{Args, vendor_class};
use crate::cli::leases::v4::host_name;
use dhcp_engine::address::v4;
use dhcp_engine::forward::Message;
use dhcp_engine::history::Selector;
use dhcp_engine::host;

/// What dhclient asks for, and the boot options that firmware does.
const ASKED_BY_A_HOST: [u8; 13] = [1, 28, 2, 3, 15, 6, 119, 12, 44, 47, 26, 121, 42];
const ASKED_BY_FIRMWARE: [u8; 10] = [1, 3, 6, 15, 17, 43, 60, 66, 67, 175];
const ETHERNET_LEN: usize = 14;

/// One frame for each lease that `selector` matches, or one for a stranger if it matches none.
pub fn made_up(args: &Args, selector: Selector, node: &Pinned) -> Result<Vec<Vec<u8>>> {
    let mut leases = Selector::leases(&[selector], node.leases.iter());
    let mut stranger = Lease::new_zeroed();
    match selector {
        Selector::Mac(mac) => stranger.mac = mac,
        Selector::Name(_) | Selector::Duid(_) if leases.is_empty() => return Ok(Vec::new()),
        Selector::Name(_) | Selector::Duid(_) => {}
        Selector::Addresses(net) => {
            ensure!(
                net.prefix_len() == 32,
                "explain takes one address; `status` and `leases` show a whole subnet"
            );
            stranger.address = v4(net.addr());
        }
    }
    if leases.is_empty() {
        leases.push(stranger);
    }
    Ok(leases.iter().map(|lease| request_of(lease, args, node)).collect())
}

fn request_of(lease: &Lease, args: &Args, node: &Pinned) -> Vec<u8> {
    let mut request = Message::request(lease.mac);
    if args.arch.is_some() || args.user_class.is_some() || lease.address == UNSET {
        request.header.giaddr = relay_for(lease.mac, lease.address, args, node);
        request.push(code::MESSAGE_TYPE, &[message::DISCOVER]);
        request.push(code::PARAMETER_LIST, &ASKED_BY_FIRMWARE);
        request.push(code::MAX_MESSAGE_SIZE, &1472_u16.to_be_bytes());
        if let Some(arch) = args.arch {
            request.push(60, vendor_class(arch).as_bytes());
            request.push(93, &arch.to_be_bytes());
        }
        args.user_class.iter().for_each(|class| request.push(77, class.as_bytes()));
    } else {
        request.header.ciaddr = lease.address;
        request.header.giaddr = args.relay.map_or(UNSET, v4);
        request.push(code::MESSAGE_TYPE, &[message::REQUEST]);
        request.push(code::PARAMETER_LIST, &ASKED_BY_A_HOST);
        if !lease.client_id().is_empty() {
            request.push(code::CLIENT_ID, lease.client_id());
        }
        // Kea may have cleaned the name, and the client's own spelling is not kept.
        let name = host_name(lease).filter(|name| {
            lease.names_digest == dhcp_ebpf::digest::of(0, &lease.names[..name.len() + 2])
        });
        name.into_iter().for_each(|name| request.push(code::HOST_NAME, name));
    }

    let payload = request.to_bytes();
    let udp_len = (UDP_LEN + payload.len()) as u16;
    let ip = Ip {
        version_and_len: 0x45,
        total_len: (IP_LEN as u16 + udp_len).to_be_bytes(),
        protocol: PROTOCOL_UDP,
        destination: node.control.served[0],
        ..Ip::new_zeroed()
    };
    let udp = Udp {
        destination: port::SERVER.to_be_bytes(),
        len: udp_len.to_be_bytes(),
        ..Udp::new_zeroed()
    };
    [&[0; ETHERNET_LEN - 2][..], &[0x08, 0x00], ip.as_bytes(), udp.as_bytes(), &payload].concat()
}

/// The requests of a capture, as they would reach this node.
pub fn captured(args: &Args, frames: &[Vec<u8>], node: &Pinned) -> Vec<Vec<u8>> {
    let requests = frames.iter().cloned().filter_map(|mut frame| {
        let Layers { ip_at, udp_at, .. } = layers(&frame[..])?;
        let destination = frame.get_mut(ip_at + 16..)?.first_chunk_mut()?;
        let was_broadcast = *destination == BROADCAST;
        if !node.control.serves(*destination) {
            *destination = node.control.served[0];
        }
        if let Ok((header, _)) =
            <Header as zerocopy::FromBytes>::read_from_prefix(frame.get(udp_at + UDP_LEN..)?)
        {
            (header.op != BOOT_REPLY).then_some(())?;
            if was_broadcast && header.giaddr == UNSET {
                let relayed =
                    Header { giaddr: relay_for(header.chaddr, UNSET, args, node), ..header };
                relayed.write_to_prefix(&mut frame[udp_at + UDP_LEN..]).ok()?;
            }
        }
        Some(frame)
    });
    requests.collect()
}

/// `--relay`, or else an address on the link of `address`, of the MAC's lease, or of any subnet.
fn relay_for(mac: Mac, address: Ipv4, args: &Args, node: &Pinned) -> Ipv4 {
    let of_lease = || node.tables.subnets.get(&node.subnet_of_mac(mac)?).map(Arc::as_ref);
    let guess = || {
        host::subnet_of(&node.tables, address)
            .or_else(of_lease)
            .or(node.tables.subnets.values().next().map(Arc::as_ref))
            .map(|subnet| subnet.first_host())
    };
    args.relay.map(v4).or_else(guess).unwrap_or(UNSET)
}
