//! An engine for a property to work on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use dhcp_ebpf::maps::Control;
use dhcp_engine::config::Config;
use dhcp_engine::kea::{Answer, Command, Counters, Endpoint, PeerStatus, Peers, Server};
use dhcp_engine::leases::{KeaLease, Leases};
use dhcp_engine::siblings::Listed;
use dhcp_engine::{Action, Engine, Event, Inherited, Instant, Policy, Protocol};
use serde_json::Value;
use zerocopy::FromZeros;

pub const START: Instant = Instant::from_millis(1_000_000);

/// It has read `config` and `leases` at [`START`].
pub fn synced<P: Protocol<Config: Config<Tables: Clone>>>(
    store: P,
    served: IpAddr,
    servers: Vec<Server>,
    siblings: Vec<Listed>,
    config: &Value,
    leases: &[KeaLease],
) -> Engine<P> {
    let inherited = Inherited {
        control: Control::new_zeroed(),
        tables: Default::default(),
        leases: Leases::new(store, 64),
        synced_config: 0,
        grants_known_since: None,
    };
    let policy = Policy { served: vec![served], ..Policy::default() };
    let (mut engine, mut maps) = (Engine::new(policy, inherited, 1, START), BTreeMap::new());
    let peers = Peers { servers, apis: vec![Endpoint::new("kea", "kea")], ..Peers::default() };
    let mut events = vec![Event::Peers(peers), Event::Siblings(siblings)];
    while let Some(event) = events.pop() {
        for action in engine.handle(event, START) {
            match action {
                Action::Work(job) => events.extend(job.run(&mut maps).map(Event::Done)),
                Action::Ask(question) => events.push(Event::Answer(match question.command {
                    Command::Status(asker) => Answer::Status(
                        asker,
                        Ok(PeerStatus { serves: true, ..PeerStatus::default() }),
                    ),
                    Command::Config => Answer::Config(Ok(config.to_string())),
                    Command::Page { after: None, .. } => Answer::Page(Ok(leases.into())),
                    Command::Page { .. } => Answer::Page(Ok(Vec::new())),
                    Command::Counters { .. } => {
                        Answer::Counters(question.peer, Ok(Counters::default()))
                    }
                })),
                _ => {}
            }
        }
    }
    engine
}
