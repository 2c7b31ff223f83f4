//! The advice for kea-dhcp6.

mod changes;
pub(super) mod clients;

use anyhow::Result;
use dhcp_config::unknown::series;
use dhcp_config::v6::model::{Dhcp6, Pool, Scope};
use dhcp_config::v6::{Site, compile_model};
use dhcp_ebpf::maps::Lifetime;
use dhcp_engine::Policy;
use ipnet::Ipv6Net;
use serde::Deserialize;
use serde_json::Value;

use super::compiled::{Advised, Compiled};
use super::scopes::{Kind, text};
use super::{Change, Forecast, Given, access, forecast};
use crate::kea_file::KeaFile;

/// What a file is taken to be for.
const ASSUMED_SERIES: (u32, u32) = (2, 6);

impl Advised for Site {
    type Model = Dhcp6;
    type Scope = Scope;

    fn check(kind: Kind, settings: &Value) -> Result<(), (&'static str, String)> {
        let prefix = text(&settings["subnet"]);
        let pool = |key| match Pool::deserialize(settings).map(|pool| pool.range()) {
            Ok(Err(error)) => Err((key, error.to_string())),
            _ => Ok(()),
        };
        match kind {
            Kind::Subnet if prefix.trim().parse::<Ipv6Net>().is_err() => {
                Err(("subnet", format!("{prefix:?} is not a prefix such as 2001:db8:1::/64")))
            }
            Kind::Pool => pool("pool"),
            Kind::PrefixPool => pool("prefix"),
            _ => Ok(()),
        }
    }

    fn compile(model: Dhcp6, file: &KeaFile) -> Result<Self> {
        let series = file.version.as_deref().map_or(Some(ASSUMED_SERIES), series);
        compile_model(&Dhcp6 { series, ..model })
    }

    fn lifetime(&self, subnet: u32) -> Option<Lifetime> {
        Some(self.tables.subnets.get(&subnet).filter(|it| it.forwarded == 0)?.times.valid)
    }

    /// The size of an IPv6 pool says nothing of how many clients there are.
    fn pool_size(&self) -> u64 {
        0
    }

    fn obstacle(config: &Value) -> Option<&'static str> {
        let deaf = "Kea listens on no unicast address, so a node cannot forward to it";
        access::obstacle(config).or((!changes::has_unicast_socket(config)).then_some(deaf))
    }

    fn changes(config: &Value, file: &KeaFile, given: &Given<'_>) -> Vec<Change> {
        let all = [
            changes::unicast_socket(config, given),
            changes::server_unicast(config),
            changes::lease_cache(config, file),
        ];
        all.into_iter().flatten().collect()
    }

    fn forecast(compiled: &Compiled<Self>, policy: &Policy) -> Result<Forecast> {
        forecast::dhcp6::of(compiled, policy)
    }

    fn notes(&self) -> Vec<String> {
        let names =
            "Clients that send their name (option 39), as Windows does, hit only when witnessed.";
        let exceptions = self.exceptions.iter().take(10).map(|it| format!("{it}."));
        exceptions.chain((!self.subnets.is_empty()).then(|| names.into())).collect()
    }
}
