//! Chooses a config's clients, and for each a relay through which Kea alone serves it.

use std::{collections::BTreeSet, net::Ipv4Addr};

use dhcp_lab::*;
use ipnet::Ipv4Net;
use serde_json::Value;

use crate::{
    adapt::list,
    clients::{Kind, Player},
    servers::Servers,
};

/// A client that none of so many subnets serves is left out.
const SUBNETS_TRIED: usize = 8;
/// Of the reservations that have the same settings, only the first is played.
const MAX_RESERVATIONS: usize = 6;

pub struct Subnet {
    pub id: u64,
    pub prefix: Ipv4Net,
    relay: Ipv4Addr,
    reservations: Vec<Value>,
}

/// A machine that boots from the network.
pub struct Machine {
    /// Its firmware, and then iPXE.
    pub stages: Vec<Player>,
    pub has_reserved_address: bool,
}

#[derive(Default)]
pub struct Cast {
    pub subnets: Vec<Subnet>,
    pub renewing: Vec<Player>,
    pub booting: Vec<Machine>,
}

impl Cast {
    pub fn choose(servers: &Servers) -> Self {
        // Kea's own spelling has every id, and one form for each value.
        let config = &servers.keas[0].command("config-get", Value::Null)["Dhcp4"];
        let (subnets, mut cast) = (subnets(config), Self::default());
        let anywhere = Vec::from_iter(&subnets);

        for (n, kind) in (1..).zip([Kind::Dhclient, Kind::Networkd, Kind::Windows]) {
            let player = Player::new(kind, Client::new(n).mac);
            cast.add_renewing(servers, player, &anywhere);
        }
        cast.add_booting(servers, stages(Client::new(4).mac), &anywhere, None);

        let local =
            subnets.iter().flat_map(|it| it.reservations.iter().map(move |r| (r, Some(it))));
        let global = list(&config["reservations"]).iter().map(|reservation| (reservation, None));
        let (mut shapes, mut macs) = (BTreeSet::new(), BTreeSet::new());
        for (n, (reservation, home)) in (5..).zip(local.chain(global)) {
            let (mac, id) = (bytes(&reservation["hw-address"]), bytes(&reservation["client-id"]));
            // Zeros are a placeholder, which no machine has.
            let mac = mac.and_then(|mac| mac.try_into().ok()).filter(|mac| *mac != [0; 6]).map(Mac);
            let os = match (mac, id) {
                (Some(mac), _) => Player::new(Kind::Dhclient, mac),
                (None, Some(id)) => {
                    let mut os = Player::new(Kind::Dhclient, Client::new(n).mac);
                    os.client = os.client.with(61, id);
                    os
                }
                (None, None) => continue,
            };
            if shapes.len() == MAX_RESERVATIONS
                || !macs.insert(os.client.mac.0)
                || !shapes.insert((home.is_some(), shape(reservation)))
            {
                continue;
            }
            let address = parsed::<Ipv4Addr>(&reservation["ip-address"]);
            let mut places = home.map_or(anywhere.clone(), |home| vec![home]);
            places.sort_by_key(|it| address.is_none_or(|address| !it.prefix.contains(&address)));
            cast.add_renewing(servers, os.reserved(), &places);
            if let Some(mac) = mac {
                cast.add_booting(servers, stages(mac).map(Player::reserved), &places, address);
            }
        }
        Self { subnets, ..cast }
    }

    fn add_renewing(&mut self, servers: &Servers, player: Player, places: &[&Subnet]) {
        let placed = place(servers, &[player], places);
        self.renewing.extend(placed.into_iter().flat_map(|(players, _)| players));
    }

    fn add_booting(
        &mut self,
        servers: &Servers,
        stages: [Player; 2],
        places: &[&Subnet],
        reserved: Option<Ipv4Addr>,
    ) {
        let placed = place(servers, &stages, places);
        self.booting.extend(placed.map(|(stages, offered)| Machine {
            stages,
            has_reserved_address: reserved == Some(offered),
        }));
    }
}

fn stages(mac: Mac) -> [Player; 2] {
    [Kind::Firmware, Kind::Ipxe].map(|kind| Player::new(kind, mac))
}

/// Puts `players` behind the first relay that gets all of them an offer. Also returns the last offer.
fn place(
    servers: &Servers,
    players: &[Player],
    places: &[&Subnet],
) -> Option<(Vec<Player>, Ipv4Addr)> {
    places.iter().take(SUBNETS_TRIED).find_map(|subnet| {
        let (mut players, mut offered) = (players.to_vec(), None);
        for player in &mut players {
            player.client.gateway = subnet.relay;
            offered = Some(servers.offer(&player.discover())?);
        }
        Some((players, offered?))
    })
}

/// Those with a pool come first.
fn subnets(config: &Value) -> Vec<Subnet> {
    let scopes = [config].into_iter().chain(list(&config["shared-networks"]));
    let mut all: Vec<_> = scopes
        .flat_map(|scope| list(&scope["subnet4"]).iter().map(move |it| (it, scope)))
        .collect();
    all.sort_by_key(|(subnet, _)| list(&subnet["pools"]).is_empty());
    let read = |(subnet, network): (&Value, &Value)| {
        let prefix: Ipv4Net = parsed(&subnet["subnet"])?;
        let relays =
            [subnet, network].into_iter().flat_map(|it| list(&it["relay"]["ip-addresses"]));
        let relay = relays.filter_map(parsed::<Ipv4Addr>).find(|relay| !relay.is_unspecified());
        Some(Subnet {
            id: subnet["id"].as_u64()?,
            prefix,
            relay: relay.or(prefix.hosts().next_back())?,
            reservations: list(&subnet["reservations"]).into(),
        })
    };
    all.into_iter().filter_map(read).collect()
}

/// The settings that a reservation has, and the codes of its options.
fn shape(reservation: &Value) -> Vec<String> {
    let is_unset = |value: &Value| {
        value == "" || value == "0.0.0.0" || value.as_array().is_some_and(Vec::is_empty)
    };
    let settings = reservation.as_object().into_iter().flatten();
    let settings = settings.filter(|(_, value)| !is_unset(value)).map(|(key, _)| key.clone());
    let options = list(&reservation["option-data"]).iter().map(|it| it["code"].to_string());
    settings.chain(options).collect()
}

fn bytes(identifier: &Value) -> Option<Vec<u8>> {
    hex::decode(identifier.as_str()?.replace(':', "")).ok()
}

fn parsed<T: std::str::FromStr>(text: &Value) -> Option<T> {
    text.as_str()?.parse().ok()
}
