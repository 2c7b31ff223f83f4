//! The names of the settings that Kea 2.2 to 3.2 can have, level by level.
//!
//! A name belongs here once it is settled that the compiler reads it, or that it changes no answer.

use std::collections::HashMap;
use std::sync::LazyLock;

/// The newest series of Kea that the lists below cover.
pub const NEWEST_KEA: (u32, u32) = (3, 2);

/// Named as in Kea's config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    #[default]
    Dhcp4,
    Dhcp6,
}

impl Service {
    /// As in the names of Kea's programs and commands.
    pub fn digit(self) -> u8 {
        if self == Self::Dhcp4 { 4 } else { 6 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Global,
    Compatibility,
    Network,
    Subnet,
    Relay,
    Pool,
    Class,
    Reservation,
    Option,
    Definition,
}

const ANYWHERE: &str = "comment metadata user-context";
const BOOT: &str = "boot-file-name next-server server-hostname";
const LIFETIMES: &str = "max-valid-lifetime min-valid-lifetime offer-lifetime valid-lifetime";
const GUARDS: &str =
    "client-class client-classes evaluate-additional-classes require-client-classes";
const HOST_NAMES: &str = "ddns-conflict-resolution-mode ddns-generated-prefix
    ddns-override-client-update ddns-override-no-update ddns-qualifying-suffix
    ddns-replace-client-name ddns-send-updates ddns-ttl ddns-ttl-max ddns-ttl-min ddns-ttl-percent
    ddns-update-on-renew ddns-use-conflict-resolution hostname-char-replacement hostname-char-set";
const INHERITED: &str = "adaptive-lease-time-threshold allocator authoritative cache-max-age
    cache-threshold calculate-tee-times match-client-id rebind-timer renew-timer reservation-mode
    reservations-global reservations-in-subnet reservations-out-of-pool store-extended-info
    t1-percent t2-percent";
const SERVER: &str = "config-control control-socket control-sockets decline-probation-period
    dhcp-ddns dhcp-queue-control dhcp4o6-port early-global-reservations-lookup echo-client-id
    expired-leases-processing hooks-libraries host-reservation-identifiers hosts-database
    hosts-databases interfaces-config ip-reservations-unique lease-database loggers multi-threading
    parked-packet-limit reservations-lookup-first sanity-checks server-tag stash-agent-options
    statistic-default-sample-age statistic-default-sample-count";
const SUBNET: &str = "4o6-interface 4o6-interface-id 4o6-subnet id interface subnet";
const COMPATIBILITY: &str = "exclude-first-last-24 ignore-dhcp-server-identifier
    ignore-rai-link-selection lenient-option-parsing";
const CLASS: &str = "name only-if-required only-in-additional-list template-test test";
const RESERVATION: &str =
    "circuit-id client-classes client-id duid flex-id hostname hw-address ip-address";
const OPTION: &str = "always-send client-classes code csv-format data name never-send space";
const DEFINITION: &str = "array code encapsulate name record-types space type";

/// The settings whose values are not looked into.
const PLAIN: [(Level, &[&str]); 10] = [
    (Level::Global, &[SERVER, INHERITED, LIFETIMES, BOOT, HOST_NAMES]),
    (Level::Compatibility, &[COMPATIBILITY]),
    (Level::Network, &["interface name", INHERITED, LIFETIMES, BOOT, HOST_NAMES, GUARDS]),
    (Level::Subnet, &[SUBNET, INHERITED, LIFETIMES, BOOT, HOST_NAMES, GUARDS]),
    (Level::Relay, &["ip-address ip-addresses"]),
    (Level::Pool, &["pool pool-id", HOST_NAMES, GUARDS]),
    (Level::Class, &[CLASS, LIFETIMES, BOOT]),
    (Level::Reservation, &[RESERVATION, BOOT]),
    (Level::Option, &[OPTION]),
    (Level::Definition, &[DEFINITION]),
];

/// Those that hold another level, and where they may stand.
const NESTED: [(&str, Level, &[Level]); 9] = {
    use Level::*;
    [
        ("client-classes", Class, &[Global]),
        ("compatibility", Compatibility, &[Global]),
        ("option-data", Option, &[Global, Network, Subnet, Pool, Class, Reservation]),
        ("option-def", Definition, &[Global, Class]),
        ("pools", Pool, &[Subnet]),
        ("relay", Relay, &[Network, Subnet]),
        ("reservations", Reservation, &[Global, Subnet]),
        ("shared-networks", Network, &[Global]),
        ("subnet4", Subnet, &[Global, Network]),
    ]
};

const SERVER6: &str = "allow-address-registration data-directory mac-sources pd-allocator
    relay-supplied-options server-id";
const PREFERRED: &str = "max-preferred-lifetime min-preferred-lifetime preferred-lifetime";
const LINK6: &str = "interface interface-id pd-allocator rapid-commit";
const POOL6: &str =
    "delegated-len excluded-prefix excluded-prefix-len pool pool-id prefix prefix-len";
const RESERVATION6: &str =
    "client-classes duid excluded-prefixes flex-id hostname hw-address ip-addresses prefixes";

const PLAIN6: [(Level, &[&str]); 10] = [
    (Level::Global, &[SERVER, SERVER6, INHERITED, LIFETIMES, PREFERRED, HOST_NAMES]),
    (Level::Compatibility, &["lenient-option-parsing"]),
    (Level::Network, &["name", LINK6, INHERITED, LIFETIMES, PREFERRED, HOST_NAMES, GUARDS]),
    (Level::Subnet, &["id subnet", LINK6, INHERITED, LIFETIMES, PREFERRED, HOST_NAMES, GUARDS]),
    (Level::Relay, &["ip-address ip-addresses"]),
    (Level::Pool, &[POOL6, HOST_NAMES, GUARDS]),
    (Level::Class, &[CLASS, LIFETIMES, PREFERRED]),
    (Level::Reservation, &[RESERVATION6]),
    (Level::Option, &[OPTION]),
    (Level::Definition, &[DEFINITION]),
];

const NESTED6: [(&str, Level, &[Level]); 10] = {
    use Level::*;
    [
        ("client-classes", Class, &[Global]),
        ("compatibility", Compatibility, &[Global]),
        ("option-data", Option, &[Global, Network, Subnet, Pool, Class, Reservation]),
        ("option-def", Definition, &[Global]),
        ("pd-pools", Pool, &[Subnet]),
        ("pools", Pool, &[Subnet]),
        ("relay", Relay, &[Network, Subnet]),
        ("reservations", Reservation, &[Global, Subnet]),
        ("shared-networks", Network, &[Global]),
        ("subnet6", Subnet, &[Global, Network]),
    ]
};

#[derive(Clone, Copy)]
pub enum Setting {
    Plain,
    Holds(Level),
}

impl Level {
    /// `None` if we know of no such setting at this level.
    pub fn setting(self, service: Service, name: &str) -> Option<Setting> {
        static DHCP4: LazyLock<Known> = LazyLock::new(|| known(&PLAIN, &NESTED));
        static DHCP6: LazyLock<Known> = LazyLock::new(|| known(&PLAIN6, &NESTED6));
        let all = if service == Service::Dhcp4 { &*DHCP4 } else { &*DHCP6 };
        all.get(&(self, name)).copied()
    }
}

type Known = HashMap<(Level, &'static str), Setting>;

fn known(plain: &[(Level, &[&'static str])], nested: &[(&'static str, Level, &[Level])]) -> Known {
    let mut all = HashMap::new();
    for &(level, lists) in plain {
        let names = lists.iter().chain([&ANYWHERE]).flat_map(|it| it.split_whitespace());
        all.extend(names.map(|name| ((level, name), Setting::Plain)));
    }
    for &(name, inner, levels) in nested {
        all.extend(levels.iter().map(|&level| ((level, name), Setting::Holds(inner))));
    }
    all
}
