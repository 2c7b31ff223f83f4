//! Keeps the program attached and a socket open on each interface, as interfaces come and go.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dhcp_datapath::netlink::{Interface, Netlink};
use dhcp_datapath::{Attachment, Datapath, NodeMaps, XdpMode};
use dhcp_ebpf::maps::{self, MAX_INTERFACES, OnLinkKey};
use dhcp_engine::{Family, address};
use tokio::sync::{Notify, watch};
use tracing::{error, info, warn};
use zerocopy::FromZeros;

use super::Args;
use super::port::{Port, Seen};
use super::services::Services;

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

/// What the reports say of the interfaces.
#[derive(Default)]
pub(super) struct Observed {
    pub attachments: Vec<Attachment>,
    /// The served addresses that no interface has.
    pub unassigned: Vec<IpAddr>,
}

pub(super) type Observer = watch::Sender<Observed>;
pub(super) type Observations = watch::Receiver<Observed>;

pub(super) struct Keeper<'a> {
    args: &'a Args,
    netlink: Netlink,
    datapath: Datapath,
    maps: NodeMaps,
    services: &'a Services,
    ports: Vec<Port>,
    /// As the engine was last told them, or as an earlier daemon left them.
    served_on: [maps::Interface; MAX_INTERFACES],
    check_now: Arc<Notify>,
    observer: Observer,
}

impl<'a> Keeper<'a> {
    /// A fault here ends the daemon. Later, forwarding is worth more.
    pub async fn attach(
        args: &'a Args,
        names: Vec<String>,
        netlink: Netlink,
        datapath: Datapath,
        services: &'a Services,
        observer: Observer,
    ) -> Result<Self> {
        let maps = datapath.node_maps()?;
        let last =
            if services.ipv4.is_some() { datapath.node_maps()? } else { datapath.node_maps6()? };
        let mut keeper = Self {
            served_on: last.control()?.interfaces,
            ports: names.into_iter().map(Port::new).collect(),
            check_now: Arc::default(),
            observer,
            args,
            netlink,
            datapath,
            maps,
            services,
        };
        keeper.check(true, false).await?;
        Ok(keeper)
    }

    /// Requests wait in the sockets until this starts.
    pub async fn run(mut self) -> Result<()> {
        let ipv6 = self.services.ipv6.as_ref().map(|it| &it.syncs);
        let synced = self.services.ipv4.as_ref().map(|it| &it.syncs).or(ipv6);
        let mut synced = synced.context("no address is served")?.clone();
        loop {
            for (place, port) in self.ports.iter_mut().enumerate() {
                for (family, listener) in port.unsent.drain(..) {
                    self.services.listen(family, place, listener).await?;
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
        let mut found = Vec::new();
        for port in &self.ports {
            found.push(match all.iter().find(|it| it.name == port.name) {
                Some(interface) => Some(self.look_at(port, interface, &all).await?),
                None => None,
            });
        }
        self.describe(&found).await?;
        let (assigned, mut unassigned) =
            (self.netlink.addresses().await?, self.args.server_ip.clone());
        unassigned.retain(|address| !assigned.contains(address));
        self.observer.send_modify(|observed| observed.unassigned = unassigned);

        let waits = self.datapath.replaces_other_layout && !has_synced;
        if !waits && !self.datapath.is_pinned() {
            self.datapath.pin()?;
            self.datapath
                .detach_others(&Vec::from_iter(self.ports.iter().map(|port| port.name.clone())))?;
        }
        let (mode, mut attachments) = (self.args.xdp_mode, Vec::new());
        for (port, seen) in self.ports.iter_mut().zip(found) {
            attachments.push(match seen {
                None => port.detached(format!("the interface {} is gone", port.name)),
                Some(_) if waits => port.detached(
                    "the program of another release serves until a sync has filled the new maps"
                        .into(),
                ),
                Some(seen) => {
                    match port.attach(&mut self.datapath, &self.netlink, seen, mode).await {
                        Ok(attachment) => attachment,
                        // Whoever names a mode wants to hear at the start that it cannot be had.
                        Err(error) if is_first && mode != XdpMode::Auto => return Err(error),
                        Err(error) => port.detached(format!("{error:#}")),
                    }
                }
            });
        }
        self.services.set_attached(attachments.iter().any(|it| it.mode.is_some())).await?;
        let before = self.observer.borrow().attachments.clone();
        self.observer.send_modify(|observed| observed.attachments = attachments.clone());
        attachments.iter().filter(|new| !before.contains(new)).for_each(log);
        Ok(())
    }

    async fn look_at(&self, port: &Port, interface: &Interface, all: &[Interface]) -> Result<Seen> {
        let has_tags = port.has_seen_tags()
            || !self.args.on_link_vlan.is_empty()
            || self.served_on.iter().any(|it| it.index == interface.index && it.hides_tags != 0)
            || all.iter().any(|other| other.is_vlan_on(interface));
        let (mut strips_tags, mut veth_delivers) = (None, Some(true));
        for nic in interface.nics(all) {
            // In doubt, the requests go to Kea.
            if has_tags && self.netlink.strips_vlan_tags(nic).await.unwrap_or(true) {
                strips_tags = Some(nic.name.clone());
            }
            if nic.is_veth() && veth_delivers == Some(true) {
                veth_delivers = self.netlink.veth_delivers(nic).await;
            }
        }
        let is_served = |it: &&Interface| self.ports.iter().any(|port| port.name == it.name);
        let bonds = all.iter().filter(is_served).filter(|it| it.is_bond()).count() as u8;
        Ok(Seen {
            interface: interface.clone(),
            hooks: self.datapath.hooks(&self.netlink, interface).await?,
            strips_tags,
            veth_delivers,
            bonds: if interface.is_bond() { bonds } else { 0 },
            serves_broadcasts: self.args.on_link || !self.args.on_link_vlan.is_empty(),
        })
    }

    /// Opens the sockets, and brings the maps up to date before a program is attached to them.
    async fn describe(&mut self, found: &[Option<Seen>]) -> Result<()> {
        let mut served_on = [maps::Interface::new_zeroed(); MAX_INTERFACES];
        let keeps_tc = matches!(self.args.xdp_mode, XdpMode::Auto | XdpMode::Tc);
        for ((port, seen), entry) in self.ports.iter_mut().zip(found).zip(&mut served_on) {
            port.listen(seen.as_ref(), &self.args.server_ip, &self.check_now)?;
            let Some(Seen { interface, hooks, strips_tags, bonds, .. }) = seen else { continue };
            *entry = maps::Interface {
                index: interface.index,
                mac: interface.mac,
                hides_tags: (strips_tags.is_some() && !(keeps_tc && hooks.has_tc())).into(),
                bonds: *bonds,
            };
        }
        let on_link = self.on_link_entries(found).await?;
        self.maps.set_on_link(&on_link)?;
        self.served_on = served_on;
        self.services.set_interfaces(served_on, &on_link).await
    }

    async fn on_link_entries(
        &self,
        found: &[Option<Seen>],
    ) -> Result<Vec<(OnLinkKey, maps::Ipv4)>> {
        let (args, mut entries) = (self.args, Vec::new());
        for Seen { interface, .. } in found.iter().flatten() {
            let mut vlans = args.on_link_vlan.clone();
            if args.on_link {
                let own = self
                    .netlink
                    .address(interface.index, |address| !args.server_ip.contains(&address.into()));
                let served =
                    args.served(Family::V4).first().copied().map(address::v4).unwrap_or_default();
                vlans.push((0, own.await?.unwrap_or(served.into())));
            }
            entries.extend(vlans.into_iter().map(|(vlan, address)| {
                (OnLinkKey { interface: interface.index, vlan: vlan.into() }, address.octets())
            }));
        }
        Ok(entries)
    }
}

fn log(Attachment { interface, mode, problem, why_not_native }: &Attachment) {
    match (mode, problem, why_not_native) {
        (Some(mode), None, None) => info!("attached to {interface} in {mode} mode"),
        (Some(mode), None, Some(why)) => info!("attached to {interface} in {mode} mode: {why}"),
        (Some(mode), Some(problem), _) => {
            warn!("attached to {interface} in {mode} mode: {problem}")
        }
        (None, problem, _) => {
            error!(
                "not attached, so requests go to Kea: {}",
                problem.as_deref().unwrap_or_default()
            )
        }
    }
}
