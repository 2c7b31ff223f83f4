//! What a node would do for a Kea config, and what to change so that it does more.
//!
//! ```text
//! KeaFile ── running ──▶ as `config-get` shows it ── compiled ──▶ Site ── forecast
//!    ▲                                                             │
//!    └──────────────────────────── changes ◀───────────────────────┘
//! ```

mod access;
mod changes;
mod clients;
mod command;
mod compiled;
mod dhcp4;
mod dhcp6;
mod forecast;
mod hidden_data;
mod lifetimes;
mod notes;
mod running;
mod scopes;

use anyhow::Result;
use dhcp_config::unknown::Service;
use dhcp_engine::Policy;
use serde::Serialize;

pub use changes::{Action, Change, Edit};
pub use command::Given;
pub use forecast::{Forecast, Outcome, SubnetForecast, Verdict};

use crate::kea_file::KeaFile;
use compiled::{Advised, Compiled};

#[derive(Debug, Serialize)]
pub struct Advice {
    pub source: String,
    /// 4 or 6, for DHCPv4 or DHCPv6.
    pub family: u8,
    /// For the config as it is.
    pub now: Forecast,
    pub changes: Vec<Change>,
    /// For the config with all the changes, if there are any.
    pub changed: Option<Forecast>,
    pub notes: Vec<String>,
    /// The words of the command to start with. Those in capitals are for the operator to fill in.
    pub run: Vec<String>,
}

impl Advice {
    pub fn new(file: &KeaFile, policy: &Policy, given: &Given<'_>) -> Result<Self> {
        match file.service {
            Service::Dhcp4 => Self::of::<dhcp_config::site::Site>(file, policy, given),
            Service::Dhcp6 => Self::of::<dhcp_config::v6::Site>(file, policy, given),
        }
    }

    fn of<S: Advised>(file: &KeaFile, policy: &Policy, given: &Given<'_>) -> Result<Self> {
        let mut config = file.settings.clone();
        if file.is_running_config {
            lifetimes::forget_inherited(&mut config);
        }
        let mut compiled = Compiled::<S>::new(&config, file)?;
        let now = S::forecast(&compiled, policy)?;

        // A subnet that the first change makes hit may need the second.
        let mut changes = access::changes(&config, file.service);
        changes.iter().for_each(|change| change.apply(&mut config));
        let own = S::changes(&config, file, given);
        if !own.is_empty() {
            own.iter().for_each(|change| change.apply(&mut config));
            compiled = Compiled::new(&config, file)?;
            changes.extend(own);
        }
        if let Some(change) = lifetimes::change(&config, &compiled, policy, file) {
            change.apply(&mut config);
            changes.push(change);
        }

        let mut changed = None;
        if !changes.is_empty() {
            drop(compiled);
            compiled = Compiled::new(&config, file)?;
            changed = Some(S::forecast(&compiled, policy)?);
            changes::locate(&mut changes, file);
        }
        Ok(Self {
            source: file.name.clone(),
            family: file.service.digit(),
            notes: notes::of(file, &compiled, given),
            run: command::words(&compiled, policy, given),
            now,
            changes,
            changed,
        })
    }
}
