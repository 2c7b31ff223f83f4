//! Kea's control API. It has one thread, which DHCP needs too.

use std::{net::IpAddr, time::Duration};

use dhcp_engine::address::{bits, with_bits};
use dhcp_engine::kea::{Answer, Command, Counters, Failure, Life, PeerStatus, Question};
use dhcp_engine::{Instant, Seconds, leases::KeaLease};

use super::{Daemon, Event, Fault, World, faults::Outage};
use crate::{family::Family, setup::Removed};

const PAGE: usize = 100;
const BALLAST_PAGE_MS: u64 = 170;

#[derive(Default)]
pub(super) struct Api {
    pub started_ms: u64,
    pub busy_until_ms: u64,
}

impl<F: Family> World<'_, F> {
    pub(super) fn at_api(&mut self, daemon: Daemon, question: &Question) {
        let (now_ms, gives_up_ms) = (self.now_ms, (question.asked + question.timeout).as_millis());
        let silence = || question.failed(Failure::Silence(question.timeout));
        let (at_ms, answer) = if !self.reaches_api_port(daemon.node) {
            (gives_up_ms, silence())
        } else if self.has(Fault::ApiDown(daemon.node)) {
            (now_ms, question.failed(Failure::Error("connection refused".into())))
        } else if (now_ms + 1..gives_up_ms).contains(&self.api.busy_until_ms) {
            return self.after(
                self.api.busy_until_ms - now_ms,
                Event::AtApi(daemon, question.clone().into()),
            );
        } else if self.api.busy_until_ms > now_ms {
            (gives_up_ms, silence())
        } else {
            let answer = self.answer(question);
            let is_slow = matches!(&answer, Answer::Page(Ok(page)) if page.len() > PAGE);
            let work_ms = if is_slow { BALLAST_PAGE_MS } else { 0 };
            match self.api.busy_until_ms.max(now_ms) + work_ms + self.delay_ms() {
                at_ms if at_ms < gives_up_ms => (at_ms, answer),
                _ => (gives_up_ms, silence()),
            }
        };
        self.after(at_ms - now_ms, Event::Answer(daemon, answer.into()));
    }

    fn ballast(&self, after: Option<IpAddr>, limit: u32) -> Vec<KeaLease> {
        let first = bits(F::FIRST_BALLAST);
        let (from, end) =
            (first.max(after.map_or(0, bits) + 1), first + u128::from(self.setup.ballast));
        let lease = |address| KeaLease {
            address,
            ia: F::ia(address),
            subnet: 1,
            mac: None,
            client_id: Vec::new(),
            host_name: String::new(),
            expires: Instant::LONG_AGO,
            lifetime: Seconds(0),
            assigned: false,
        };
        (from..end).take(limit as usize).map(|it| lease(with_bits(F::FIRST_BALLAST, it))).collect()
    }

    fn answer(&mut self, question: &Question) -> Answer {
        match question.command {
            Command::Status(asker) => {
                let uptime = Duration::from_secs((self.now_ms - self.api.started_ms) / 1000);
                let serves = self.outage() != Some(Outage::Failover);
                let status = PeerStatus {
                    serves,
                    ha_state: (!serves).then(|| "hot-standby".into()),
                    // As in a container.
                    life: Some(Life { pid: 1, uptime, since_reload: uptime }),
                    ..PeerStatus::default()
                };
                Answer::Status(asker, Ok(status))
            }
            Command::Config => {
                self.findings.config_reads += 1;
                self.api.busy_until_ms = self.now_ms + self.setup.config_ms;
                Answer::Config(Ok(F::config(&self.kea).to_string()))
            }
            Command::Page { .. } if self.outage() == Some(Outage::NoDatabase) => {
                question.failed(Failure::Error("no database".into()))
            }
            Command::Page { after, limit } => {
                let page = self.kea.page::<F>(
                    after,
                    PAGE.min(limit as usize),
                    question.asked,
                    self.now_ms,
                );
                Answer::Page(Ok(if page.is_empty() { self.ballast(after, limit) } else { page }))
            }
            Command::Counters { .. } => {
                let counters = match self.setup.removed {
                    Some(Removed::Watch) => Counters::default(),
                    _ => Counters {
                        acks: self.kea.acks,
                        gone: [(1, self.kea.gone)].into(),
                        printed: 30,
                    },
                };
                Answer::Counters(question.peer.clone(), Ok(counters))
            }
        }
    }
}
