//! Keeps the program attached and a socket open on each interface, as interfaces come and go.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dhcp_datapath::netlink::{Interface, Netlink};
use dhcp_datapath::sockets::Requests;
use dhcp_datapath::{Attachment, Datapath, NodeMaps, XdpMode};
use dhcp_ebpf::maps::{self, MAX_INTERFACES, OnLinkKey};
use dhcp_engine::Event;
use tokio::sync::{Notify, watch};
use tracing::{error, info, warn};
use zerocopy::FromZeros;

use super::Args;
use super::driver::{Listener, Tags};
use super::mailbox::Mailbox;

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// The interfaces to serve on.
pub(super) async fn choose(netlink: &Netlink, given: &[String]) -> Result<Vec<String>> {
    let all = netlink.interfaces().await?;
    let mut names = given.to_vec();
    if names.is_empty() {
        let route = netlink.default_route().await?;
        names.extend(all.iter().filter(|it| route.contains(&it.index)).map(|it| it.name.clone()));
        ensure!(
            (1..=MAX_INTERFACES).contains(&names.len()),
            "no default route tells which interface to serve on; give --interface"
        );
    }
    names.sort();
    names.dedup();
    for name in &names {
        match all.iter().find(|it| it.name == *name) {
            Some(interface) => ensure!(
                interface.is_ethernet,
                "--interface {name} is not an Ethernet interface; give the NIC that requests arrive on"
            ),
            None => bail!("--interface {name}: no such interface; `ip link` lists them"),
        }
    }
    Ok(names)
}

pub(super) struct Keeper<'a> {
    args: &'a Args,
    netlink: Netlink,
    datapath: Datapath,
    maps: NodeMaps,
    mailbox: &'a Mailbox,
    ports: Vec<Port>,
    /// As the engine was last told them, or as an earlier daemon left them.
    served_on: [maps::Interface; MAX_INTERFACES],
    check_now: Arc<Notify>,
    attachments: watch::Sender<Vec<Attachment>>,
    /// The served addresses that no interface has.
    unassigned: watch::Sender<Vec<Ipv4Addr>>,
}

/// One `--interface`.
#[derive(Default)]
struct Port {
    name: String,
    /// The index that its socket listens on, or 0.
    index: u32,
    tags: Arc<Tags>,
    /// A change of socket that the driver has yet to get.
    unsent: Option<Option<Listener>>,
    attachment: Option<Attachment>,
}

impl<'a> Keeper<'a> {
    /// A fault here ends the daemon. Later, forwarding is worth more.
    pub async fn attach(
        args: &'a Args,
        names: Vec<String>,
        netlink: Netlink,
        datapath: Datapath,
        mailbox: &'a Mailbox,
    ) -> Result<Self> {
        let maps = datapath.node_maps()?;
        let mut keeper = Self {
            served_on: maps.control()?.interfaces,
            ports: names.into_iter().map(|name| Port { name, ..Port::default() }).collect(),
            check_now: Arc::default(),
            attachments: watch::Sender::default(),
            unassigned: watch::Sender::default(),
            args,
            netlink,
            datapath,
            maps,
            mailbox,
        };
        keeper.check(true, false).await?;
        Ok(keeper)
    }

    pub fn attachments(&self) -> watch::Receiver<Vec<Attachment>> {
        self.attachments.subscribe()
    }

    pub fn unassigned(&self) -> watch::Receiver<Vec<Ipv4Addr>> {
        self.unassigned.subscribe()
    }

    /// Requests wait in the sockets until this starts. `synced` says that a sync has completed.
    pub async fn run(mut self, mut synced: watch::Receiver<bool>) -> Result<()> {
        loop {
            for (place, port) in self.ports.iter_mut().enumerate() {
                if let Some(listener) = port.unsent.take() {
                    self.mailbox.listen(place, listener).await?;
                }
            }
            tokio::select! {
                () = tokio::time::sleep(CHECK_EVERY) => {}
                () = self.check_now.notified() => {}
                _ = synced.changed(), if !self.datapath.is_pinned() => {}
            }
            let lost = "the pins were removed, and cannot be made again";
            if self.datapath.is_pinned() && self.datapath.restore_pins().context(lost)? {
                warn!(
                    "the pins in {} were removed, and have been made again",
                    self.args.pin_path.display()
                );
            }
            let has_synced = *synced.borrow();
            if let Err(error) = self.check(false, has_synced).await {
                warn!("cannot check the interfaces: {error:#}");
            }
        }
    }

    async fn check(&mut self, is_first: bool, has_synced: bool) -> Result<()> {
        let all = self.netlink.interfaces().await?;
        let found: Vec<_> =
            self.ports.iter().map(|port| all.iter().find(|it| it.name == port.name)).collect();
        self.describe(&found, &all).await?;
        let (assigned, mut unassigned) =
            (self.netlink.addresses().await?, self.args.server_ip.clone());
        unassigned.retain(|address| !assigned.contains(address));
        self.unassigned.send_replace(unassigned);

        let waits = self.datapath.replaces_other_layout && !has_synced;
        if !waits && !self.datapath.is_pinned() {
            self.datapath.pin()?;
            self.datapath
                .detach_others(&Vec::from_iter(self.ports.iter().map(|port| port.name.clone())))?;
        }
        let (mode, mut attachments) = (self.args.xdp_mode, Vec::new());
        for ((port, interface), entry) in self.ports.iter_mut().zip(found).zip(self.served_on) {
            let mut attachment = match interface {
                None => port.detached(format!("the interface {} is gone", port.name)),
                Some(_) if waits => port.detached(
                    "the program of another release serves until a sync has filled the new maps"
                        .into(),
                ),
                Some(interface) => match port.attach(&mut self.datapath, interface, mode) {
                    Ok(attachment) => attachment,
                    // Whoever names a mode wants to hear at the start that it cannot be had.
                    Err(error) if is_first && mode != XdpMode::Auto => return Err(error),
                    Err(error) => port.detached(format!("{error:#}")),
                },
            };
            if entry.hides_tags != 0 && attachment.mode.is_some() {
                let cure = format!("run `ethtool -K {} rxvlan off`", port.name);
                attachment.problem = Some(format!(
                    "the NIC hides VLAN tags from XDP, so requests go to Kea; {cure}"
                ));
            }
            attachments.push(attachment);
        }
        self.mailbox.tell(Event::Attached(attachments.iter().any(|it| it.mode.is_some()))).await?;
        let before = self.attachments.send_replace(attachments.clone());
        attachments.iter().filter(|new| !before.contains(new)).for_each(log);
        Ok(())
    }

    /// Opens the sockets, and brings the maps up to date before a program is attached to them.
    async fn describe(&mut self, found: &[Option<&Interface>], all: &[Interface]) -> Result<()> {
        let mut served_on = [maps::Interface::new_zeroed(); MAX_INTERFACES];
        for ((port, interface), entry) in self.ports.iter_mut().zip(found).zip(&mut served_on) {
            port.listen(*interface, &self.check_now)?;
            let Some(interface) = interface else { continue };
            let has_tags = port.tags.seen.load(Ordering::Relaxed)
                || !self.args.on_link_vlan.is_empty()
                || self
                    .served_on
                    .iter()
                    .any(|it| it.index == interface.index && it.hides_tags != 0)
                || all.iter().any(|other| other.is_vlan_on(interface));
            // In doubt, the requests go to Kea.
            let hides_tags =
                has_tags && self.netlink.strips_vlan_tags(interface).await.unwrap_or(true);
            *entry = maps::Interface {
                index: interface.index,
                mac: interface.mac,
                hides_tags: hides_tags.into(),
            };
        }
        let on_link = self.on_link_entries(found).await?;
        self.maps.set_on_link(&on_link)?;
        self.served_on = served_on;
        self.mailbox.tell(Event::Interfaces { served_on, on_link }).await?;
        self.mailbox.inspect(|_, _| ()).await
    }

    async fn on_link_entries(
        &self,
        found: &[Option<&Interface>],
    ) -> Result<Vec<(OnLinkKey, maps::Ipv4)>> {
        let (args, mut entries) = (self.args, Vec::new());
        for interface in found.iter().flatten() {
            let mut vlans = args.on_link_vlan.clone();
            if args.on_link {
                let own = self
                    .netlink
                    .address(interface.index, |address| !args.server_ip.contains(&address));
                vlans.push((0, own.await?.unwrap_or(args.server_ip[0])));
            }
            entries.extend(vlans.into_iter().map(|(vlan, address)| {
                (OnLinkKey { interface: interface.index, vlan: vlan.into() }, address.octets())
            }));
        }
        Ok(entries)
    }
}

impl Port {
    fn listen(&mut self, interface: Option<&Interface>, check_now: &Arc<Notify>) -> Result<()> {
        let index = interface.map_or(0, |interface| interface.index);
        if index != self.index {
            let requests = interface.map(|_| Requests::open(index)).transpose();
            let requests = requests.with_context(|| format!("cannot listen on {}", self.name))?;
            let tags = Arc::new(Tags { seen: false.into(), first_seen: check_now.clone() });
            self.unsent = Some(requests.map(|requests| Listener { requests, tags: tags.clone() }));
            (self.index, self.tags, self.attachment) = (index, tags, None);
        }
        Ok(())
    }

    fn attach(
        &mut self,
        datapath: &mut Datapath,
        interface: &Interface,
        mode: XdpMode,
    ) -> Result<Attachment> {
        let current = datapath.mode_on(interface)?;
        let attachment = match self.attachment.take().filter(|before| before.mode == current) {
            Some(unchanged) => unchanged,
            None => datapath.attach(interface, mode)?,
        };
        Ok(self.attachment.insert(attachment).clone())
    }

    fn detached(&self, problem: String) -> Attachment {
        Attachment { interface: self.name.clone(), mode: None, problem: Some(problem) }
    }
}

fn log(Attachment { interface, mode, problem }: &Attachment) {
    match (mode, problem) {
        (Some(mode), None) => info!("attached to {interface} in {mode} mode"),
        (Some(mode), Some(problem)) => warn!("attached to {interface} in {mode} mode: {problem}"),
        (None, problem) => {
            error!(
                "not attached, so requests go to Kea: {}",
                problem.as_deref().unwrap_or_default()
            )
        }
    }
}
