//! The three commands that the daemon sends.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use super::transport::{Api, Endpoint, Response};
use super::{KeaClock, PeerStatus};
use dhcp_engine::leases::KeaLease;

/// A page of this size stalls a single-threaded Kea for about 17 ms. Ten times more starves DHCP.
const PAGE_SIZE: usize = 1000;

const SUCCESS: i64 = 0;
const UNSUPPORTED: i64 = 2;
const EMPTY: i64 = 3;

pub struct RunningConfig {
    /// The value of `Dhcp4`.
    pub dhcp4: dhcp_config::model::Dhcp4,
    /// Of all that can bear on an answer, so that it is the same for both peers.
    pub digest: u64,
}

#[derive(Deserialize)]
struct Page {
    leases: Vec<StoredLease>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StoredLease {
    ip_address: Ipv4Addr,
    subnet_id: u32,
    #[serde(default)]
    hw_address: String,
    #[serde(default)]
    client_id: String,
    #[serde(default)]
    hostname: String,
    cltt: i64,
    valid_lft: u32,
    state: u32,
}

impl Api {
    pub async fn status(&self, endpoint: &Endpoint, timeout: Duration) -> Result<PeerStatus> {
        let status = arguments(self.call(endpoint, "status-get", None, timeout).await?)?;
        Ok(PeerStatus::read(&status))
    }

    pub async fn config(&self, endpoint: &Endpoint) -> Result<RunningConfig> {
        let config: Box<RawValue> =
            arguments(self.call(endpoint, "config-get", None, Duration::from_secs(30)).await?)?;
        let config = dhcp_config::running::RunningConfig::new(config.get())?;
        Ok(RunningConfig { digest: config.digest()?, dhcp4: config.model()? })
    }

    /// The leases after `from`, and none at the end. `asked_ms` is the time of this call.
    pub async fn lease_page(
        &self,
        endpoint: &Endpoint,
        from: Option<Ipv4Addr>,
        asked_ms: u64,
    ) -> Result<Vec<KeaLease>> {
        let page = json!({ "from": from.map_or("start".into(), |from| from.to_string()), "limit": PAGE_SIZE });
        let response =
            self.call(endpoint, "lease4-get-page", Some(page), Duration::from_secs(10)).await?;
        ensure!(
            response.result != UNSUPPORTED,
            "Kea does not know the command; load its lease_cmds hook"
        );
        if response.result == EMPTY {
            return Ok(Vec::new());
        }
        let clock = KeaClock::new(response.date, asked_ms);
        let Page { leases } = arguments(response)?;
        ensure!(
            leases.last().is_none_or(|last| Some(last.ip_address) > from),
            "the pages do not advance"
        );
        leases.into_iter().map(|lease| lease.on_our_clock(clock)).collect()
    }
}

impl StoredLease {
    fn on_our_clock(self, clock: KeaClock) -> Result<KeaLease> {
        let bytes = |text: &str| {
            hex::decode(text.replace(':', "")).with_context(|| format!("lease {}", self.ip_address))
        };
        // 1 is declined: taken, but nobody's. The later states are free addresses.
        let is_taken = self.state <= 1;
        Ok(KeaLease {
            address: self.ip_address,
            subnet: self.subnet_id,
            mac: bytes(&self.hw_address)?.try_into().ok(),
            client_id: bytes(&self.client_id)?,
            expires_ms: if is_taken { clock.expiry_ms(self.cltt, self.valid_lft) } else { 0 },
            lifetime: self.valid_lft,
            assigned: self.state == 0,
            host_name: self.hostname,
        })
    }
}

fn arguments<T: DeserializeOwned>(response: Response) -> Result<T> {
    let text: String = response.text.chars().take(300).collect();
    ensure!(response.result == SUCCESS, "Kea says {text:?}");
    serde_json::from_str(response.arguments.context("the answer has no arguments")?.get())
        .context("the answer is not Kea's")
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    fn expiry(cltt: i64, state: u32, kea_s: u64) -> u64 {
        let lease = json!({"ip-address": "10.0.0.1", "subnet-id": 1, "cltt": cltt, "valid-lft": 1200, "state": state});
        let lease: StoredLease = serde_json::from_value(lease).unwrap();
        let date = UNIX_EPOCH + Duration::from_secs(kea_s - 1);
        lease.on_our_clock(KeaClock::new(Some(date), 5000)).unwrap().expires_ms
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
