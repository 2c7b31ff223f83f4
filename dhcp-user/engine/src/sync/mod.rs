//! Whom to sync from, and how long the kernel may answer from the last sync. `schedule.rs` says
//! when, and `run.rs` has the steps.

mod config;
mod reading;
mod run;
mod schedule;
mod timing;

use std::sync::Arc;
use std::time::Duration;

use dhcp_config::site::Origin;
use dhcp_config::text::Plain;
use dhcp_ebpf::maps::Control;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use reading::{News, Reading, Told};
use run::Run;
pub use schedule::Accounts;
use schedule::Schedule;
pub use timing::Timing;

use crate::config::View;
use crate::forward::ConfigCheck;
use crate::holds::Holds;
use crate::kea::Endpoint;
use crate::leases::{Leases, Store};
use crate::probes::Probes;
use crate::publish::Publisher;
use crate::watch::Seen;
use crate::{Action, Instant, Policy};

/// However often a sync is asked for, Kea gets this long between two.
const MIN_PAUSE: Duration = Duration::from_millis(500);
/// Drift starts at most one sync in this time.
const SUSPICION_PAUSE: Duration = Duration::from_secs(60);
/// After a reload all nodes read the config at once, and this many may be behind us in Kea's queue.
const OTHER_READERS: u32 = 8;
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// At any other time, an outage is noticed at most this much later for a config that is slow to read.
const USUAL_PATIENCE: Duration = Duration::from_secs(10);
/// What the probes need for a verdict of ride-out, which moves the deadline.
const TIME_FOR_A_VERDICT: Duration = Duration::from_secs(10);
/// A new config that has not come by then is not waited for, as clients would go without NAKs.
const CONFIG_EXPECTED: Duration = Duration::from_secs(60);

pub struct Syncer {
    timing: Timing,
    schedule: Schedule,
    sources: Vec<Endpoint>,
    /// A source has said that its leases must not be used.
    source_is_unfit: bool,
    run: Option<Run>,
    /// `None` until the probes have had a verdict. A sync that failed before would make the node
    /// ready too soon.
    due: Option<Instant>,
    /// Something calls for a sync before then.
    wanted: bool,
    not_before: Instant,
    next_suspicion: Instant,
    /// In a row, with these sources.
    failures: u32,
    /// One for each peer that was a source at the last attempt, and at the last success.
    readings: Vec<Reading>,
    origins: Vec<(Endpoint, Origin)>,
    /// The configs for the next compilation. Those of Keas that are no pair are kept, as one may
    /// serve on while its control API is down.
    texts: Vec<(Endpoint, Arc<String>)>,
    /// Kea has started or reloaded since this was last taken.
    pub counters_were_reset: bool,
    /// How long Kea last took over its config, and until when. The longest that it took over a page.
    config_took: Duration,
    config_read: Instant,
    slowest_page: Duration,
    deadline: Instant,
    distrusted_since: Option<Instant>,
    report: SyncReport,
}

/// What the rest of the engine lends for one step.
pub struct Context<'a, S: Store> {
    pub policy: &'a Policy,
    pub probes: &'a Probes,
    pub publisher: &'a mut Publisher<S::Config>,
    pub leases: &'a mut Leases<S>,
    pub holds: &'a mut Holds,
    pub actions: &'a mut Vec<Action<S::Config>>,
    pub now: Instant,
}

/// How far the node's record of Kea's leases can be trusted.
#[derive(Clone, Copy, Debug)]
pub struct Freshness {
    /// The last sync that was tried did complete, and its deadline has not passed.
    pub is_synced: bool,
    /// A sync may have placed an expiry early by this much.
    pub slowest_page: Duration,
}

/// `status --json` shows these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncReport {
    pub completed: u64,
    pub failed: u64,
    /// Why the last one failed, if it did.
    pub error: Option<String>,
    /// How often Kea has been sent `config-get`.
    pub config_reads: u64,
    /// Syncs of single subnets, which the watch has called for.
    pub of_subnets: u64,
    /// When the operator last asked for one.
    #[serde(rename = "ordered_ms")]
    pub ordered: Option<Instant>,
    /// When the last one that failed began.
    #[serde(rename = "last_failed_ms")]
    pub last_failed: Option<Instant>,
    // The rest is of the last complete sync.
    #[serde(rename = "last_began_ms")]
    pub last_began: Option<Instant>,
    pub last_took_ms: u64,
    pub kea_leases: u64,
    /// How many leases did not fit the map.
    pub overflow: u64,
    /// Identifies the running config that it read. It outlives a restart.
    pub kea_config_digest: u64,
}

impl Syncer {
    pub fn new(
        policy: &Policy,
        site: &impl View,
        inherited: &Control,
        kea_config_digest: u64,
    ) -> Self {
        Self {
            timing: Timing::new(policy, site),
            schedule: Schedule::default(),
            sources: Vec::new(),
            source_is_unfit: false,
            run: None,
            due: None,
            wanted: false,
            not_before: Instant::LONG_AGO,
            next_suspicion: Instant::LONG_AGO,
            failures: 0,
            readings: Vec::new(),
            origins: Vec::new(),
            texts: Vec::new(),
            counters_were_reset: false,
            config_took: Duration::ZERO,
            config_read: Instant::LONG_AGO,
            slowest_page: Duration::ZERO,
            deadline: Instant::from_millis(inherited.sync_deadline_ms),
            // A bypass hides whether the last daemon was in doubt.
            distrusted_since: matches!(inherited.shadow, Control::IN_DOUBT | Control::SHADOW)
                .then_some(Instant::LONG_AGO),
            report: SyncReport { kea_config_digest, ..SyncReport::default() },
        }
    }

    pub fn want(&mut self) {
        self.wanted = true;
    }

    /// A full sync that reads the config too, whatever Kea's status says of it.
    pub fn order(&mut self, now: Instant) {
        self.report.ordered = Some(now);
        self.readings.iter_mut().for_each(Reading::read_again);
        (self.failures, self.wanted) = (0, true);
    }

    /// Takes in a verdict of the probes.
    pub fn follow(&mut self, probes: &Probes, now: Instant) {
        self.due.get_or_insert(now);
        let peers = || probes.sources().map(|(peer, _)| peer);
        if !peers().eq(&self.sources) {
            (self.sources, self.failures, self.wanted) = (peers().cloned().collect(), 0, true);
            let is_new = |peer| self.readings.iter().all(|reading| reading.peer() != peer);
            if !self.readings.is_empty() && peers().any(is_new) {
                self.distrust("another Kea peer has begun to serve", now);
            }
        }
        let statuses = || probes.sources().filter_map(|(peer, status)| Some((peer, status?)));
        if let Some(is_unfit) = statuses().map(|(_, status)| status.unfit.is_some()).max() {
            self.wanted |= std::mem::replace(&mut self.source_is_unfit, is_unfit) && !is_unfit;
        }
        for (peer, status) in statuses() {
            // In the second of a reload another may follow unseen, so that is left to the next round.
            if let Some(life) = status.life.filter(|life| !life.since_reload.is_zero())
                && self.observe(peer, Told { life, asked: probes.began(), heard: now }, now)
                    != News::None
            {
                (self.failures, self.wanted) = (0, true);
            }
        }
    }

    /// Kea answers DHCP again, so what has kept a sync from working may be over too.
    pub fn retry(&mut self) {
        if self.report.error.is_some() {
            (self.failures, self.wanted) = (0, true);
        }
    }

    /// `since` is as in [`Syncer::distrust`].
    fn observe(&mut self, peer: &Endpoint, told: Told, since: Instant) -> News {
        let reading = self.readings.iter_mut().find(|reading| reading.peer() == peer);
        let news = reading.map_or(News::None, |it| it.observe(peer, told));
        if news == News::Changed {
            self.counters_were_reset = true;
            self.distrust("Kea has restarted or has a new config", since);
        }
        news
    }

    pub fn set_accounts(&mut self, accounts: Accounts, now: Instant) {
        self.schedule.set_accounts(accounts, now);
    }

    /// Takes in what the watch has found.
    pub fn note(&mut self, seen: Seen, now: Instant) {
        match seen {
            Seen::Loss { subnet } => self.schedule.suspect(subnet, true, now),
            Seen::Gain { subnet } => self.schedule.suspect(subnet, false, now),
            Seen::ExcessAcks => self.schedule.note_excess_acks(now),
            Seen::Done(at) => {
                let is_sound = self.freshness(now).is_synced && !self.is_in_doubt(now);
                if let Some(due) = self.schedule.rare_due(self.timing).filter(|_| is_sound) {
                    self.deadline = self.deadline.max(at.min(due) + self.timing.window);
                }
            }
        }
    }

    /// Kea may have lost leases or changed its answers. Only a sync that begins at `since` or later
    /// can show which.
    fn distrust(&mut self, cause: &str, since: Instant) {
        if self.distrusted_since.replace(since).is_none() {
            info!("{cause}; requests go to Kea until a sync has completed");
        }
    }

    /// The witness has found a new difference, for which a config that changed unseen would account.
    pub fn suspect_config(&mut self, now: Instant) {
        if !self.readings.is_empty() && now >= self.next_suspicion {
            self.readings.iter_mut().for_each(|reading| reading.doubt_if(true));
            (self.wanted, self.next_suspicion) = (true, now + SUSPICION_PAUSE);
        }
    }

    fn full_due(&self) -> Instant {
        let due = match self.due {
            None => Instant::NEVER,
            Some(_) if self.wanted => Instant::LONG_AGO,
            Some(due) if self.report.error.is_some() => due,
            Some(due) => {
                let usual = self.schedule.catch_up_due().map_or(due, |sooner| sooner.min(due));
                // A watch that is too slow to move the deadline must not let it pass.
                let latest = self.deadline - self.timing.window / 3;
                self.schedule.rare_due(self.timing).map_or(usual, |rare| rare.min(latest).max(due))
            }
        };
        due.max(self.not_before)
    }

    /// Of some subnets, or of the config alone.
    fn partial_due(&self) -> Instant {
        let works =
            self.report.completed > 0 && self.report.error.is_none() && !self.sources.is_empty();
        let due = self
            .readings
            .iter()
            .map(Reading::check_at)
            .fold(self.schedule.subnets_due(), Instant::min);
        if works { due.max(self.not_before) } else { Instant::NEVER }
    }

    pub fn wake_at(&self) -> Instant {
        self.run.as_ref().map_or_else(|| self.full_due().min(self.partial_due()), Run::wake_at)
    }

    pub fn poll<S: Store>(&mut self, mut cx: Context<'_, S>) {
        if self.run.is_some() {
            self.go_on(&mut cx);
        } else if cx.now >= self.full_due() {
            self.wanted = false;
            match self.sources[..] {
                [] => self.failed(cx.now, cx.probes.why_no_source(S::FAMILY), &mut cx),
                _ => self.begin(None, &mut cx),
            }
        } else if cx.now >= self.partial_due() {
            self.begin(Some(self.schedule.suspects().collect()), &mut cx);
        }
    }

    fn completed_subnets(&mut self, subnets: &[u32], began: Instant, now: Instant) {
        self.report.of_subnets += subnets.len() as u64;
        self.schedule.synced_suspects(subnets, began, now);
        self.not_before = now + MIN_PAUSE.min(self.timing.interval);
    }

    fn completed<S: Store>(&mut self, began: Instant, leases: u64, cx: &mut Context<'_, S>) {
        let Timing { interval, window, .. } = self.timing;
        if self.report.error.take().is_some() || self.report.completed == 0 {
            info!("synced {leases} leases from Kea");
        }
        self.report = SyncReport {
            completed: self.report.completed + 1,
            last_began: Some(began),
            last_took_ms: (cx.now - began).as_millis() as u64,
            kea_leases: leases,
            overflow: cx.leases.overflow,
            kea_config_digest: cx.publisher.site().digest(),
            ..self.report.clone()
        };
        (self.deadline, self.failures) = (began + window, 0);
        self.distrusted_since.take_if(|since| *since <= began);
        self.rest(began + interval, cx);
    }

    fn failed<S: Store>(&mut self, began: Instant, error: String, cx: &mut Context<'_, S>) {
        if self.report.error.as_ref() != Some(&error) {
            warn!("cannot sync: {}", Plain(&error));
        }
        (self.report.failed, self.report.error) = (self.report.failed + 1, Some(error));
        self.report.last_failed = Some(began);
        self.failures = self.failures.saturating_add(1);
        // Work that takes longer to fail than its retry would otherwise never pause.
        let from = if self.failures == 1 { began } else { cx.now };
        self.rest(from + self.timing.retry(self.failures), cx);
    }

    fn rest<S: Store>(&mut self, until: Instant, cx: &mut Context<'_, S>) {
        (self.due, self.not_before) = (Some(until), cx.now + MIN_PAUSE.min(self.timing.interval));
        cx.actions.push(Action::SyncEnded { completed: self.report.error.is_none() });
    }

    /// Kea has assigned nothing for `frozen`, so that time has made the maps no staler. Past the
    /// deadline they were stale before the outage began, and must not come back.
    pub fn ride_out(&mut self, frozen: Duration, now: Instant) {
        if !frozen.is_zero() && now < self.deadline {
            self.deadline = (self.deadline + frozen).min(now + self.timing.window);
        }
    }

    /// Sends everything to Kea until a sync completes.
    pub fn stop_answers(&mut self) {
        self.deadline = Instant::LONG_AGO;
    }

    /// How long the source may be silent because of a `config-get`: ours, or that of another node,
    /// which takes as long as ours did.
    pub fn patience(&self, now: Instant) -> Duration {
        let others_may_read = now < self.config_read + self.config_took * OTHER_READERS;
        if now < self.deadline && self.deadline - now < TIME_FOR_A_VERDICT {
            Duration::ZERO
        } else if self.run.as_ref().is_some_and(Run::awaits_config) {
            Duration::MAX
        } else if others_may_read {
            (self.config_took * OTHER_READERS).min(LONGEST_PATIENCE)
        } else {
            (self.config_took * 2).min(USUAL_PATIENCE)
        }
    }

    /// With a config that was refused, there is no better one to wait for.
    pub fn can_check_config(&self) -> bool {
        let can = |it: &Reading| it.observed().is_some() && it.refusal().is_none();
        !self.readings.is_empty() && self.readings.iter().all(can)
    }

    /// `digest` is that of the config in force.
    pub fn check_config(&self, digest: u64, now: Instant) -> ConfigCheck {
        let is_on_its_way = self.readings.iter().any(Reading::is_outdated)
            || self.run.as_ref().is_some_and(Run::is_before_leases);
        if is_on_its_way && self.distrusted_since.is_some_and(|since| now < since + CONFIG_EXPECTED)
        {
            return ConfigCheck::Outdated;
        }
        let at = self.readings.iter().filter_map(Reading::observed).min().unwrap_or_default();
        ConfigCheck::Current { at, digest }
    }

    pub fn freshness(&self, now: Instant) -> Freshness {
        let works = self.report.completed > 0 && self.report.error.is_none();
        Freshness { is_synced: works && now < self.deadline, slowest_page: self.slowest_page }
    }

    pub fn has_tried(&self) -> bool {
        self.report.completed + self.report.failed > 0
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Kea has changed, and no sync has shown how yet.
    pub fn is_in_doubt(&self, now: Instant) -> bool {
        self.distrusted_since.is_some() || now >= self.schedule.doubt_at()
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// From the start of the last full sync to that of the next, as things stand.
    pub fn interval(&self) -> Duration {
        self.schedule.rare_interval(self.timing).unwrap_or(self.timing.interval)
    }

    pub fn reads_every_origin(&self) -> bool {
        self.origins.iter().all(|(peer, _)| self.sources.contains(peer))
    }

    fn origin(&self, peer: &Endpoint) -> Option<&Origin> {
        self.origins.iter().find(|(known, _)| known == peer).map(|(_, origin)| origin)
    }

    pub fn id_offset(&self, peer: &Endpoint) -> u32 {
        self.origin(peer).map_or(0, |origin| origin.id_offset)
    }

    /// Whether one of `others` has had the same config as `peer`.
    fn has_twin(&self, peer: &Endpoint, others: &[Endpoint]) -> bool {
        let config = |peer| self.origin(peer).map(|origin| origin.config);
        config(peer).is_some() && others.iter().any(|other| config(other) == config(peer))
    }

    /// The sources of the config in force, and what each has put into it.
    pub fn origins(&self) -> &[(Endpoint, Origin)] {
        &self.origins
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn report(&self) -> &SyncReport {
        &self.report
    }
}
