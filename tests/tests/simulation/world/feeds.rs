//! The connections between the nodes. Each keeps its lines in order, and loses none unnoticed.

use dhcp_engine::siblings::{Line, Name};

use super::{Daemon, Event, NODES, World};
use crate::{family::Family, setup::Removed};

/// As the daemon's.
const PATIENCE_MS: u64 = 4000;
const RETRY_MS: u64 = 500;

#[derive(Clone, Copy, Default)]
pub(super) struct Connection {
    is_open: bool,
    /// When its last line arrives.
    busy_until_ms: u64,
}

pub(super) fn name_of(node: usize) -> Name {
    node.to_string().into()
}

impl<F: Family> World<'_, F> {
    pub(super) fn connect(&mut self, from: usize, to: Daemon) {
        if !self.is_running(to) {
            return;
        }
        if self.hosts[from].is_running() && self.carries_feed(from, to.node) {
            self.feeds[from][to.node].is_open = true;
        } else {
            self.after(RETRY_MS, Event::Connect(from, to));
        }
    }

    /// The reader notices after `delay_ms`.
    pub(super) fn disconnect(&mut self, from: usize, to: usize, delay_ms: u64) {
        let connection = &mut self.feeds[from][to];
        if std::mem::take(&mut connection.is_open) {
            let delay_ms = connection.busy_until_ms.saturating_sub(self.now_ms) + delay_ms;
            self.after(delay_ms, Event::Lost(from, self.daemon(to)));
        }
    }

    pub(super) fn lose(&mut self, from: usize, to: Daemon) {
        self.tell(to, dhcp_engine::Event::Lost(name_of(from), "lost".into()));
        self.after(RETRY_MS, Event::Connect(from, to));
    }

    pub(super) fn publish(&mut self, from: usize, mut line: Line) {
        let is_new =
            self.now_ms < self.hosts[from].started_ms + u64::from(self.setup.lifetime) * 1000;
        match (self.setup.removed, &mut line) {
            (Some(Removed::AckHints), Line::Acked(_)) => line = Line::OtherAcks(1),
            (Some(Removed::EndHints), Line::Ended(_)) => return,
            (Some(Removed::Votes), Line::Vote(vote)) => vote.granted.clear(),
            (Some(Removed::Forgetting), Line::Pulse(pulse)) => pulse.remembers_ms = u64::MAX,
            (Some(Removed::Forgetting), Line::Vote(vote)) if is_new => vote.granted.clear(),
            (Some(Removed::SiblingsAnswers), Line::Pulse(pulse)) => pulse.answered_ms_ago = None,
            (Some(Removed::SiblingsLeases), Line::Pulse(pulse)) => pulse.leases = 0,
            _ => {}
        }
        for to in 0..NODES {
            // A node's own feed only shows it where it is in the list, so one pulse does.
            if to == from && (self.hosts[from].knows_itself || !matches!(line, Line::Pulse(_))) {
                continue;
            }
            if !self.carries_feed(from, to) {
                self.disconnect(from, to, PATIENCE_MS);
            }
            if self.feeds[from][to].is_open {
                self.hosts[from].knows_itself |= to == from;
                let at_ms = (self.now_ms + self.delay_ms()).max(self.feeds[from][to].busy_until_ms);
                self.feeds[from][to].busy_until_ms = at_ms;
                self.after(
                    at_ms - self.now_ms,
                    Event::Line(from, self.daemon(to), line.clone().into()),
                );
            }
        }
    }
}
