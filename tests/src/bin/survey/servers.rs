//! The Kea, or the pair of them, that runs a surveyed config.

use std::{net::Ipv4Addr, time::Duration};

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::adapt::{Adapted, Pair, adapt, for_each_scope, has_hosts_database};

const HA_PORT: u16 = 8001;
/// Kea says nothing to a client that it does not serve. This counts from when it has the request.
const SILENCE: Duration = Duration::from_millis(1500);

pub struct Servers {
    pub keas: Vec<Kea>,
    pub adapted: Adapted,
    pub version: Version,
    _database: Option<Postgres>,
    pub lab: Lab,
}

impl Servers {
    /// Starts the newest Kea that accepts `config`, or returns a line with each one's complaint.
    pub fn start(config: &Value) -> Result<Self, String> {
        // The lab's database has only the schema of 2.2.
        if has_hosts_database(config)
            && let Ok(servers) = Self::start_version(config, Version::V2_2, true)
        {
            return Ok(servers);
        }
        let mut complaint = String::new();
        for version in Version::ALL.into_iter().rev() {
            match Self::start_version(config, version, false) {
                Ok(servers) => return Ok(servers),
                Err(why) => complaint += &format!("\n    {}: {why}", version.number()),
            }
        }
        Err(complaint)
    }

    fn start_version(config: &Value, version: Version, has_database: bool) -> Result<Self, String> {
        let lab = Lab::new();
        let database = has_database.then(|| Postgres::start(&lab));
        let adapted = adapt(config, version, database.as_ref().map(Postgres::for_kea));
        // An empty Kea that is given the config tells what is wrong with it.
        let start_empty = |_| {
            let kea = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) };
            let mut kea = kea.start(&lab, json!({}));
            for name in &adapted.interfaces {
                kea.host.ip(&format!("link add {name} up type bridge"));
            }
            if !adapted.interfaces.is_empty() {
                // Kea 3.0 checks a config against the interfaces that it knew before.
                kea.restart();
            }
            kea
        };
        let keas = (0..if adapted.pair.is_some() { 2 } else { 1 }).map(start_empty).collect();
        let servers = Self { keas, adapted, version, _database: database, lab };
        servers.configure(&servers.adapted.config)?;
        Ok(servers)
    }

    fn configure(&self, config: &Value) -> Result<(), String> {
        let Some(pair) = &self.adapted.pair else {
            return self.keas[0].reconfigure(config.clone());
        };
        let roles = ["primary", if pair.shares_load() { "secondary" } else { "standby" }];
        let peers = [0, 1].map(|n| {
            let url = format!("http://{}:{HA_PORT}/", self.keas[n].host.address);
            json!({"name": pair.names[n], "role": roles[n], "url": url})
        });
        for (kea, name) in self.keas.iter().zip(&pair.names) {
            let ha = json!({
                "this-server-name": name,
                "mode": pair.mode,
                "peers": peers,
                "heartbeat-delay": 1000,
                "multi-threading": {"enable-multi-threading": true, "http-dedicated-listener": true},
            });
            let hook = json!({"library": self.version.hook("ha"), "parameters": {"high-availability": [ha]}});
            let mut config = config.clone();
            config["hooks-libraries"].as_array_mut().unwrap().push(hook);
            config["multi-threading"] =
                json!({"enable-multi-threading": true, "thread-pool-size": 2});
            kea.reconfigure(config)?;
        }
        self.keas.iter().for_each(|kea| kea.wait_for_ha_state(&pair.mode));
        Ok(())
    }

    /// With the cache on, the time that Kea grants depends on the second in which it is asked.
    pub fn turn_off_lease_cache(&self) {
        let mut config = self.adapted.config.clone();
        for_each_scope(&mut config, &mut |scope| {
            scope.as_object_mut().unwrap().retain(|key, _| !key.starts_with("cache-"));
        });
        self.version.set_lease_cache(&mut config, false);
        self.configure(&config).unwrap();
    }

    pub fn shares_load(&self) -> bool {
        self.adapted.pair.as_ref().is_some_and(Pair::shares_load)
    }

    /// Lends `work` a Kea that answers every client.
    pub fn as_one<T>(&self, work: impl FnOnce(&Kea) -> T) -> T {
        let kea = &self.keas[0];
        let Some(pair) = self.adapted.pair.as_ref().filter(|pair| pair.shares_load()) else {
            return work(kea);
        };
        kea.command("ha-scopes", json!({"scopes": pair.names}));
        let result = work(kea);
        kea.command("ha-scopes", json!({"scopes": pair.names[..1]}));
        result
    }

    /// The address that Kea alone offers in answer to a DISCOVER.
    pub fn offer(&self, discover: &Request) -> Option<Ipv4Addr> {
        self.as_one(|kea| {
            let (discover, received) = (discover.anew(), kea.statistic("pkt4-received"));
            kea.tell(&discover);
            wait_until("Kea to get a DISCOVER", || kea.statistic("pkt4-received") > received);
            let is_offer = |it: &Frame| it.is(MessageType::Offer) && it.xid() == discover.xid;
            kea.endpoint().wire.find(SILENCE, is_offer).map(|offer| offer.yiaddr())
        })
    }
}
