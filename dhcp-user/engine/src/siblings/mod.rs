//! The other nodes: which there are, which are heard, and what each says that it can do.

mod feed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dhcp_config::text::Plain;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

pub use feed::{Acked, End, Ended, Holder, Line, Poll, Pulse, Vote};

use crate::Instant;

/// This node included.
pub const MAX_SIBLINGS: usize = 32;
/// A feed is unheard when its last pulse was sent this long ago.
const SILENCE: Duration = Duration::from_secs(3);
/// How long one may be unheard before that is worth a warning. A start takes less.
const GRACE: Duration = Duration::from_secs(5);

/// A sibling's `--listen`.
pub type Name = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub name: Name,
    /// Kubernetes reports it ready, as of now.
    pub reported_ready: bool,
}

/// `status --json` shows these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiblingReport {
    pub address: String,
    pub heard: bool,
    /// By its own word, if it is heard.
    pub ready: bool,
    /// Why it is not heard.
    pub error: Option<String>,
}

pub(crate) struct Siblings {
    own_id: u64,
    alone: bool,
    /// In the same order on every node. This one may be among them.
    all: BTreeMap<Name, Sibling>,
    in_touch_since: Option<Instant>,
    /// What was granted before this, this node or one that has left may have taken with it.
    own_forgot_at: Instant,
    /// The same by the siblings' word. It is not passed on, or each hop would make it later.
    their_forgot_at: Instant,
}

#[derive(Default)]
struct Sibling {
    is_listed: bool,
    is_this_node: bool,
    reported_ready: bool,
    /// The last of this connection, and when it was sent.
    pulse: Option<(Pulse, Instant)>,
    /// Our clock less its clock, by the quickest pulse of this connection.
    skew_ms: i128,
    last_heard: Instant,
    /// Until when its program may answer.
    deadline: Option<Instant>,
    error: Option<String>,
    is_reported_unheard: bool,
}

impl Sibling {
    fn heard(&self, now: Instant) -> Option<(Pulse, Instant)> {
        self.pulse.filter(|&(_, sent)| now < sent + SILENCE)
    }

    fn why_unheard(&self) -> String {
        match &self.error {
            _ if !self.is_listed => "it has left, but its program may still answer".into(),
            Some(error) => error.clone(),
            None => "its feed is silent or late".into(),
        }
    }
}

impl Siblings {
    pub fn new(own_id: u64, alone: bool, own_forgot_at: Instant) -> Self {
        let in_touch_since = alone.then_some(Instant::LONG_AGO);
        Self {
            own_id,
            alone,
            all: BTreeMap::new(),
            in_touch_since,
            own_forgot_at,
            their_forgot_at: Instant::LONG_AGO,
        }
    }

    pub fn own_id(&self) -> u64 {
        self.own_id
    }

    /// An empty list means that they are unknown. `window` is how long the program of one that was
    /// never heard may outlive its pod.
    pub fn set_list(&mut self, list: Vec<Listed>, window: Duration, now: Instant) {
        for (name, sibling) in &mut self.all {
            if sibling.is_listed && !list.iter().any(|listed| listed.name == *name) {
                (sibling.is_listed, sibling.reported_ready, sibling.pulse) = (false, false, None);
                sibling.deadline.get_or_insert(now + window);
            }
        }
        for Listed { name, reported_ready } in list {
            let new = || Sibling { last_heard: now, ..Sibling::default() };
            let sibling = self.all.entry(name).or_insert_with(new);
            (sibling.is_listed, sibling.reported_ready) = (true, reported_ready);
        }
        // The one that stays longest speaks for those that do not fit.
        while self.all.len() > 2 * MAX_SIBLINGS
            && let Some((name, _)) =
                self.all.iter().filter(|(_, it)| !it.is_listed).min_by_key(|(_, it)| it.deadline)
        {
            self.all.remove(&name.clone());
        }
        self.review(now);
    }

    pub fn pulsed(&mut self, from: &Name, pulse: Pulse, now: Instant) {
        // A pulse that ends a silence must not hide it.
        self.review(now);
        let Some(sibling) = self.all.get_mut(from).filter(|it| it.is_listed) else { return };
        sibling.is_this_node = pulse.node == self.own_id;
        let skew_ms = i128::from(now.as_millis()) - i128::from(pulse.at_ms);
        // The millisecond lets the clocks drift.
        sibling.skew_ms = sibling.pulse.map_or(skew_ms, |_| skew_ms.min(sibling.skew_ms + 1));
        let late_ms = u64::try_from(skew_ms - sibling.skew_ms).unwrap_or(u64::MAX);
        sibling.pulse = Some((pulse, now - Duration::from_millis(late_ms)));
        sibling.deadline = Some(now + Duration::from_millis(pulse.deadline_in_ms));
        sibling.error = None;
        if !sibling.is_this_node {
            let forgot_at = now - Duration::from_millis(pulse.remembers_ms);
            self.their_forgot_at = self.their_forgot_at.max(forgot_at);
        }
        self.review(now);
    }

    pub fn lost(&mut self, from: &Name, why: String, now: Instant) {
        if let Some(sibling) = self.all.get_mut(from) {
            (sibling.pulse, sibling.error) = (None, Some(why));
        }
        self.review(now);
    }

    /// Draws the conclusions from the time that has passed.
    pub fn review(&mut self, now: Instant) {
        self.all.retain(|name, sibling| {
            if sibling.is_this_node {
                return sibling.is_listed;
            } else if !sibling.is_listed && sibling.deadline.is_none_or(|until| until <= now) {
                self.own_forgot_at = self.own_forgot_at.max(now);
                return false;
            }
            if sibling.heard(now).is_some() {
                sibling.last_heard = now;
                if std::mem::take(&mut sibling.is_reported_unheard) {
                    info!("sibling {name} is heard again");
                }
            } else if now >= sibling.last_heard + GRACE && !sibling.is_reported_unheard {
                sibling.is_reported_unheard = true;
                warn!("sibling {name} is not heard: {}", Plain(&sibling.why_unheard()));
            }
            true
        });
        let hears_all = self.are_known() && self.others().all(|it| it.heard(now).is_some());
        self.in_touch_since = hears_all.then(|| self.in_touch_since.unwrap_or(now));
    }

    fn others(&self) -> impl Iterator<Item = &Sibling> {
        self.all.values().filter(|sibling| !sibling.is_this_node)
    }

    /// What the others know this node as.
    pub fn own_name(&self) -> Option<Name> {
        self.all.iter().find(|(_, sibling)| sibling.is_this_node).map(|(name, _)| name.clone())
    }

    pub fn count(&self) -> u32 {
        self.others().count() as u32
    }

    pub fn are_known(&self) -> bool {
        self.alone || self.all.values().any(|sibling| sibling.is_listed)
    }

    /// Since when no line of any sibling has been missed.
    pub fn in_touch_since(&self) -> Option<Instant> {
        self.in_touch_since
    }

    /// Whether every node hears every other.
    pub fn are_all_in_touch(&self, now: Instant) -> bool {
        let is_in_touch = |it: &Sibling| it.heard(now).is_some_and(|(pulse, _)| pulse.in_touch);
        self.are_known() && self.others().all(is_in_touch)
    }

    /// The last pulse of each that is heard, and when it was sent.
    pub fn pulses(&self, now: Instant) -> impl Iterator<Item = (Pulse, Instant)> {
        self.others().filter_map(move |sibling| sibling.heard(now))
    }

    /// The last pulse before the line at hand, however late, unless the feed is this node's own.
    pub fn speaker(&self, from: &Name) -> Option<(Pulse, Instant)> {
        self.all.get(from).filter(|sibling| !sibling.is_this_node)?.pulse
    }

    /// If Kubernetes reports one ready that is not heard: how many nodes come before this one.
    pub fn rank_if_any_is_hidden(&self, now: Instant) -> Option<u32> {
        let is_hidden = |it: &Sibling| it.reported_ready && it.heard(now).is_none();
        let rank = self.all.values().position(|sibling| sibling.is_this_node)?;
        self.others().any(is_hidden).then_some(rank as u32)
    }

    /// What was granted before this, no node may know of.
    pub fn forgot_at(&self) -> Instant {
        self.own_forgot_at.max(self.their_forgot_at)
    }

    /// This node's part in that, which its next daemon must take over. It may lie ahead.
    pub fn own_forgot_at(&self) -> Instant {
        let leaving = self.others().filter(|it| !it.is_listed).filter_map(|it| it.deadline);
        leaving.fold(self.own_forgot_at, Instant::max)
    }

    pub fn reports(&self, now: Instant) -> Vec<SiblingReport> {
        let others = self.all.iter().filter(|(_, sibling)| !sibling.is_this_node);
        let report = |(name, sibling): (&Name, &Sibling)| {
            let heard = sibling.heard(now);
            SiblingReport {
                address: name.to_string(),
                heard: heard.is_some(),
                ready: heard.is_some_and(|(pulse, _)| pulse.ready),
                error: heard.is_none().then(|| sibling.why_unheard()),
            }
        };
        others.map(report).collect()
    }
}
