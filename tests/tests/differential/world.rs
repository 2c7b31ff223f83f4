//! A generated config, and the clients that have leases under it.

use std::net::Ipv4Addr;

use dhcp_lab::Version;
use serde_json::{Value, json};

use crate::{
    classes::{self, spelling},
    dice::Dice,
    options::{self, hex_spellings},
    requests::{self, Holder, Tenant},
};

/// The last bytes of leased addresses: three in each pool, and one outside all.
const LEASED: [u8; 10] = [16, 20, 31, 40, 50, 59, 70, 85, 99, 110];

pub struct World {
    /// The inside of `Dhcp4`.
    pub config: Value,
    pub tenants: Vec<Tenant>,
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
        let (client_classes, class_names) = classes::generate(dice, version);
        let mut unused_ids: Vec<_> = (1..=40).collect();
        dice.shuffle(&mut unused_ids);
        let (tenants, global_reservations) = Default::default();
        let mut builder =
            Builder { dice, version, class_names, unused_ids, tenants, global_reservations };

        let mut config = builder.inheritable(30);
        add_lifetime(dice, &mut config);
        config["option-def"] = options::definitions();
        config["echo-client-id"] = dice.chance(80).into();
        if client_classes != json!([]) {
            config["client-classes"] = client_classes;
        }
        builder.add_links(&mut config);
        if dice.chance(25) {
            let scope =
                dice.one_of(["", "/subnet4/0", "/client-classes/0", "/subnet4/0/reservations/0"]);
            if let Some(scope) = config.pointer_mut(scope) {
                scope["option-data"] = options::vendors(dice).into();
            }
        }
        config["reservations"] = builder.global_reservations.into();
        if dice.chance(10) {
            config["host-reservation-identifiers"] = json!(["client-id", "duid"]);
        }
        // Kea 2.2 crashes on this, in a shared network whose subnets differ in `reservations-global`.
        if dice.chance(8) && version != Version::V2_2 {
            config["early-global-reservations-lookup"] = true.into();
        }
        if dice.chance(8) {
            let mut rule =
                json!({"code": 67, "supersede": "ifelse(option[77].exists, 'hooked', '')"});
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
        for link in 1..=dice.roll(3..=6) as u8 {
            let mut relays = vec![Ipv4Addr::new(10, link, 0, 126)];
            if dice.chance(60) {
                alone.push(self.subnet(link, 0, &relays, true));
                continue;
            }
            let mut network = self.selectable(&mut relays);
            network["name"] = format!("network{link}").into();
            network["subnet4"] =
                (0..dice.roll(1..=3) as u8).map(|n| self.subnet(link, n, &relays, false)).collect();
            networks.push(network);
        }
        if dice.chance(8) {
            let option = json!({"name": "routers", "data": "10.1.255.254"});
            alone.push(json!({"id": self.unused_ids.pop(), "subnet": "10.1.0.0/16", "option-data": [option]}));
        }
        config["subnet4"] = alone.into();
        config["shared-networks"] = networks.into();
    }

    /// The settings of every scope from the globals to a subnet. Each is set `often`, in percent.
    fn inheritable(&self, often: u32) -> Value {
        let dice = self.dice;
        let mut scope = json!({"option-data": options::scope(dice, self.version, 6)});
        add_boot_fields(dice, &mut scope);
        if dice.chance(often) {
            add_lifetime(dice, &mut scope);
        }
        let settings = [
            ("renew-timer", often, json!(dice.one_of([0, 300, 700]))),
            ("rebind-timer", often, json!(dice.one_of([800, 1500, 5000]))),
            ("calculate-tee-times", often, json!(dice.chance(80))),
            ("t1-percent", often, json!(dice.one_of([0.25, 0.333, 0.45]))),
            ("t2-percent", often, json!(dice.one_of([0.7, 0.875, 0.9995]))),
            ("match-client-id", often / 2, json!(dice.chance(30))),
            ("reservations-global", often, json!(dice.chance(80))),
            ("reservations-in-subnet", often / 3, json!(dice.chance(30))),
            ("reservations-out-of-pool", often / 3, json!(dice.chance(70))),
            ("ddns-qualifying-suffix", often / 3, json!(dice.one_of(["example.org", "Lab.", ""]))),
            ("hostname-char-set", often / 6, json!("[^a-z]")),
            (
                "ddns-replace-client-name",
                often / 6,
                json!(dice.one_of(["always", "when-not-present", "when-present"])),
            ),
        ];
        for (name, _, value) in settings.into_iter().filter(|setting| dice.chance(setting.1)) {
            scope[name] = value;
        }
        scope
    }

    /// A shared network or a subnet. Its `relay` list is added to `relays`.
    fn selectable(&self, relays: &mut Vec<Ipv4Addr>) -> Value {
        let mut scope = self.inheritable(12);
        self.add_classes(&mut scope, 12);
        if self.dice.chance(30) {
            // Few addresses, so that links compete for them, and one inside another link's prefix.
            let relay = match self.dice.roll(0..=8) as u8 {
                0 => Ipv4Addr::new(10, 2, 0, 126),
                n => Ipv4Addr::new(172, 16, 0, n),
            };
            scope["relay"] = json!({"ip-addresses": [relay]});
            relays.push(relay);
        }
        scope
    }

    fn add_classes(&self, scope: &mut Value, often: u32) {
        let (dice, name) = (self.dice, || self.dice.pick(&self.class_names));
        match self.version {
            _ if !dice.chance(often) => {}
            Version::V3_0 => scope["client-classes"] = json!(dice.several(1..=2, name)),
            _ => scope["client-class"] = json!(name()),
        }
        if dice.chance(often * 2) {
            let key =
                spelling(self.version, "require-client-classes", "evaluate-additional-classes");
            scope[key] = json!(dice.several(1..=3, name));
        }
    }

    fn subnet(&mut self, link: u8, number: u8, relays: &[Ipv4Addr], is_alone: bool) -> Value {
        let (dice, id) = (self.dice, self.unused_ids.pop().unwrap());
        let address = |last: u8| Ipv4Addr::new(10, link, number * 4, last);
        let mut relays = [relays, &[address(126)]].concat();
        let mut subnet = self.selectable(&mut relays);
        subnet["id"] = id.into();
        if is_alone && dice.chance(20) {
            subnet["interface"] = "lo".into();
        }
        subnet["subnet"] = format!("{}/{}", address(0), dice.roll(22..=25)).into();
        let pools = [
            format!("{}/28", address(16)),
            format!("{} - {}", address(40), address(59)),
            format!("{}-{}", address(70), address(99)),
        ];
        subnet["pools"] = pools.map(|range| self.pool(range)).into();

        let (first, reserving) = (self.tenants.len(), dice.one_of([0, 15, 40, 80]));
        let mut reservations = Vec::new();
        for last in LEASED {
            let client = requests::client(dice, self.tenants.len() as u32, *dice.pick(&relays));
            let mut tenant = Tenant::new(address(last), id, client);
            if self.tenants.is_empty() || dice.chance(92) {
                if dice.chance(reserving) {
                    let reservation = self.reservation(&tenant, address(last + 1));
                    if dice.chance(25) { &mut self.global_reservations } else { &mut reservations }
                        .push(reservation);
                    tenant.holder = dice.one_of(Holder::OF_RESERVED);
                }
            } else {
                // A second lease of one machine: another client on it, or the same in another subnet.
                let twin = self.tenants.len().saturating_sub(dice.roll(1..=10) as usize);
                tenant.become_twin_of(&self.tenants[twin], twin < first && dice.chance(50));
            }
            self.tenants.push(tenant);
        }
        subnet["reservations"] = reservations.into();
        subnet
    }

    fn pool(&self, range: String) -> Value {
        let mut pool = json!({"pool": range});
        if self.dice.chance(25) {
            pool["option-data"] = options::scope(self.dice, self.version, 3);
        }
        self.add_classes(&mut pool, 10);
        pool
    }

    fn reservation(&self, tenant: &Tenant, other_address: Ipv4Addr) -> Value {
        let (dice, mac) = (self.dice, tenant.client.mac.0);
        let hex = |bytes: &[u8]| hex_spellings(bytes)[3].clone();
        let mut reservation = match (dice.roll(1..=60), tenant.id()) {
            (1 | 19, _) => json!({"circuit-id": format!("'port{}'", mac[5])}),
            (20, _) => json!({"flex-id": hex(&mac)}),
            (2..=4, _) => json!({"hw-address": hex(&[2, 9, 9, 9, mac[4], mac[5]])}),
            (5..=8, _) => json!({"client-id": hex(&[&[1], &mac[..]].concat())}),
            (9..=18, Some([255, _, _, _, _, duid @ ..])) => json!({"duid": hex(duid)}),
            (9..=18, Some(id)) => json!({"client-id": hex(id)}),
            _ => json!({"hw-address": hex(&mac)}),
        };
        match dice.roll(1..=10) {
            1 => reservation["ip-address"] = json!(other_address),
            2 if self.version != Version::V2_2 => {}
            2 | 3 => reservation["hostname"] = "reserved".into(),
            _ => reservation["ip-address"] = json!(tenant.address),
        }
        if dice.chance(30) {
            let names =
                ["node1", "Node2.Example.org", "node3.example.org", "node4.", "my_node", "x.Lab"];
            reservation["hostname"] = dice.one_of(names).into();
        }
        if dice.chance(25) {
            reservation["option-data"] = options::scope(dice, self.version, 3);
        }
        if dice.chance(25) {
            let mut classes = dice.several(1..=3, || dice.pick(&self.class_names));
            classes.retain(|class| class.starts_with("class") || dice.chance(10));
            reservation["client-classes"] = json!(classes);
        }
        if dice.chance(40) {
            add_boot_fields(dice, &mut reservation);
        }
        reservation
    }
}

pub fn add_boot_fields(dice: &Dice, scope: &mut Value) {
    let fields = [
        ("next-server", options::address(dice), "0.0.0.0"),
        ("server-hostname", format!("boot{}", dice.byte()), ""),
        ("boot-file-name", format!("{}.efi", "f".repeat(dice.one_of([1, 9, 123]))), ""),
    ];
    for (name, value, unset) in fields.into_iter().filter(|_| dice.chance(30)) {
        scope[name] = if dice.chance(15) { unset.into() } else { value.into() };
    }
}

/// Any bound suits any lifetime, as each is inherited on its own.
pub fn add_lifetime(dice: &Dice, scope: &mut Value) {
    scope["valid-lifetime"] = dice.one_of([900, 1200, 3601, 7200]).into();
    if dice.chance(50) {
        scope["min-valid-lifetime"] = dice.one_of([300, 600]).into();
    }
    if dice.chance(50) {
        scope["max-valid-lifetime"] = dice.one_of([7200, 86400]).into();
    }
}
