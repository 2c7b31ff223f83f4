//! What the forwarder does for both families beside passing messages on.

use std::net::IpAddr;
use std::time::Duration;

use dhcp_ebpf::maps::Control;
use tracing::warn;

use super::{Arrived, Context, Dropped, Errand, Forwarder, Protocol, pending};
use crate::config::View;
use crate::history::{Asking, History};
use crate::siblings::Line;
use crate::{Action, Instant, outlook};

/// Kea's silence for this long means that no answer will come.
pub(super) const SILENCE: Duration = Duration::from_millis(500);
/// Most clients have asked again by then.
const OVERDUE: Duration = Duration::from_secs(3);
/// Of Kea's offers to one client, as their addresses may be in use.
pub(super) const MAX_PASSED_OVER: usize = 4;
const MAX_DELAYED: usize = 256;
const MAX_NEVER_HIT: usize = 1 << 20;

impl<P: Protocol> Forwarder<P> {
    /// Keeps a request waiting if a hold that it wants is being given back. Returns whether so.
    pub(super) fn delays(
        &mut self,
        arrived: Arrived<'_>,
        wanted: &[IpAddr],
        cx: &Context<'_, P>,
    ) -> bool {
        let locked = wanted.iter().find(|&&address| cx.giving_back.is_locked(address, cx.now));
        match locked {
            Some(&address) if self.delayed.len() < MAX_DELAYED => {
                self.delayed.push((arrived.frame.into(), arrived.interface, address))
            }
            Some(_) => *self.counts.dropped_mut(Dropped::StaleRequest) += 1,
            None => {}
        }
        locked.is_some()
    }

    pub fn has_delayed(&self) -> bool {
        !self.delayed.is_empty()
    }

    /// Forwards the requests whose addresses are no longer being given back.
    pub fn resume(&mut self, cx: &mut Context<'_, P>) {
        let is_free = |(.., address): &mut (_, _, _)| !cx.giving_back.is_locked(*address, cx.now);
        for (frame, interface, _) in Vec::from_iter(self.delayed.extract_if(.., is_free)) {
            let (frame, waited) = (&frame[..], Duration::ZERO);
            P::take_request(
                self,
                Arrived { frame, interface, udp_is_vouched_for: true, waited },
                cx,
            );
        }
    }

    /// Takes in what became of a request for the `wanted` addresses.
    pub(super) fn count_request(
        &mut self,
        forwarded: Result<(), Dropped>,
        asking: Option<Asking>,
        wanted: &[IpAddr],
        cx: &mut Context<'_, P>,
    ) {
        if let Err(why) = forwarded {
            asking.into_iter().for_each(|it| cx.history.note_dropped(it, why, cx.now));
            return *self.counts.dropped_mut(why) += 1;
        }
        self.counts.forwarded += 1;
        // Its ACK may be on its way while the hold is being given back.
        wanted.iter().for_each(|&at| cx.leases.granted(at, cx.now + pending::TIMEOUT));
        if cx.adapts_limit && self.limit.count() {
            P::inform(self, false, Errand::Sample, cx);
        }
    }

    pub(super) fn count_dropped_reply(&mut self, why: Dropped, from: IpAddr) {
        *self.counts.dropped_mut(why) += 1;
        if why == Dropped::ForeignReply && self.counts.foreign_replies.is_power_of_two() {
            let flag = P::FAMILY.kea_flag();
            warn!("dropped a DHCP reply from {from}, which is not a {flag} address");
        }
    }

    /// Sends a request that shows whether Kea answers DHCP.
    ///
    /// A class may keep Kea silent in one subnet, or towards strangers. So after some have `failed`
    /// it tries another subnet each time, and every other time as a client there.
    pub fn probe(&mut self, failed: u32, cx: &mut Context<'_, P>) {
        self.probed += usize::from(failed > 0 && failed.is_multiple_of(2));
        P::inform(self, failed % 2 == 1, Errand::Probe, cx);
    }

    /// Forgets old requests.
    pub fn beat(&mut self, cx: &mut Context<'_, P>) {
        self.limit.adapt();
        // Kea may have sent these an ACK that was lost.
        let overdue = self.pending.count_overdue(cx.now - SILENCE, |errand| match errand {
            Errand::Client(forwarded) => forwarded.expects_ack,
            Errand::Probe | Errand::Sample | Errand::Repeat { .. } => true,
        });
        cx.actions.extend((overdue > 0).then_some(Action::Feed(Line::OtherAcks(overdue))));
        self.pending.expire(cx.now);
        P::beat(self, cx);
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
                overdue.push((forwarded.asking, forwarded.asked));
            }
        });
        history.note_silences(&overdue, now);
        history.unanswered.review(kea_answered, now);
    }

    /// Kea has granted `address`. `could_hit` is whether the kernel would have, given a hold.
    pub(super) fn note_grant(
        &mut self,
        address: IpAddr,
        is_renewal: bool,
        could_hit: bool,
        cx: &Context<'_, P>,
    ) {
        if could_hit {
            self.never_hit.remove(&address);
        } else if self.never_hit.len() < MAX_NEVER_HIT && cx.site.subnet_count() > 0 {
            self.never_hit.insert(address);
        }
        if cx.control.shadow == Control::SHADOW && is_renewal {
            let share = cx.site.subnet_at(address).filter(|_| could_hit).and_then(|it| {
                let hold =
                    cx.holds.longest_if(false, &it, Some(address), it.lifetime, cx.freshness);
                Some(outlook::settled_thousandths(hold.ok()?, it.t1))
            });
            self.counts.shadow_renewals += 1;
            self.counts.shadow_settled_thousandths += share.unwrap_or(0);
        }
    }

    /// A sibling has seen a later one.
    pub fn forget_renewal(&mut self, address: IpAddr) {
        self.never_hit.remove(&address);
    }

    pub fn never_hits(&self, address: IpAddr) -> bool {
        self.never_hit.contains(&address)
    }

    pub fn was_reached_at(&self, served: IpAddr) -> bool {
        self.reached.contains(&served)
    }
}
