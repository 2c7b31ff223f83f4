//! A generated config, and the clients that have leases under it.

use std::net::Ipv6Addr;

use dhcp_lab::Version;
use serde_json::{Value, json};

use super::options::{self, add_lifetime};
use super::requests::{Held, Tenant};
use crate::dice::Dice;

pub struct World {
    /// The inside of `Dhcp6`.
    pub config: Value,
    pub tenants: Vec<Tenant>,
}

/// The link addresses and interface ids that may lead to a subnet.
#[derive(Clone, Default)]
pub struct Ways {
    pub links: Vec<Ipv6Addr>,
    pub interface_id: Option<String>,
}

struct Builder<'a> {
    dice: &'a Dice,
    version: Version,
    class_names: Vec<String>,
    unused_ids: Vec<u32>,
    tenants: Vec<Tenant>,
    global_reservations: Vec<Value>,
}

impl World {
    pub fn generate(dice: &Dice, version: Version) -> Self {
        let (classes, class_names) = options::classes(dice, version);
        let mut unused_ids: Vec<_> = (1..=40).collect();
        dice.shuffle(&mut unused_ids);
        let (tenants, global_reservations) = Default::default();
        let mut builder =
            Builder { dice, version, class_names, unused_ids, tenants, global_reservations };

        let mut config = builder.inheritable(60);
        config["option-def"] = options::definitions();
        config["client-classes"] = classes.into();
        builder.add_links(&mut config);
        config["reservations"] = builder.global_reservations.into();
        // Kea 2.2 crashes on this, as for DHCPv4.
        if dice.chance(8) && version != Version::V2_2 {
            config["early-global-reservations-lookup"] = true.into();
        }
        if dice.chance(20) {
            config["dhcp-ddns"] = json!({"enable-updates": true});
        }
        if dice.chance(8) {
            let mut rule =
                json!({"code": 59, "supersede": "ifelse(option[15].exists, 'hooked', '')"});
            if dice.chance(50) {
                rule["client-class"] = json!(dice.pick(&builder.class_names));
            }
            config["hooks-libraries"] = json!([{"library": version.hook("flex_option"), "parameters": {"options": [rule]}}]);
        }
        Self { config, tenants: builder.tenants }
    }
}

impl Builder<'_> {
    fn add_links(&mut self, config: &mut Value) {
        let dice = self.dice;
        let (mut alone, mut networks) = (Vec::new(), Vec::new());
        for link in 1..=dice.roll(3..=6) as u16 {
            let (mut ways, commits) = (Ways::default(), dice.chance(25));
            if dice.chance(60) {
                alone.push(self.subnet([link, 0], ways, commits, true));
                continue;
            }
            let mut network = self.selectable(&mut ways, true);
            network["name"] = format!("network{link}").into();
            network["rapid-commit"] = commits.into();
            let count = dice.roll(1..=3) as u16;
            ways.links.extend((0..count).map(|n| address([link, n], 1)));
            let subnets = (0..count).map(|n| self.subnet([link, n], ways.clone(), commits, false));
            network["subnet6"] = subnets.collect();
            networks.push(network);
        }
        if dice.chance(8) {
            alone.push(json!({"id": self.unused_ids.pop(), "subnet": "2001:db8:1::/48"}));
        }
        config["subnet6"] = alone.into();
        if !networks.is_empty() {
            config["shared-networks"] = networks.into();
        }
    }

    /// What every level above a pool can have, each with so many `percent`.
    fn inheritable(&self, percent: u32) -> Value {
        let (dice, mut scope) = (self.dice, json!({}));
        for kind in ["valid", "preferred"].into_iter().filter(|_| dice.chance(percent)) {
            add_lifetime(dice, &mut scope, kind);
        }
        let settings = [
            ("option-data", 100, options::generate(dice, self.version)),
            ("renew-timer", 40, dice.one_of([0, 200, 900, 1500]).into()),
            ("rebind-timer", 40, dice.one_of([1500, 2000, 3000, 5000]).into()),
            ("calculate-tee-times", 30, dice.chance(60).into()),
            ("t1-percent", 30, dice.one_of([0.25, 0.333, 0.45]).into()),
            ("t2-percent", 30, dice.one_of([0.6, 0.75, 0.875]).into()),
            ("reservations-global", 40, dice.chance(70).into()),
            ("reservations-in-subnet", 20, dice.chance(50).into()),
            (
                "ddns-replace-client-name",
                20,
                dice.one_of(["always", "when-present", "when-not-present"]).into(),
            ),
        ];
        for (name, share, value) in settings {
            if dice.chance(percent * share / 100) {
                scope[name] = value;
            }
        }
        scope
    }

    /// The settings of a subnet or a shared network.
    fn selectable(&self, ways: &mut Ways, may_have_id: bool) -> Value {
        let dice = self.dice;
        let mut scope = self.inheritable(40);
        if dice.chance(25) {
            // Few, so that some are shared. One is inside a subnet.
            let relay = address([dice.one_of([1, 0xf0, 0xf1, 0xf2, 0xf3, 0xf4]), 0], 1);
            scope["relay"] = json!({"ip-addresses": [relay]});
            ways.links.push(relay);
        }
        if may_have_id && dice.chance(20) {
            ways.interface_id = Some(format!("vlan{}", dice.roll(1..=6)));
            scope["interface-id"] = json!(ways.interface_id);
        }
        self.add_classes(&mut scope, 10);
        scope
    }

    fn add_classes(&self, scope: &mut Value, percent: u32) {
        let (dice, is_new) = (self.dice, self.version == Version::V3_0);
        let name = || dice.pick(&self.class_names);
        if dice.chance(percent) {
            match is_new {
                true => scope["client-classes"] = json!(dice.several(1..=2, name)),
                false => scope["client-class"] = json!(name()),
            }
        }
        if dice.chance(10) {
            let key = if is_new { "evaluate-additional-classes" } else { "require-client-classes" };
            scope[key] = json!([name()]);
        }
    }

    fn pool(&self, mut pool: Value) -> Value {
        if self.dice.chance(25) {
            pool["option-data"] = options::generate(self.dice, self.version);
        }
        self.add_classes(&mut pool, 15);
        pool
    }

    fn subnet(&mut self, place: [u16; 2], mut ways: Ways, commits: bool, is_alone: bool) -> Value {
        let (dice, id) = (self.dice, self.unused_ids.pop().unwrap());
        let mut subnet = self.selectable(&mut ways, is_alone);
        ways.links.push(address(place, 1));
        subnet["id"] = id.into();
        subnet["subnet"] =
            format!("{}/{}", address(place, 0), dice.one_of([64, 64, 80, 112])).into();
        subnet["rapid-commit"] = commits.into();
        let range = format!("{} - {}", address(place, 0x100), address(place, 0x1fe));
        let pools = [range, format!("{}/120", address(place, 0x200))];
        subnet["pools"] = pools.map(|pool| self.pool(json!({"pool": pool}))).into();
        let delegating = [(1, 56), (2, 60)].map(|(pool, len)| {
            let first = prefix(place, pool, 0);
            let mut pool = json!({"prefix": first, "prefix-len": 48, "delegated-len": len});
            if dice.chance(15) {
                (pool["excluded-prefix"], pool["excluded-prefix-len"]) = (json!(first), json!(64));
            }
            self.pool(pool)
        });
        subnet["pd-pools"] = delegating.into();

        let first = self.tenants.len();
        for n in 0..8 {
            let mut tenant = Tenant::new(dice, self.tenants.len() as u16, ways.clone());
            // The third pool does not exist.
            let pool = || if dice.chance(4) { 3 } else { dice.roll(1..=2) as u16 };
            let kinds: &[bool] = dice.one_of([
                &[false][..],
                &[false],
                &[true],
                &[false, true],
                &[false, true],
                &[false, false],
            ]);
            for (&is_prefix, k) in kinds.iter().zip(0..) {
                let (pool, nth) = (pool(), n * 2 + k);
                tenant.held.push(Held {
                    subnet: id,
                    iaid: dice.one_of([1, 1, 0, u32::MAX])
                        ^ if dice.chance(70) { k.into() } else { 0 },
                    address: if is_prefix {
                        prefix(place, pool, nth)
                    } else {
                        address(place, pool << 8 | nth)
                    },
                    prefix_len: is_prefix
                        .then(|| if pool == 2 || dice.chance(3) { 60 } else { 56 }),
                });
            }
            self.tenants.push(tenant);
        }
        if !is_alone && place[1] > 0 && dice.chance(50) {
            // A client with leases in two subnets of one link.
            let moved = self.tenants[first + 7].held.split_off(1);
            self.tenants[first - 1].held.extend(moved);
        }
        if dice.chance(40) {
            subnet["reservations"] =
                (first..first + 2).map(|at| self.reservation(at, place)).collect();
        }
        if dice.chance(20) {
            self.global_reservations.push(self.reservation(first + dice.one_of([0, 4]), place));
        }
        subnet
    }

    /// For its own lease, for its neighbour's, for a free address, or for none.
    fn reservation(&self, tenant: usize, place: [u16; 2]) -> Value {
        let (dice, own) = (self.dice, &self.tenants[tenant]);
        let mut entry = match dice.chance(50) {
            true => json!({"duid": hex::encode(&own.duid)}),
            false => json!({"hw-address": own.mac_text()}),
        };
        match dice.one_of([Some(0), Some(2), None]).map(|next| &self.tenants[tenant + next].held[0])
        {
            Some(Held { address, prefix_len: Some(len), .. }) => {
                entry["prefixes"] = json!([format!("{address}/{len}")]);
            }
            Some(Held { address, .. }) => entry["ip-addresses"] = json!([address]),
            None if dice.chance(50) => {
                entry["ip-addresses"] = json!([address(place, 0x900 + tenant as u16)])
            }
            None => entry["hostname"] = "reserved".into(),
        }
        if dice.chance(25) {
            entry["option-data"] = options::generate(dice, self.version);
        }
        if dice.chance(20) {
            entry["client-classes"] = json!([dice.pick(&self.class_names)]);
        }
        entry
    }
}

pub fn address([link, subnet]: [u16; 2], host: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, link, subnet, 0, 0, 0, host)
}

fn prefix([link, subnet]: [u16; 2], pool: u16, nth: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x3fff, link << 4 | subnet, pool, nth << 8, 0, 0, 0, 0)
}
