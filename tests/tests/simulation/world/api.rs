//! Kea's control API. It has one thread, which DHCP needs too.

use std::time::Duration;

use dhcp_engine::kea::{Answer, Command, Failure, Life, PeerStatus, Question};
use serde_json::json;

use super::{Daemon, Event, Fault, World};

const PAGE: usize = 100;

#[derive(Default)]
pub(super) struct Api {
    pub started_ms: u64,
    pub busy_until_ms: u64,
}

impl World<'_> {
    pub(super) fn at_api(&mut self, daemon: Daemon, question: &Question) {
        let (now_ms, gives_up_ms) = (self.now_ms, (question.asked + question.timeout).as_millis());
        let silence = || question.failed(Failure::Silence(question.timeout));
        let (at_ms, answer) = if !self.reaches_kea(daemon.node) {
            (gives_up_ms, silence())
        } else if !self.reaches_api(daemon.node) {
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
            match self.api.busy_until_ms.max(now_ms) + self.delay_ms() {
                at_ms if at_ms < gives_up_ms => (at_ms, answer),
                _ => (gives_up_ms, silence()),
            }
        };
        self.after(at_ms - now_ms, Event::Answer(daemon, answer.into()));
    }

    fn answer(&mut self, question: &Question) -> Answer {
        match question.command {
            Command::Status(asker) => {
                let uptime = Duration::from_secs((self.now_ms - self.api.started_ms) / 1000);
                let serves = !self.has(Fault::Failover);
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
                Answer::Config(Ok(json!({"Dhcp4": self.kea.config()}).to_string()))
            }
            Command::Page { after } => {
                Answer::Page(Ok(self.kea.page(after, PAGE, question.asked, self.now_ms)))
            }
        }
    }
}
