//! The steps of one sync: Kea's status, its config if that is due, its leases, and its status again.
//! Where several peers serve, each step is taken with one after the other.

use std::net::IpAddr;
use std::time::Duration;

use super::{Context, News, Reading, Syncer, Timing, Told};
use crate::address::{Range, bits, with_bits};
use crate::config::View;
use crate::kea::{Answer, Asker, Command, Endpoint, Failure, PeerStatus, Question};
use crate::leases::{KeaLease, Store};
use crate::publish::Ticket;
use crate::{Action, Instant};

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A page of this size stalls a single-threaded Kea for about 17 ms. Ten times more starves DHCP.
const PAGE_SIZE: u32 = 1000;

pub struct Run {
    pub(super) peers: Vec<Endpoint>,
    /// By id. `None` for a full sync.
    subnets: Option<Vec<u32>>,
    ranges: Vec<Range>,
    pub(super) began: Instant,
    /// When it turned to the leases.
    listed: Instant,
    pub(super) stage: Stage,
    /// The peer and the range that it is at.
    pub(super) peer: usize,
    range: usize,
    /// When the last command was sent.
    pub(super) asked: Instant,
    /// Of each peer so far.
    lives: Vec<Option<Told>>,
    /// Whose configs are being compiled.
    pub(super) compiled: Vec<Endpoint>,
    leases: u64,
}

/// What a sync is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    FirstStatus,
    Config,
    Compiler,
    /// The leases are filed under the config in force.
    ConfigInForce(Ticket),
    /// Its turn to drop the next expired leases, as the node can remember no more.
    MakeRoom(IpAddr),
    Page,
    /// A peer that restarted meanwhile lists nothing, which must not evict everything.
    LastStatus,
    /// Its turn to drop the next of the leases that Kea no longer has.
    Sweep(IpAddr),
}

impl Run {
    pub fn wake_at(&self) -> Instant {
        if matches!(self.stage, Stage::MakeRoom(_) | Stage::Sweep(_)) {
            Instant::LONG_AGO
        } else {
            Instant::NEVER
        }
    }

    /// Whether the config that it goes by may not be in force yet.
    pub fn is_before_leases(&self) -> bool {
        matches!(self.stage, Stage::Config | Stage::Compiler | Stage::ConfigInForce(_))
    }

    pub fn awaits_config(&self) -> bool {
        self.stage == Stage::Config
    }

    /// Moves on to the next peer, or else back to the first.
    pub(super) fn has_next_peer(&mut self) -> bool {
        self.peer = (self.peer + 1) % self.peers.len();
        self.peer > 0
    }

    fn ask_page<S: Store>(&mut self, after: Option<IpAddr>, cx: &mut Context<'_, S>) {
        let (first, last) = self.ranges[self.range];
        let after = after.or(bits(first).checked_sub(1).map(|before| with_bits(first, before)));
        let limit = (bits(last) - after.map_or(0, bits)).min(PAGE_SIZE.into()) as u32;
        self.ask(Stage::Page, Command::Page { after, limit }, cx);
    }

    fn list_leases<S: Store>(&mut self, cx: &mut Context<'_, S>) {
        self.listed = cx.now;
        self.ranges.iter().for_each(|&range| cx.leases.begin_sync(range));
        self.ask_page(None, cx);
    }

    pub(super) fn ask<S: Store>(
        &mut self,
        stage: Stage,
        command: Command,
        cx: &mut Context<'_, S>,
    ) {
        let timeout = match command {
            Command::Config => CONFIG_TIMEOUT,
            Command::Page { .. } => PAGE_TIMEOUT,
            Command::Status(_) | Command::Counters { .. } => STATUS_TIMEOUT,
        };
        (self.stage, self.asked) = (stage, cx.now);
        let peer = self.peers[self.peer].clone();
        cx.actions.push(Action::Ask(Question { peer, command, asked: cx.now, timeout }));
    }
}

pub type Step = Result<(), String>;

impl Syncer {
    /// There must be a source. `subnets` are in order.
    pub(super) fn begin<S: Store>(&mut self, subnets: Option<Vec<u32>>, cx: &mut Context<'_, S>) {
        let stage = Stage::FirstStatus;
        let run = Run {
            peers: self.sources.clone(),
            subnets,
            ranges: Vec::new(),
            began: cx.now,
            listed: cx.now,
            stage,
            peer: 0,
            range: 0,
            asked: cx.now,
            lives: Vec::new(),
            compiled: Vec::new(),
            leases: 0,
        };
        self.run.insert(run).ask(stage, Command::Status(Asker::Sync), cx);
    }

    pub fn answered<S: Store>(&mut self, answer: Answer, mut cx: Context<'_, S>) {
        let Some(mut run) = self.run.take() else { return };
        let step = match answer {
            Answer::Status(_, status) => self.take_status(&mut run, status, &mut cx),
            Answer::Config(config) => self.take_config(&mut run, config, &mut cx),
            Answer::Page(page) => self.take_page(&mut run, page, &mut cx),
            Answer::Counters(..) => Ok(()),
        };
        self.settle(run, step, &mut cx);
    }

    fn take_status<S: Store>(
        &mut self,
        run: &mut Run,
        status: Result<PeerStatus, Failure>,
        cx: &mut Context<'_, S>,
    ) -> Step {
        let status = status.map_err(|failure| format!("status-get: {failure}"))?;
        if !status.has_leases() {
            return Err("the peer stopped serving during the sync".into());
        }
        if let Some(cause) = status.unfit {
            return Err(cause.into());
        }
        let told = status.life.map(|life| Told { life, asked: run.asked, heard: cx.now });
        let is_last = run.stage == Stage::LastStatus;
        let since = if is_last { cx.now } else { run.began };
        let news = told.map_or(News::None, |told| self.observe(&run.peers[run.peer], told, since));
        self.wanted |= is_last && news != News::None;
        run.subnets.take_if(|_| !is_last && news != News::None);
        run.lives.push(told);

        let is_due = |reading: &Reading| reading.is_due(run.subnets.is_none(), run.began);
        let is_due = !self.readings.iter().map(Reading::peer).eq(&run.peers)
            || self.readings.iter().any(is_due);
        if run.has_next_peer() {
            run.ask(run.stage, Command::Status(Asker::Sync), cx);
        } else if is_last {
            (run.stage, run.range) = (Stage::Sweep(run.ranges[0].0), 0);
        } else if is_due {
            let last = |peer| self.readings.iter().find(|reading| reading.peer() == peer);
            let begin =
                |(peer, told)| Reading::begin(last(peer), Endpoint::clone(peer), told, cx.now);
            self.readings = run.peers.iter().zip(run.lives.drain(..)).map(begin).collect();
            self.ask_config(run, cx);
        } else {
            self.readings.iter().find_map(Reading::refusal).map_or(Ok(()), Err)?;
            run.stage = Stage::ConfigInForce(cx.publisher.ticket());
        }
        Ok(())
    }

    fn take_page<S: Store>(
        &mut self,
        run: &mut Run,
        page: Result<Vec<KeaLease>, Failure>,
        cx: &mut Context<'_, S>,
    ) -> Step {
        let page = page.map_err(|failure| format!("{}: {failure}", S::FAMILY.page_command()))?;
        let (first, last) = run.ranges[run.range];
        let goes_on = page.last().map(|lease| lease.address).filter(|&address| address < last);
        let id_offset = self.id_offset(&run.peers[run.peer]);
        self.slowest_page = self.slowest_page.max(cx.now - run.asked);
        for mut lease in page.into_iter().filter(|it| (first..=last).contains(&it.address)) {
            (run.leases, lease.subnet) = (run.leases + 1, lease.subnet.wrapping_add(id_offset));
            let filed = cx.leases.synced(cx.publisher.site(), lease, run.asked);
            filed.map_err(|error| error.to_string())?;
        }
        if goes_on.is_none() {
            run.range = (run.range + 1) % run.ranges.len();
            // Peers with one config have the same leases.
            let is_copy = |run: &Run| self.has_twin(&run.peers[run.peer], &run.peers[..run.peer]);
            while run.range == 0 && run.has_next_peer() && is_copy(run) {}
        }
        match (goes_on, run.range, run.peer) {
            (None, 0, 0) => run.ask(Stage::LastStatus, Command::Status(Asker::Sync), cx),
            _ => run.ask_page(goes_on, cx),
        }
        Ok(())
    }

    /// Takes the steps that wait for no answer.
    pub(super) fn go_on<S: Store>(&mut self, cx: &mut Context<'_, S>) {
        let Some(mut run) = self.run.take() else { return };
        let published = match run.stage {
            Stage::ConfigInForce(ticket) => cx.publisher.outcome(ticket),
            _ => None,
        };
        let is_done = match (run.stage, &published) {
            (Stage::ConfigInForce(_), Some(Ok(()))) => !self.choose_leases(&mut run, cx),
            (Stage::Sweep(from), _) => !sweep(&mut run, from, self.reads_every_origin(), cx),
            (Stage::MakeRoom(from), _) => {
                match cx.leases.make_room(from, run.began) {
                    Some(next) => run.stage = Stage::MakeRoom(next),
                    None => run.list_leases(cx),
                }
                false
            }
            _ => false,
        };
        match run.subnets {
            None if is_done => {
                self.schedule.synced_all(run.listed, run.leases, cx.now);
                self.completed(run.began, run.leases, cx);
            }
            Some(subnets) if is_done => self.completed_subnets(&subnets, run.began, cx.now),
            _ => self.settle(run, published.unwrap_or(Ok(())), cx),
        }
    }

    /// Returns whether there are any to read.
    fn choose_leases<S: Store>(&mut self, run: &mut Run, cx: &mut Context<'_, S>) -> bool {
        let site = &**cx.publisher.site();
        self.timing = Timing::new(cx.policy, site);
        run.subnets.take_if(|_| site.digest() != self.report.kea_config_digest);
        run.ranges = match &run.subnets {
            None => vec![S::FAMILY.all()],
            Some(ids) => ids.iter().flat_map(|&id| site.ranges(id)).collect(),
        };
        if run.ranges.is_empty() {
            return false;
        } else if run.subnets.is_none() {
            cx.leases.overflow = 0;
        }
        if cx.leases.is_full() {
            run.stage = Stage::MakeRoom(S::FAMILY.all().0);
        } else {
            run.list_leases(cx);
        }
        true
    }

    /// Lets the sync go on, unless its last step has failed.
    pub(super) fn settle<S: Store>(&mut self, run: Run, step: Step, cx: &mut Context<'_, S>) {
        match step {
            Ok(()) => self.run = Some(run),
            Err(cause) => self.failed(run.began, format!("{}: {cause}", run.peers[run.peer]), cx),
        }
    }
}

/// Returns whether there is more to do. `has_read_all` is false if some Kea has not answered.
fn sweep<S: Store>(
    run: &mut Run,
    from: IpAddr,
    has_read_all: bool,
    cx: &mut Context<'_, S>,
) -> bool {
    let range = run.ranges[run.range];
    if !has_read_all {
        cx.leases.store.stop_offers();
    }
    let next = cx.leases.sweep((from, range.1), run.began).or_else(|| {
        cx.holds.outdate(range);
        S::swept(cx.leases, range, run.began);
        run.range += 1;
        run.ranges.get(run.range).map(|next| next.0)
    });
    match next {
        Some(next) => run.stage = Stage::Sweep(next),
        None if run.subnets.is_some() => {}
        None => {
            cx.leases.end_full_sync(cx.now);
            cx.holds.count_all(&**cx.publisher.site(), cx.leases, cx.now);
        }
    }
    next.is_some()
}
