//! Asks for a config without an engine, as `advise` does.

use std::time::Duration;

use anyhow::Result;
use dhcp_config::running::with_version;
use dhcp_config::unknown::Service;
use dhcp_engine::kea::{Endpoint, Failure};
use serde_json::json;

use super::Api;
use super::commands::Envelope;

impl Api {
    /// The `arguments` of the answer to `config-get`, with the version if Kea tells it.
    pub async fn running_config(
        &self,
        peer: &Endpoint,
        service: Service,
        patience: Duration,
    ) -> Result<String, Failure> {
        let named =
            |command| json!({"command": command, "service": [format!("dhcp{}", service.digit())]});
        let ask = async {
            let told = self.call(peer, &named("version-get")).await.ok();
            let told = told.and_then(|it| Some(Envelope::open(&it.body).ok()?.text));
            let version = String::from_iter(told.unwrap_or_default().chars().take(60));
            let response = self.call(peer, &named("config-get")).await?;
            anyhow::Ok(with_version(Envelope::open(&response.body)?.arguments()?, &version))
        };
        let answer =
            tokio::time::timeout(patience, ask).await.map_err(|_| Failure::Silence(patience))?;
        answer.map_err(|error| Failure::Error(format!("{error:#}")))
    }
}
