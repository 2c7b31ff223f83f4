//! Whether a lease is this client's, and how much of it may be granted.

use super::{Kind, Maps, Work};
use crate::digest::mix;
use crate::maps::{ClientKey, Control, Host, Lease, MAX_CLIENT_ID, Subnet};
use crate::reason::{Outcome, Reason, require};
use crate::verifier::{opaque, opaque_word, reload, word, zero};
use crate::wire::{ETHERNET, UNSET, code, same_mac};

/// Copies the lease in question into `work.lease`, unless it is there, and sets `work.has_lease`.
#[inline(always)]
pub fn read(work: &mut Work, maps: &impl Maps) -> Outcome {
    let is_there = work.has_lease != 0 && work.lease.address == work.state.address;
    work.has_lease = 0;
    if is_there || maps.read_lease(work.state.address, &mut work.lease) {
        let lease = &work.lease;
        require(
            lease.seal == lease.digest() && lease.address == work.state.address,
            Reason::Changing,
        )?;
        work.has_lease = 1;
    }
    Ok(())
}

/// The address that Kea offers: the reserved one, or else that of the client's lease.
#[inline(always)]
pub fn choose_offer(work: &mut Work, maps: &impl Maps) -> Outcome {
    work.state.address = work.reservation.host.address;
    if work.state.address == UNSET {
        let key = ClientKey { link: work.link.link, mac: work.request.frame.dhcp.chaddr, zero: 0 };
        work.state.address = maps.client(&key).ok_or(Reason::NoLease)?;
    }
    Ok(())
}

/// Whether the reserved address, which has no lease in the map, is free in Kea too.
#[inline(always)]
pub fn is_free(work: &Work, maps: &impl Maps, control: &Control) -> bool {
    work.reservation.is(Host::OFFERED)
        && control.offers != 0
        && !maps.is_withheld(work.state.address)
}

/// Kea goes by the client id when both sides have one, and otherwise by the MAC. This is stricter:
/// it hits only where no other lease or reservation could be the one that Kea finds.
#[inline(always)]
pub fn check_client(work: &mut Work, subnet: &Subnet, control: &Control) -> Outcome {
    let lease = &work.lease;
    require(same_mac(lease.mac, work.request.frame.dhcp.chaddr), Reason::OtherClient)?;

    let mut same_id = false;
    if let Some(id) = work.request.option(code::CLIENT_ID) {
        let options = &work.request.frame.options;
        let stored: &[[u8; 8]] = lease.client_id.as_chunks().0;
        let mut difference = id.len as u64 ^ u64::from(lease.client_id_len);
        for (i, stored) in stored.iter().enumerate() {
            if i * 8 >= opaque(id.len) {
                break;
            }
            let sent = word(options, id.at + i * 8, id.len - i * 8);
            difference = opaque_word(difference | sent ^ u64::from_le_bytes(*stored));
        }
        same_id = difference == 0 && (1..=MAX_CLIENT_ID).contains(&id.len);

        // A chained iPXE adds this id to the lease that the boot ROM got without one.
        let [a, b, c, d, e, f] = lease.mac;
        let made_of_mac = id.len == 7
            && word(options, id.at, 7) == u64::from_le_bytes([ETHERNET, a, b, c, d, e, f, 0]);
        let ignored =
            subnet.match_client_id == 0 && (!subnet.is(Subnet::PERSONAL) || lease.witnessed != 0);
        // Even without `match-client-id`, Kea ignores an init-reboot whose id is not the stored one.
        require(
            same_id || (lease.client_id_len == 0 && (made_of_mac || ignored)),
            Reason::OtherClient,
        )?;
        // For an init-reboot it first looks for any lease with this id.
        if !same_id && !made_of_mac && reload(&control.stale_ids) != 0 {
            let is_reboot =
                reload(&work.state.kind) == Kind::CONFIRM && !work.request.has(code::SERVER_ID);
            require(!is_reboot, Reason::OtherClient)?;
        }
    }
    let by_id = same_id && subnet.match_client_id != 0 && work.state.kind != Kind::DISCOVER;
    require(!lease.is(Lease::SHARES_MAC) || by_id, Reason::SeveralLeases)?;
    work.known_client = 1;
    let is_own = work.reservation.host.address == lease.address
        || work.reservation.is(Host::UNCLEAR)
        || lease.witnessed != 0;
    require(is_own || !lease.is(Lease::RESERVED), Reason::NoLease)
}

/// Checks what only Kea's earlier answers can tell. Without a lease there are none.
#[inline(always)]
pub fn check_learnt(work: &mut Work, subnet: &Subnet) -> Outcome {
    if work.has_lease == 0 {
        [work.lease.witnessed, work.lease.names_digest] = [zero().into(); 2];
    }
    if work.lease.witnessed != 0 || work.reservation.is(Host::UNCLEAR) {
        require(work.request.fingerprint() == work.lease.witnessed, Reason::NotWitnessed)?;
    }
    work.names = names_digest(work, subnet);
    require(
        work.names == 0 || work.lease.witnessed != 0 || work.names == work.lease.names_digest,
        Reason::HostName,
    )
}

/// The digest of what Kea derives options 12 and 81 from, or 0 if the maps tell its answer.
#[inline(always)]
pub fn names_digest(work: &mut Work, subnet: &Subnet) -> u64 {
    let (found, request) = (&work.reservation, &mut work.request);
    let is_named = found.host.name_len != 0;
    if (is_named || work.state.kind == Kind::INFORM) && !request.has(code::CLIENT_FQDN) {
        return 0;
    }
    match request.names_digest() {
        0 => subnet.is(Subnet::GENERATES_NAMES).into(),
        digest if is_named => mix(digest, found.client),
        digest => digest,
    }
}
