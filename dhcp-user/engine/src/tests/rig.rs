use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use dhcp_config::site::Tables;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::wire::BOOT_REPLY;
use dhcp_ebpf::wire::code::{self, message};
use serde_json::{Value, json};
use zerocopy::FromZeros;

use crate::forward::Message;
use crate::kea::*;
use crate::leases::{KeaLease, Leases, MemoryLeases};
use crate::siblings::Line;
use crate::*;

pub const SERVED: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const KEA: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 11);

/// Its T1 is 600 s, so a sync is due every 150 s.
pub fn config() -> Value {
    let subnet = json!({"id": 1, "subnet": "10.0.0.0/16", "pools": [{"pool": "10.0.0.0/16"}]});
    json!({"valid-lifetime": 1200, "option-data": [{"code": 15, "data": "a"}], "subnet4": [subnet]})
}

pub fn at(second: u64) -> Instant {
    Instant::from_millis(second * 1000)
}

/// Client N's lease on the Nth address from 10.0.0.0.
pub fn lease(n: u32) -> KeaLease {
    KeaLease {
        ia: None,
        address: Ipv4Addr::from_bits(10 << 24 | n).into(),
        subnet: 1,
        mac: u64::from(n).to_le_bytes().first_chunk().copied(),
        client_id: Vec::new(),
        host_name: String::new(),
        expires: at(14_400),
        lifetime: Seconds(14_400),
        assigned: true,
    }
}

pub struct Kea {
    pub config: Value,
    /// It answers nothing else meanwhile.
    pub config_takes: Duration,
    pub page_takes: Duration,
    pub counters_take: Duration,
    pub leases: Vec<KeaLease>,
    pub started: Instant,
    pub reloaded: Instant,
    pub tells_its_life: bool,
    pub lists_leases: bool,
    pub silent_until: Instant,
    pub answers_probes: bool,
    pub counters: Counters,
}

pub struct Rig {
    pub engine: Engine<V4<MemoryLeases>>,
    pub kea: Kea,
    pub now: Instant,
    pub control: Control,
    pub maps: BTreeMap<u32, Tables>,
    /// The states that the engine has gone through.
    pub states: Vec<KeaState>,
    pub config_reads: u32,
    /// Syncs that have got as far as the leases.
    pub listings: u32,
    pub to_kea: Vec<Vec<u8>>,
    pub to_clients: Vec<Vec<u8>>,
    /// But for pulses.
    pub feed: Vec<Line>,
    answers: Vec<(Instant, Answer)>,
}

impl Rig {
    /// The daemon starts 100 s after Kea, with default flags.
    pub fn new(config: Value) -> Self {
        Self::with_policy(config, Policy::default())
    }

    pub fn with_policy(config: Value, policy: Policy) -> Self {
        let policy = Policy { served: vec![SERVED.into()], ..policy };
        let (control, leases) =
            (Control::new_zeroed(), Leases::new(V4::new(MemoryLeases::default()), 1 << 20));
        let inherited = Inherited {
            control,
            tables: Tables::default(),
            leases,
            synced_config: 0,
            grants_known_since: None,
        };
        let kea = Kea {
            config,
            config_takes: Duration::from_millis(10),
            page_takes: Duration::ZERO,
            counters_take: Duration::ZERO,
            leases: Vec::new(),
            started: at(0),
            reloaded: at(0),
            tells_its_life: true,
            lists_leases: true,
            silent_until: at(0),
            answers_probes: true,
            counters: Counters::default(),
        };
        let mut rig = Self {
            engine: Engine::new(policy, inherited, 1, at(100)),
            kea,
            now: at(100),
            control,
            maps: BTreeMap::new(),
            states: Vec::new(),
            config_reads: 0,
            listings: 0,
            to_kea: Vec::new(),
            to_clients: Vec::new(),
            feed: Vec::new(),
            answers: Vec::new(),
        };
        let servers = vec![Server {
            address: KEA.into(),
            own: Ok(Ipv4Addr::new(192, 0, 2, 21).into()),
            api: None,
        }];
        let apis = vec![Endpoint::new("kea", "kea")];
        rig.tell(Event::Peers(Peers { servers, apis, reported_ready: false }));
        rig.tell(Event::Attached(true));
        rig
    }

    pub fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            self.answers.sort_by_key(|answer| answer.0);
            let answer_at = self.answers.first().map_or(Instant::NEVER, |answer| answer.0);
            self.now = self.now.max(answer_at.min(self.engine.wake_at()).min(end));
            if self.now == end {
                return;
            }
            let event = if answer_at <= self.now {
                Event::Answer(self.answers.remove(0).1)
            } else {
                Event::Timer
            };
            self.tell(event);
        }
    }

    pub fn tell(&mut self, event: Event<'_>) {
        let (mut done, mut probes) = (Vec::new(), Vec::new());
        for action in Vec::from_iter(self.engine.handle(event, self.now)) {
            match action {
                Action::ToKea { payload, .. } => match Message::parse(&payload).unwrap() {
                    probe if probe.kind() == Some(message::INFORM) => probes.push(probe),
                    _ => self.to_kea.push(payload),
                },
                Action::Feed(Line::Pulse(_)) => {}
                Action::Feed(line) => self.feed.push(line),
                Action::ToClient { frame, .. } => self.to_clients.push(frame),
                Action::WriteControl(control) => self.control = control,
                Action::Ask(question) => self.ask(&question),
                Action::Work(job) => done.extend(job.run(&mut self.maps)),
                Action::SyncEnded { .. } | Action::Exit => {}
            }
        }
        self.states.push(self.engine.state());
        self.states.dedup();
        done.into_iter().for_each(|done| self.tell(Event::Done(done)));
        probes.retain(|_| self.kea.answers_probes && self.now >= self.kea.silent_until);
        for mut probe in probes {
            (probe.header.op, self.kea.counters.acks) = (BOOT_REPLY, self.kea.counters.acks + 1);
            probe.set(code::MESSAGE_TYPE, &[message::ACK]);
            self.tell(Event::Reply { from: KEA.into(), payload: &probe.to_bytes() });
        }
    }

    fn ask(&mut self, question: &Question) {
        let kea = &mut self.kea;
        let mut ready = self.now.max(kea.silent_until) + Duration::from_millis(2);
        if matches!(question.command, Command::Counters { .. }) {
            ready = ready + kea.counters_take;
        }
        let whole = |time: Duration| Duration::from_secs(time.as_secs());
        let answer = match question.command {
            Command::Status(asker) => {
                let life = Life {
                    pid: 1,
                    uptime: whole(ready - kea.started),
                    since_reload: whole(ready - kea.reloaded),
                };
                let life = kea.tells_its_life.then_some(life);
                Answer::Status(
                    asker,
                    Ok(PeerStatus { serves: true, life, ..PeerStatus::default() }),
                )
            }
            Command::Config => {
                ready = ready + kea.config_takes;
                (self.config_reads, kea.silent_until) = (self.config_reads + 1, ready);
                Answer::Config(Ok(json!({"Dhcp4": kea.config}).to_string()))
            }
            Command::Counters { .. } => {
                Answer::Counters(question.peer.clone(), Ok(kea.counters.clone()))
            }
            Command::Page { after, limit } => {
                ready = ready + kea.page_takes;
                self.listings += u32::from(after.is_none());
                let page = kea
                    .leases
                    .iter()
                    .filter(|lease| Some(lease.address) > after)
                    .take(limit as usize);
                let page = kea.lists_leases.then(|| page.cloned().collect());
                Answer::Page(page.ok_or(Failure::Error("HTTP 500".into())))
            }
        };
        self.answers.push(match self.now + question.timeout {
            limit if ready > limit => (limit, question.failed(Failure::Silence(question.timeout))),
            _ => (ready, answer),
        });
    }

    /// Gives Kea a new config by `config-set`, at the start of this second.
    pub fn reload(&mut self, config: Value) {
        (self.kea.config, self.kea.reloaded) = (config, at(self.now.as_millis() / 1000));
    }

    pub fn snapshot(&self) -> Snapshot {
        self.engine.snapshot(self.now)
    }
}
