//! The steps of a sync that read Kea's config, and have it compiled.

use std::sync::Arc;
use std::time::Duration;

use super::run::{Run, Stage, Step};
use super::{Context, Syncer, Timing};
use crate::kea::{Command, Endpoint, Failure};
use crate::leases::Store;
use crate::publish::{Compiled, Job};
use crate::{Action, Instant};

impl Syncer {
    pub(super) fn ask_config<S: Store>(&mut self, run: &mut Run, cx: &mut Context<'_, S>) {
        self.report.config_reads += 1;
        run.ask(Stage::Config, Command::Config, cx);
    }

    pub(super) fn take_config<S: Store>(
        &mut self,
        run: &mut Run,
        config: Result<String, Failure>,
        cx: &mut Context<'_, S>,
    ) -> Step {
        let took = cx.now - run.asked;
        let text = config
            .map_err(|failure| self.refuse(format!("config-get: {failure}"), true, took, cx.now))?;
        (self.config_took, self.config_read) = (took, cx.now);
        let (peer, text) = (&run.peers[run.peer], Arc::new(text));
        match self.texts.iter_mut().find(|(known, _)| known == peer) {
            Some((_, known)) => *known = text,
            None => self.texts.push((peer.clone(), text)),
        }
        if run.has_next_peer() {
            self.ask_config(run, cx);
            return Ok(());
        }

        let may_serve_on = |peer: &Endpoint| {
            cx.probes.lists(peer) && !cx.probes.has_ha() && !self.has_twin(peer, &run.peers)
        };
        let mut texts = self.texts.clone();
        texts.retain(|(peer, _)| run.peers.contains(peer) || may_serve_on(peer));
        self.texts =
            if texts.len() > 1 && !cx.probes.has_ha() { texts.clone() } else { Vec::new() };
        let (peers, texts) = texts.into_iter().unzip();
        (run.stage, run.compiled) = (Stage::Compiler, peers);
        cx.actions
            .push(Action::Work(Job::Compile { texts, known: cx.publisher.config().cloned() }));
        Ok(())
    }

    pub fn compiled<S: Store>(&mut self, compiled: Compiled<S::Config>, mut cx: Context<'_, S>) {
        let Some(mut run) = self.run.take() else { return };
        let (Compiled { site, can_change_unseen }, took) = (compiled, self.config_took);
        let step = match site {
            Ok((site, origins)) => {
                let interval = Timing::new(cx.policy, &*site).interval;
                for reading in &mut self.readings {
                    reading.accepted(can_change_unseen, run.began, took, interval);
                }
                self.origins = run.compiled.drain(..).zip(origins).collect();
                cx.publisher.set_config(site);
                run.stage = Stage::ConfigInForce(cx.publisher.ticket());
                Ok(())
            }
            Err(cause) => {
                let cause = format!("Kea's running config: {cause}");
                Err(self.refuse(cause, can_change_unseen, took, cx.now))
            }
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
        for reading in &mut self.readings {
            reading.refused(cause.clone(), can_change_unseen, took, now);
        }
        cause
    }
}
