//! The commands that the daemon sends.

use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use dhcp_config::running::with_version;
use dhcp_engine::kea::{
    Answer, Command, Counters, Endpoint, Failure, KeaClock, PeerStatus, Question,
};
use dhcp_engine::leases::{Ia, KeaLease};
use dhcp_engine::{Family, Instant, Seconds};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::transport::{Api, Response};

const NOT_KEAS: &str = "the answer is not Kea's";
const SUCCESS: i64 = 0;
const UNSUPPORTED: i64 = 2;
const EMPTY: i64 = 3;

#[derive(Deserialize)]
struct Envelope<'a> {
    result: i64,
    #[serde(default)]
    text: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Page {
    leases: Vec<StoredLease>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StoredLease {
    ip_address: IpAddr,
    subnet_id: u32,
    #[serde(default)]
    hw_address: String,
    #[serde(default, alias = "duid")]
    client_id: String,
    iaid: Option<u32>,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    prefix_len: u8,
    #[serde(default)]
    hostname: String,
    cltt: i64,
    valid_lft: u32,
    state: u32,
}

impl Api {
    pub async fn ask(&self, family: Family, question: &Question) -> Answer {
        let (request, timeout) = (request(family, question.command), question.timeout);
        let call = async {
            let version = match question.command {
                Command::Config => self.version(family, &question.peer).await.unwrap_or_default(),
                _ => String::new(),
            };
            (self.call(family, &question.peer, &request).await, version)
        };
        let Ok((response, version)) = tokio::time::timeout(timeout, call).await else {
            return question.failed(Failure::Silence(timeout));
        };
        let asked = question.clone();
        let read = move || read(asked, &response?, &version);
        let answer = match question.command {
            // It may be so long that the HTTP listener would have to wait.
            Command::Config => {
                tokio::task::spawn_blocking(read).await.unwrap_or_else(|panic| Err(panic.into()))
            }
            _ => read(),
        };
        answer.unwrap_or_else(|error| question.failed(Failure::Error(format!("{error:#}"))))
    }

    /// A proxy may refuse this command and allow the others. The config is then judged by itself.
    async fn version(&self, family: Family, peer: &Endpoint) -> Option<String> {
        let response = self.call(family, peer, &named(family, "version-get")).await.ok()?;
        let Envelope { result, text, .. } = Envelope::open(&response.body).ok()?;
        (result == SUCCESS).then(|| text.chars().take(60).collect())
    }
}

fn named(family: Family, command: &str) -> Value {
    json!({ "command": command, "service": [family.pick("dhcp4", "dhcp6")] })
}

fn request(family: Family, command: Command) -> Value {
    match command {
        Command::Status(_) => named(family, "status-get"),
        Command::Config => named(family, "config-get"),
        Command::Counters { only_acks: false } => named(family, "statistic-get-all"),
        Command::Counters { only_acks: true } => {
            let mut request = named(family, "statistic-get");
            request["arguments"] =
                json!({ "name": family.pick("pkt4-ack-sent", "pkt6-reply-sent") });
            request
        }
        Command::Page { after, limit } => {
            let from = after.map_or("start".into(), |after| after.to_string());
            let mut request = named(family, family.page_command());
            request["arguments"] = json!({ "from": from, "limit": limit });
            request
        }
    }
}

/// `version` goes with a config.
fn read(question: Question, Response { body, date }: &Response, version: &str) -> Result<Answer> {
    let Question { peer, command, asked, .. } = question;
    let envelope = Envelope::open(body)?;
    Ok(match command {
        Command::Status(asker) => {
            let status = serde_json::from_str(envelope.arguments()?).context(NOT_KEAS)?;
            Answer::Status(asker, Ok(PeerStatus::read(&status)))
        }
        Command::Config => Answer::Config(Ok(with_version(envelope.arguments()?, version))),
        Command::Counters { .. } => {
            Answer::Counters(peer, Ok(Counters::read(envelope.arguments()?).context(NOT_KEAS)?))
        }
        Command::Page { after, .. } => {
            // Without a `Date`, as on a unix socket, Kea shares our clock.
            let clock = match *date {
                Some(date) => KeaClock::from_date(date, asked),
                None => KeaClock::new(SystemTime::now(), asked),
            };
            Answer::Page(Ok(page(&envelope, after, clock)?))
        }
    })
}

fn page(envelope: &Envelope<'_>, after: Option<IpAddr>, clock: KeaClock) -> Result<Vec<KeaLease>> {
    ensure!(
        envelope.result != UNSUPPORTED,
        "Kea does not know the command; load its lease_cmds hook"
    );
    if envelope.result == EMPTY {
        return Ok(Vec::new());
    }
    let Page { leases } = serde_json::from_str(envelope.arguments()?).context(NOT_KEAS)?;
    ensure!(
        leases.last().is_none_or(|last| Some(last.ip_address) > after),
        "the pages do not advance"
    );
    ensure!(
        leases.iter().all(|it| it.ip_address.is_ipv4())
            || leases.is_sorted_by_key(|it| it.ip_address),
        "the leases are not in the order of their addresses; with an SQL database that takes Kea 2.4 or later"
    );
    leases.into_iter().map(|lease| lease.on_our_clock(clock)).collect()
}

impl<'a> Envelope<'a> {
    fn open(body: &'a [u8]) -> Result<Self> {
        // Over HTTP the answer is a list, with one item for each service.
        let envelope = match body.trim_ascii_start().first() {
            Some(b'[') => serde_json::from_slice(body).map(|[only]: [Self; 1]| only),
            _ => serde_json::from_slice(body),
        };
        envelope.context(NOT_KEAS)
    }

    fn arguments(&self) -> Result<&str> {
        let text: String = self.text.chars().take(300).collect();
        ensure!(self.result == SUCCESS, "Kea says {text:?}");
        Ok(self.arguments.context("the answer has no arguments")?.get())
    }
}

impl StoredLease {
    fn on_our_clock(self, clock: KeaClock) -> Result<KeaLease> {
        let bytes = |text: &str| {
            hex::decode(text.replace(':', "")).with_context(|| format!("lease {}", self.ip_address))
        };
        // 1 is declined, and 4 registered by its client (RFC 9686). The others are free addresses.
        let (is_taken, lifetime) = (matches!(self.state, 0 | 1 | 4), Seconds(self.valid_lft));
        // Such a DHCPv6 lease has a DUID of zeros, or one that it cannot be renewed by.
        let is_nobodys = self.iaid.is_some() && matches!(self.state, 1 | 4);
        Ok(KeaLease {
            address: self.ip_address,
            subnet: self.subnet_id,
            mac: bytes(&self.hw_address)?.try_into().ok().filter(|_| !is_nobodys),
            client_id: if is_nobodys { Vec::new() } else { bytes(&self.client_id)? },
            ia: self.iaid.filter(|_| !is_nobodys).map(|id| Ia {
                id: id.to_be_bytes(),
                prefix_len: if self.kind == "IA_PD" { self.prefix_len } else { 0 },
            }),
            expires: if is_taken { clock.expiry(self.cltt, lifetime) } else { Instant::LONG_AGO },
            lifetime,
            // The kernel answers for no temporary address.
            assigned: self.state == 0 && self.kind != "IA_TA",
            host_name: self.hostname,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn expiry(cltt: i64, state: u32, kea_s: u64) -> u64 {
        let lease = json!({"ip-address": "10.0.0.1", "subnet-id": 1, "cltt": cltt, "valid-lft": 1200, "state": state});
        let lease: StoredLease = serde_json::from_value(lease).unwrap();
        let date = UNIX_EPOCH + Duration::from_secs(kea_s - 1);
        lease
            .on_our_clock(KeaClock::from_date(date, Instant::from_millis(5000)))
            .unwrap()
            .expires
            .as_millis()
    }

    #[test]
    fn time_left_is_counted_on_keas_clock_whatever_that_shows() {
        assert_eq!(expiry(1000, 0, 1200), 1_005_000);
        assert_eq!(expiry(9_000_001_000, 0, 9_000_001_200), 1_005_000);
    }

    #[test]
    fn a_lease_from_the_future_gets_no_more_than_its_lifetime() {
        assert_eq!(expiry(i64::MAX, 0, 1200), 1_205_000);
    }

    #[test]
    fn an_expired_or_released_lease_takes_no_address() {
        assert_eq!([expiry(0, 0, 1200), expiry(1000, 3, 1200)], [0, 0]);
    }
}
