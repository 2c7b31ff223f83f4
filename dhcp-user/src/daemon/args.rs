//! The flags of `run`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use dhcp_ebpf::maps::{MAX_INTERFACES, MAX_SERVED};

use super::values::{AddressParser, parse_percent, parse_sibling, parse_socket, parse_vlan};
use crate::kea::{Address, Credentials};
use crate::kubernetes;
use dhcp_datapath::{DEFAULT_PIN_PATH, XdpMode};
use dhcp_engine::siblings::MAX_SIBLINGS;
use dhcp_engine::{Family, MaxHold, Policy, Seconds};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Interface to serve on; repeatable [default: that of the default route]
    #[arg(long, env = "DHCP_FASTPATH_INTERFACE", value_name = "NAME", value_delimiter = ',')]
    pub interface: Vec<String>,
    /// Served (anycast) address, of either family; repeatable
    #[arg(
        long,
        env = "DHCP_FASTPATH_SERVER_IP",
        value_name = "IP",
        value_delimiter = ',',
        required = true
    )]
    pub server_ip: Vec<IpAddr>,
    /// File or folder of resources, followed for changes; repeatable [default: serve all of Kea's config]
    #[arg(long, env = "DHCP_FASTPATH_MANIFESTS", value_name = "PATH", value_delimiter = ',')]
    pub manifests: Vec<PathBuf>,
    /// Use only the resources whose clusterRef is this KeaCluster
    #[arg(long, env = "DHCP_FASTPATH_CLUSTER", value_name = "NAME")]
    pub cluster: Option<String>,
    /// Kea's DHCP address; repeatable, for both peers of a pair [default with --kubernetes: found there]
    #[arg(
        long,
        env = "DHCP_FASTPATH_KEA",
        value_name = "HOST",
        value_delimiter = ',',
        required_unless_present_any = ["enabled", "kea6"]
    )]
    pub kea: Vec<String>,
    /// Kea's control API: http(s)://HOST:PORT or unix:///PATH; repeatable [default: port 8000 of each --kea]
    #[arg(
        long,
        env = "DHCP_FASTPATH_KEA_API",
        value_name = "URL",
        value_delimiter = ',',
        value_parser = AddressParser,
        hide_env_values = true
    )]
    pub kea_api: Vec<Address>,
    /// kea-dhcp6's address; repeatable, for both peers of a pair
    #[arg(long, env = "DHCP_FASTPATH_KEA6", value_name = "HOST", value_delimiter = ',')]
    pub kea6: Vec<String>,
    /// kea-dhcp6's control API; repeatable [default: port 8000 of each --kea6]
    #[arg(
        long,
        env = "DHCP_FASTPATH_KEA6_API",
        value_name = "URL",
        value_delimiter = ',',
        value_parser = AddressParser,
        hide_env_values = true
    )]
    pub kea6_api: Vec<Address>,
    /// Longest lease to ask Kea for; 0 turns holds off [default: 4h or four leases, whichever is longer]
    #[arg(long, env = "DHCP_FASTPATH_MAX_HOLD", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub max_hold: Option<Duration>,
    /// Ask for no holds in a pool that is fuller than this [default: none while holds can be given back, else 50%]
    #[arg(long, env = "DHCP_FASTPATH_HOLD_POOL_LIMIT", value_name = "PERCENT", value_parser = parse_percent)]
    pub hold_pool_limit: Option<f64>,
    /// Time between full syncs with Kea [default: a quarter of the shortest T1, or longer while nothing is missed]
    #[arg(long, env = "DHCP_FASTPATH_SYNC_INTERVAL", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub sync_interval: Option<Duration>,
    /// Most leases that the kernel answers for, in each family; the rest go to Kea
    #[arg(long, env = "DHCP_FASTPATH_MAX_LEASES", value_name = "N", default_value_t = 65_536, value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    pub max_leases: u32,
    /// Where the program runs
    #[arg(long, env = "DHCP_FASTPATH_XDP_MODE", value_name = "MODE", default_value = "auto")]
    pub xdp_mode: XdpMode,
    /// Another node's --listen; repeatable, and this node may be among them [default with --kubernetes: found there]
    #[arg(long, env = "DHCP_FASTPATH_SIBLING", value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_sibling)]
    pub sibling: Vec<String>,
    /// This is the only node
    #[arg(long, env = "DHCP_FASTPATH_ALONE", value_parser = BoolishValueParser::new())]
    pub alone: bool,
    /// Forward everything, and only count what the kernel would have answered
    #[arg(long, env = "DHCP_FASTPATH_SHADOW", value_parser = BoolishValueParser::new())]
    pub shadow: bool,
    /// Also serve clients that broadcast on the interface's own link
    #[arg(long, env = "DHCP_FASTPATH_ON_LINK", value_parser = BoolishValueParser::new())]
    pub on_link: bool,
    /// Also serve clients that broadcast in this VLAN, from the subnet that holds ADDRESS; repeatable
    #[arg(long, env = "DHCP_FASTPATH_ON_LINK_VLAN", value_name = "ID=ADDRESS", value_delimiter = ',', value_parser = parse_vlan)]
    pub on_link_vlan: Vec<(u16, Ipv4Addr)>,
    /// Misses a second that one client may send on to Kea; 0 is no limit
    #[arg(long, env = "DHCP_FASTPATH_CLIENT_MISS_LIMIT", value_name = "N", default_value_t = 20)]
    pub client_miss_limit: u32,
    /// Misses a second that this node sends on to Kea; 0 is no limit [default: what Kea can answer]
    #[arg(long, env = "DHCP_FASTPATH_MISS_LIMIT", value_name = "N")]
    pub miss_limit: Option<u32>,
    /// After SIGTERM, how long to forward on while not ready
    #[arg(long, env = "DHCP_FASTPATH_DRAIN", value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    pub drain: Duration,
    /// Append one line of JSON for each of the kernel's answers to this file; - is standard output
    #[arg(long, env = "DHCP_FASTPATH_AUDIT_LOG", value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
    /// Folder on a bpffs for the maps and attachments
    #[arg(long, env = "DHCP_FASTPATH_PIN_PATH", value_name = "PATH", default_value = DEFAULT_PIN_PATH)]
    pub pin_path: PathBuf,
    /// Address for /metrics, /healthz, /readyz, /status and what the siblings read
    #[arg(
        long,
        env = "DHCP_FASTPATH_LISTEN",
        value_name = "IP:PORT",
        default_value = "127.0.0.1:9067",
        value_parser = parse_socket
    )]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub credentials: Credentials,
    #[command(flatten)]
    pub kubernetes: kubernetes::Args,
}

impl Args {
    pub(super) fn validate(&self) -> Result<()> {
        let [ipv4, ipv6] = [Family::V4, Family::V6].map(|family| self.served(family).len());
        ensure!(
            ipv4.max(ipv6) <= MAX_SERVED,
            "give at most {MAX_SERVED} --server-ip of each family"
        );
        ensure!(
            ipv6 == 0 || !self.kea6.is_empty(),
            "an IPv6 --server-ip needs --kea6, the address of kea-dhcp6"
        );
        ensure!(
            ipv6 > 0 || (self.kea6.is_empty() && self.kea6_api.is_empty()),
            "--kea6 and --kea6-api need an IPv6 --server-ip, which relays send to"
        );
        let has_on_link = self.on_link || !self.on_link_vlan.is_empty();
        ensure!(
            ipv4 > 0
                || (self.kea.is_empty()
                    && self.kea_api.is_empty()
                    && self.manifests.is_empty()
                    && !has_on_link),
            "--kea, --kea-api, --manifests and --on-link are for DHCPv4, and need an IPv4 --server-ip"
        );
        ensure!(
            self.interface.len() <= MAX_INTERFACES,
            "give at most {MAX_INTERFACES} --interface"
        );
        ensure!(!self.alone || self.sibling.is_empty(), "give --sibling or --alone, not both");
        ensure!(self.sibling.len() <= MAX_SIBLINGS, "give at most {MAX_SIBLINGS} --sibling");
        let kubernetes::Args { enabled, namespace, kea_service, .. } = &self.kubernetes;
        if *enabled {
            ensure!(self.manifests.is_empty(), "give --manifests or --kubernetes, not both");
            ensure!(
                self.kea.is_empty() || kea_service.is_empty(),
                "give --kea or --kea-service, not both"
            );
        } else {
            ensure!(
                ipv4 == 0 || !self.kea.is_empty(),
                "give --kea, or --kubernetes to find Kea there"
            );
            ensure!(
                namespace.is_none() && kea_service.is_empty(),
                "--namespace and --kea-service need --kubernetes"
            );
        }
        for address in &self.server_ip {
            let unicast = !(address.is_unspecified()
                || *address == Ipv4Addr::BROADCAST
                || address.is_multicast());
            ensure!(
                unicast,
                "--server-ip {address} is not a unicast address; give the address that relays send to"
            );
            ensure!(
                !self.kea6.iter().any(|host| host.trim_matches(['[', ']']).parse() == Ok(*address)),
                "--kea6 {address} is also a --server-ip, so requests would loop; give Kea's own address"
            );
            ensure!(
                !self.kea.contains(&address.to_string()),
                "--kea {address} is also a --server-ip, so requests would loop; give Kea's own address. \
                 On this machine, have Kea listen on lo/127.0.0.1 with \"dhcp-socket-type\": \"udp\", and give --kea 127.0.0.1"
            );
        }
        let mut vlans = std::collections::BTreeMap::new();
        for (vlan, address) in &self.on_link_vlan {
            ensure!(
                vlans.insert(vlan, address).is_none_or(|other| other == address),
                "--on-link-vlan gives VLAN {vlan} two addresses; keep one"
            );
        }
        ensure!(
            self.sync_interval.is_none_or(|time| time.as_millis() >= 100),
            "--sync-interval must be at least 100ms"
        );
        Ok(())
    }

    pub(super) fn served(&self, family: Family) -> Vec<IpAddr> {
        self.server_ip.iter().copied().filter(|&address| Family::of(address) == family).collect()
    }

    pub(super) fn kea_api(&self, family: Family) -> &[Address] {
        family.pick(&self.kea_api, &self.kea6_api)
    }

    pub(super) fn policy(&self, served: Vec<IpAddr>, relay_port: Option<u16>) -> Policy {
        Policy {
            on_link: served.iter().all(IpAddr::is_ipv4)
                && (self.on_link || !self.on_link_vlan.is_empty()),
            served,
            max_hold: self
                .max_hold
                .map(Seconds::rounded_up)
                .map_or(MaxHold::DEFAULT, MaxHold::given),
            hold_pool_limit: self.hold_pool_limit,
            sync_interval: self.sync_interval,
            max_leases: self.max_leases,
            alone: self.alone,
            shadow: self.shadow,
            audit: self.audit_log.is_some(),
            client_miss_limit: self.client_miss_limit,
            miss_limit: self.miss_limit,
            drain: self.drain,
            relay_port,
        }
    }
}
