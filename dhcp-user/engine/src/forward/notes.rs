//! What the forwarder notes for the operator. None of it bears on an answer.

use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_ebpf::decide::decide_parsed;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::wire::UNSET;
use dhcp_ebpf::wire::code::{self, message};

use super::{Context, Errand, Forwarder, Message, Miss};
use crate::history::{Asking, History};
use crate::host::{self, HostMaps};
use crate::leases::{KeaLease, LeaseMap};
use crate::{Instant, outlook};

/// Most clients have asked again by then.
const OVERDUE: Duration = Duration::from_secs(3);
const MAX_NEVER_HIT: usize = 1 << 20;

impl Forwarder {
    /// `self.work` holds the request. The kernel does not say why it missed, so its decision is run
    /// again, unless other misses are waiting.
    pub(super) fn note_miss<M: LeaseMap>(
        &mut self,
        miss: &Miss,
        cx: &mut Context<'_, M>,
    ) -> Asking {
        let served = self.work.request.arrival.served;
        if cx.control.serves(served) {
            self.reached.insert(served);
        }
        let asking = Asking::of(&miss.message);
        if cx.history.is_kept() {
            let maps = HostMaps { tables: &cx.site.tables, leases: Some(&cx.leases.map) };
            let reason = (miss.is_parsed_for(&cx.site.tables) && !self.has_backlog()).then(|| {
                decide_parsed(&mut self.work, &maps, cx.control, cx.now.as_millis()).err()
            });
            cx.history.note_miss(asking, reason.flatten(), &miss.message, cx.now);
        }
        asking
    }

    /// `kea_answered` is when Kea last answered anything.
    pub fn note_silences(
        &mut self,
        history: &mut History,
        kea_answered: Option<Instant>,
        now: Instant,
    ) {
        let mut overdue = Vec::new();
        self.pending.for_each(|_, errand| {
            if let Errand::Client(forwarded) = errand
                && now >= forwarded.asked + OVERDUE
                && !std::mem::replace(&mut forwarded.is_overdue, true)
            {
                let request = &forwarded.miss.message;
                let chosen = request.fixed(code::SERVER_ID);
                if chosen.is_none_or(|server| server == forwarded.server_id) {
                    overdue.push((Asking::of(request), forwarded.asked));
                }
            }
        });
        history.note_silences(&overdue, now);
        history.unanswered.review(kea_answered, now);
    }

    /// Kea has answered `request`. `could_hit` is whether the kernel would have, given a hold.
    pub(super) fn note_renewal<M>(
        &mut self,
        request: &Message,
        lease: Option<&KeaLease>,
        could_hit: bool,
        cx: &Context<'_, M>,
    ) {
        let Some(lease) = lease.filter(|_| request.kind() == Some(message::REQUEST)) else {
            return;
        };
        if could_hit {
            self.never_hit.remove(&lease.address);
        } else if self.never_hit.len() < MAX_NEVER_HIT && !cx.site.tables.subnets.is_empty() {
            self.never_hit.insert(lease.address);
        }
        if cx.control.shadow == Control::SHADOW && request.header.ciaddr != UNSET {
            let subnet = host::subnet_of(&cx.site.tables, lease.address).filter(|_| could_hit);
            let share = subnet.and_then(|it| {
                let hold =
                    cx.holds.longest_if(false, it, Some(lease.address), it.lifetime, cx.freshness);
                Some(outlook::settled_thousandths(hold.ok()?, outlook::t1(it)))
            });
            self.counts.shadow_renewals += 1;
            self.counts.shadow_settled_thousandths += share.unwrap_or(0);
        }
    }

    /// A sibling has seen a later one.
    pub fn forget_renewal(&mut self, address: Ipv4Addr) {
        self.never_hit.remove(&address);
    }

    pub fn never_hits(&self, address: Ipv4Addr) -> bool {
        self.never_hit.contains(&address)
    }

    pub fn was_reached_at(&self, served: Ipv4Addr) -> bool {
        self.reached.contains(&served.octets())
    }
}
