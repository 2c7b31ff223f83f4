//! The steps of one sync: Kea's status, its config if that is due, its leases, and its status again.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::{Context, News, Reading, Syncer, Timing, Told};
use crate::kea::{Answer, Asker, Command, Endpoint, Failure, PeerStatus, Question};
use crate::leases::{KeaLease, LeaseMap};
use crate::publish::{Compiled, Job, Ticket};
use crate::{Action, Instant};

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Run {
    peer: Endpoint,
    began: Instant,
    stage: Stage,
    /// When the last command was sent.
    asked: Instant,
    leases: u64,
    /// When to come back for a config that this sync has left alone, though it may have changed.
    config_due: Option<Instant>,
}

/// What a sync is waiting for.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    FirstStatus,
    Config,
    Compiler,
    /// The leases are filed under the config in force.
    ConfigInForce(Ticket),
    /// Its turn to drop the next expired leases, as the node can remember no more.
    MakeRoom(Ipv4Addr),
    Page,
    /// A peer that restarted meanwhile lists nothing, which must not evict everything.
    LastStatus,
    /// Its turn to drop the next of the leases that Kea no longer has.
    Sweep(Ipv4Addr),
    /// The deadline moves only once the kernel knows which pools are crowded.
    PoolsInForce(Ticket),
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

    fn list_leases<M: LeaseMap>(&mut self, cx: &mut Context<'_, M>) {
        cx.leases.begin_sync();
        self.ask(Stage::Page, Command::Page { after: None }, cx);
    }

    fn ask<M>(&mut self, stage: Stage, command: Command, cx: &mut Context<'_, M>) {
        let timeout = match command {
            Command::Status(_) => STATUS_TIMEOUT,
            Command::Config => CONFIG_TIMEOUT,
            Command::Page { .. } => PAGE_TIMEOUT,
        };
        (self.stage, self.asked) = (stage, cx.now);
        cx.actions.push(Action::Ask(Question {
            peer: self.peer.clone(),
            command,
            asked: cx.now,
            timeout,
        }));
    }
}

type Step = Result<(), String>;

impl Syncer {
    pub(super) fn begin<M>(&mut self, peer: Endpoint, cx: &mut Context<'_, M>) {
        let (stage, now) = (Stage::FirstStatus, cx.now);
        let run = Run { peer, began: now, stage, asked: now, leases: 0, config_due: None };
        self.run.insert(run).ask(stage, Command::Status(Asker::Sync), cx);
    }

    pub fn answered<M: LeaseMap>(&mut self, answer: Answer, mut cx: Context<'_, M>) {
        let Some(mut run) = self.run.take() else { return };
        let step = match answer {
            Answer::Status(_, status) => self.take_status(&mut run, status, &mut cx),
            Answer::Config(config) => self.take_config(&mut run, config, &mut cx),
            Answer::Page(page) => self.take_page(&mut run, page, &mut cx),
        };
        self.settle(run, step, &mut cx);
    }

    fn take_status<M>(
        &mut self,
        run: &mut Run,
        status: Result<PeerStatus, Failure>,
        cx: &mut Context<'_, M>,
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
        let news = told.map_or(News::None, |told| self.observe(&run.peer, told, since));
        if is_last {
            self.wanted |= news != News::None;
            run.stage = Stage::Sweep(Ipv4Addr::UNSPECIFIED);
            return Ok(());
        }

        match &self.reading {
            Some(reading) if !reading.is_due(&run.peer, run.began) => {
                reading.refusal().map_or(Ok(()), Err)?;
                run.config_due = reading.unsure_until();
                run.stage = Stage::ConfigInForce(cx.publisher.ticket());
            }
            last => {
                self.reading = Some(Reading::begin(last.as_ref(), run.peer.clone(), told, cx.now));
                self.report.config_reads += 1;
                run.ask(Stage::Config, Command::Config, cx);
            }
        }
        Ok(())
    }

    fn take_config<M>(
        &mut self,
        run: &mut Run,
        config: Result<String, Failure>,
        cx: &mut Context<'_, M>,
    ) -> Step {
        let took = cx.now - run.asked;
        let text = config
            .map_err(|failure| self.refuse(format!("config-get: {failure}"), true, took, cx.now))?;
        (self.config_took, self.config_read, run.stage) = (took, cx.now, Stage::Compiler);
        cx.actions.push(Action::Work(Job::Compile { text, known: cx.publisher.config().cloned() }));
        Ok(())
    }

    pub fn compiled<M: LeaseMap>(&mut self, compiled: Compiled, mut cx: Context<'_, M>) {
        let Some(mut run) = self.run.take() else { return };
        let (Compiled { site, can_change_unseen }, took) = (compiled, self.config_took);
        let step = match site {
            Ok(site) => {
                let interval = Timing::new(self.given_interval, &site.tables).interval;
                if let Some(reading) = &mut self.reading {
                    reading.accepted(can_change_unseen, run.began, took, interval);
                }
                cx.publisher.set_config(site);
                run.stage = Stage::ConfigInForce(cx.publisher.ticket());
                Ok(())
            }
            Err(cause) => Err(self.refuse(
                format!("Kea's running config: {cause}"),
                can_change_unseen,
                took,
                cx.now,
            )),
        };
        self.settle(run, step, &mut cx);
    }

    fn refuse(
        &mut self,
        cause: String,
        can_change_unseen: bool,
        took: Duration,
        now: Instant,
    ) -> String {
        if let Some(reading) = &mut self.reading {
            reading.refused(cause.clone(), can_change_unseen, took, now);
        }
        cause
    }

    fn take_page<M: LeaseMap>(
        &mut self,
        run: &mut Run,
        page: Result<Vec<KeaLease>, Failure>,
        cx: &mut Context<'_, M>,
    ) -> Step {
        let page = page.map_err(|failure| format!("lease4-get-page: {failure}"))?;
        let Some(last) = page.last().map(|lease| lease.address) else {
            run.ask(Stage::LastStatus, Command::Status(Asker::Sync), cx);
            return Ok(());
        };
        run.leases += page.len() as u64;
        self.slowest_page = self.slowest_page.max(cx.now - run.asked);
        for lease in page {
            cx.leases
                .synced(cx.publisher.site(), lease, run.asked)
                .map_err(|error| error.to_string())?;
        }
        run.ask(Stage::Page, Command::Page { after: Some(last) }, cx);
        Ok(())
    }

    /// Takes the steps that wait for no answer.
    pub(super) fn go_on<M: LeaseMap>(&mut self, cx: &mut Context<'_, M>) {
        let Some(mut run) = self.run.take() else { return };
        if let Stage::Sweep(from) = run.stage {
            run.stage = cx.leases.sweep(from, run.began).map(Stage::Sweep).unwrap_or_else(|| {
                if cx.holds.count_pools(cx.publisher.site(), cx.leases, cx.now) {
                    cx.publisher.want();
                }
                Stage::PoolsInForce(cx.publisher.ticket())
            });
        }
        let published = match run.stage {
            Stage::ConfigInForce(ticket) | Stage::PoolsInForce(ticket) => {
                cx.publisher.outcome(ticket)
            }
            _ => None,
        };
        match (run.stage, &published) {
            (Stage::ConfigInForce(_), Some(Ok(()))) => {
                self.timing = Timing::new(self.given_interval, &cx.publisher.site().tables);
                if cx.leases.is_full() {
                    run.stage = Stage::MakeRoom(Ipv4Addr::UNSPECIFIED);
                } else {
                    run.list_leases(cx);
                }
            }
            (Stage::MakeRoom(from), _) => match cx.leases.make_room(from, run.began) {
                Some(next) => run.stage = Stage::MakeRoom(next),
                None => run.list_leases(cx),
            },
            (_, Some(Ok(()))) => {
                self.completed(run.began, run.leases, cx);
                self.due = self.due.into_iter().chain(run.config_due).min();
                return;
            }
            _ => {}
        }
        self.settle(run, published.unwrap_or(Ok(())), cx);
    }

    /// Lets the sync go on, unless its last step has failed.
    fn settle<M>(&mut self, run: Run, step: Step, cx: &mut Context<'_, M>) {
        match step {
            Ok(()) => self.run = Some(run),
            Err(cause) => self.failed(run.began, format!("{}: {cause}", run.peer), cx),
        }
    }
}
