//! What a node does as one of several: it hears its siblings, tells them how it stands, and gives
//! holds back with them.

use super::Engine;
use crate::config::View;
use crate::history::Client;
use crate::holds::giving_back::{self, GivingBack};
use crate::readiness::Silence;
use crate::siblings::{End, Ended, Line, Name, Pulse};
use crate::{Action, Instant, KeaState, Protocol};
use dhcp_ebpf::maps::Control;

impl<P: Protocol> Engine<P> {
    pub(super) fn hear(&mut self, from: &Name, line: Line, now: Instant) {
        if let Line::Pulse(pulse) = line {
            return self.siblings.pulsed(from, pulse, now);
        }
        // Until its first pulse a feed counts as unheard, and may be this node's own.
        let Some((speaker, last_pulse)) = self.siblings.speaker(from) else { return };
        self.watch.note(&line, &**self.publisher.site(), self.syncer.origins());
        match line {
            Line::Acked(ack) => {
                self.forwarder.forget_renewal(ack.address);
                ack.holder
                    .mac
                    .into_iter()
                    .for_each(|mac| self.history.unanswered.forget(Client::Mac(mac), now));
                self.holds.count_assigned(ack.address, &self.leases, now);
                self.leases.hinted(self.publisher.site(), ack, now);
            }
            Line::Ended(ended) => self.hear_of_end(ended, last_pulse, now),
            Line::Poll(poll) => {
                let (giving_back, context) = self.giving_back(now);
                giving_back.vote(speaker.node, poll, context);
            }
            Line::Vote(vote) => {
                let (giving_back, context) = self.giving_back(now);
                giving_back.voted(speaker.node, vote, context);
            }
            Line::Pulse(_) | Line::OtherAcks(_) => {}
        }
    }

    /// The lease has ended at some time after `since`.
    fn hear_of_end(&mut self, ended: Ended, since: Instant, now: Instant) {
        self.giving_back.released(ended.address, now);
        let Some(entry) = self.leases.ended(self.publisher.site(), ended, now) else { return };
        // A hit can beat a hint, if the client has started afresh through this node.
        let subnet = self.publisher.site().subnet_at(ended.address);
        let goes_to_kea = self.control.kea_answers(now.as_millis())
            && (self.control.shadow != 0 || subnet.is_some_and(|it| it.is_crowded));
        let could_hit = !goes_to_kea || self.steady_since >= since;
        let has_hit = u64::from(P::describe(&entry).answered_at) >= since.as_millis() / 1000;
        if could_hit && has_hit && ended.how != End::Changed {
            let (forwarder, mut context) = self.forwarding(now);
            P::repeat_request(forwarder, &entry, &mut context);
        }
    }

    pub(super) fn tend_pools(&mut self, is_beat: bool, now: Instant) {
        let may_be_bypassed = self.syncer.schedule().is_bypassed() || self.watch.is_broken();
        self.holds.can_give_back = self.siblings.are_all_in_touch(now) && !may_be_bypassed;
        if self.holds.is_alarmed() {
            self.giving_back.hurry(now);
        }
        if (is_beat || self.holds.is_alarmed())
            && self.holds.count_some(&**self.publisher.site(), &self.leases, now)
        {
            self.publisher.want();
            self.marking = Some(self.publisher.ticket());
        }
        let may = self.probes.state() == KeaState::Normal
            && self.syncer.freshness(now).is_synced
            && self.watch.counts_acks()
            && !self.syncer.schedule().may_miss_acks()
            && !matches!(self.control.shadow, Control::SHADOW | Control::IN_DOUBT);
        let (giving_back, context) = self.giving_back(now);
        for address in giving_back.poll(may, context) {
            self.giving_back.released(address, now);
            let (forwarder, mut context) = self.forwarding(now);
            P::release(forwarder, address, &mut context);
        }
        if self.forwarder.has_delayed() {
            let (forwarder, mut context) = self.forwarding(now);
            forwarder.resume(&mut context);
        }
    }

    fn giving_back(&mut self, now: Instant) -> (&mut GivingBack, giving_back::Context<'_, P>) {
        let context = giving_back::Context {
            holds: &self.holds,
            siblings: &self.siblings,
            leases: &mut self.leases,
            actions: &mut self.actions,
            now,
        };
        (&mut self.giving_back, context)
    }

    /// Judges readiness, and tells the siblings at each beat and at each change.
    pub(super) fn pulse(&mut self, is_beat: bool, now: Instant) {
        let deadline = self.syncer.deadline();
        let can_answer =
            self.has_program && !self.policy.shadow && !self.is_bypass_on && now < deadline;
        let leases = if can_answer { self.leases.mapped() as u64 } else { 0 };
        let silence = self.probes.silence().map(|(since, kea_is_reported_up)| Silence {
            since,
            kea_is_reported_up,
            can_ride_out: leases > 0,
        });
        self.readiness.judge(silence, &self.siblings, now);

        let ready = self.unready().is_none() && self.other_family_is_ready;
        if std::mem::replace(&mut self.was_ready, ready) == ready && !is_beat {
            return;
        }
        let ms = |from: Instant, to: Instant| (to - from).as_millis() as u64;
        self.actions.push(Action::Feed(Line::Pulse(Pulse {
            node: self.siblings.own_id(),
            at_ms: now.as_millis(),
            ready,
            in_touch: self.siblings.in_touch_since().is_some(),
            answered_ms_ago: self.probes.last_dhcp_answer().map(|at| ms(at, now)),
            leases,
            deadline_in_ms: ms(now, deadline),
            remembers_ms: ms(self.siblings.own_forgot_at(), now),
        })));
    }
}
