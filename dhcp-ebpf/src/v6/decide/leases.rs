//! Whether each IA has a lease of this client's that Kea would extend.

use core::ops::ControlFlow::{Break, Continue};

use super::{Kind, Maps, Work};
use crate::reason::{Outcome, Reason, require};
use crate::v6::maps::{Ipv6, MAX_SPECIAL_POOLS, Subnet, ia_key};
use crate::v6::steps::{Step, try_repeat};
use crate::v6::wire::{
    MAX_IAS, Request, code, is_at_most, is_unset, message, network, same, same_duid,
};
use crate::verifier::{barrier, copy, opaque, reload};

/// Copies the lease of each IA into `work.leases`.
#[inline(always)]
pub fn read(work: &mut Work, maps: &impl Maps) -> Outcome {
    let count = work.request.ia_count as usize;
    try_repeat::<2, _>(
        work,
        count,
        #[inline(always)]
        move |work, i| read_one(work, maps, i),
    )?;
    work.lease_count = work.request.ia_count;
    Ok(())
}

#[inline(always)]
fn read_one(work: &mut Work, maps: &impl Maps, i: usize) -> Step {
    let (client, ia) = (&work.request.client, work.request.ia(i));
    let lease = &mut work.leases[opaque(i) % MAX_IAS];
    let address = &mut work.address;
    copy(address, &ia.address);
    if is_unset(address) {
        // Kea would tell a client that renews `::` that this address is no longer valid.
        let renews = work.kind == Kind::RENEW || work.kind == Kind::REBIND;
        require(ia.has_hint == 0 || ia.is_prefix() || !renews, Reason::OddState)?;
        let key = ia_key(client, ia.iaid, ia.is_prefix());
        require(maps.read_client(key, address), Reason::NoLease)?;
    }
    require(maps.read_lease(address, lease), Reason::NoLease)?;
    require(same(&lease.address, address) && lease.seal == lease.digest(), Reason::Changing)?;
    let is_its_ia = u32::from_ne_bytes(lease.iaid) == u32::from_ne_bytes(ia.iaid)
        && (lease.prefix_len != 0) == ia.is_prefix();
    require(is_its_ia && same_duid(&lease.client, client), Reason::OtherClient)?;
    work.known_client = 1;
    require(is_unset(&ia.address) || lease.prefix_len == ia.prefix_len, Reason::NoLease)?;
    Ok(Continue(()))
}

/// Checks the leases against their subnet and pools, and against what Kea has answered before.
#[inline(always)]
pub fn check(work: &mut Work, subnet: &Subnet) -> Outcome {
    let count = work.lease_count as usize;
    work.answer_key = 0;
    try_repeat::<2, _>(
        work,
        count,
        #[inline(always)]
        move |work, i| {
            let (lease, first) = (work.lease(i), &work.leases[0]);
            // Which subnet's options Kea then sends depends on its version.
            require(lease.subnet == work.subnet, Reason::OtherSubnet)?;
            require(lease.prefix_len != 0 || holds(subnet, &lease.address), Reason::OtherSubnet)?;
            let is_alike = lease.witnessed == first.witnessed && lease.answer == first.answer;
            require(is_alike, Reason::NotWitnessed).map(Continue)
        },
    )?;
    let witnessed = reload(&work.leases[0].witnessed);
    if witnessed != 0 || work.request.is(Request::UNUSUAL) {
        let is_same = witnessed != 0
            && work.kind != Kind::DISCOVER
            && work.request.fingerprint() == reload(&work.leases[0].witnessed);
        require(is_same, unwitnessed(&work.request))?;
        work.answer_key = work.leases[0].answer;
    }
    barrier();
    if subnet.pool_count != 0 && work.answer_key == 0 {
        let rounds = work.lease_count as usize * MAX_SPECIAL_POOLS;
        try_repeat::<0, _>(work, rounds, move |work, i| enter_pool(work, subnet, i))?;
    }
    Ok(())
}

/// One round for each lease and pool.
#[inline(always)]
fn enter_pool(work: &mut Work, subnet: &Subnet, round: usize) -> Step {
    let (lease, i) = (work.lease(round / MAX_SPECIAL_POOLS), opaque(round) % MAX_SPECIAL_POOLS);
    let pool = &subnet.pools[i];
    if i < subnet.pool_count.into()
        && pool.prefix_len == lease.prefix_len
        && is_at_most(&pool.first, &lease.address)
        && is_at_most(&lease.address, &pool.last)
    {
        work.guard |= pool.guard;
        if pool.options != subnet.options {
            // Kea would merge the options of two pools.
            let is_only = work.options == subnet.options || work.options == pool.options;
            require(is_only, Reason::NotServed)?;
            work.options = pool.options;
        }
    }
    Ok(Continue(()))
}

/// For an Information-request, or a Confirm. Kea confirms any address of the subnet that it has
/// selected, whoever holds it, and ignores prefixes.
#[inline(always)]
pub fn do_without(work: &mut Work, subnet: &Subnet) -> Outcome {
    require(!subnet.is(Subnet::PERSONAL), Reason::NoLease)?;
    require(!work.request.is(Request::UNUSUAL), unwitnessed(&work.request))?;
    if work.request.message() != message::CONFIRM {
        return Ok(());
    }
    work.cursor = 0;
    try_repeat::<0, _>(work, MAX_IAS, move |work, i| {
        let ia = work.request.ia(i);
        if i >= work.request.ia_count as usize {
            return Ok(Break(()));
        }
        if !ia.is_prefix() && ia.has_hint != 0 {
            require(holds(subnet, &ia.address), Reason::OtherSubnet)?;
            work.cursor += 1;
        }
        Ok(Continue(()))
    })?;
    require(work.cursor != 0, Reason::OddState)
}

#[inline(always)]
fn holds(subnet: &Subnet, address: &Ipv6) -> bool {
    same(&network(address, subnet.prefix), &subnet.network)
}

#[inline(always)]
fn unwitnessed(request: &Request) -> Reason {
    if request.has(code::CLIENT_FQDN) { Reason::HostName } else { Reason::NotWitnessed }
}
