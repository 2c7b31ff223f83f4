//! Keeps the program attached and a socket open on each interface, as interfaces come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dhcp_ebpf::maps::{self, MAX_INTERFACES, OnLinkKey};
use tokio::task::JoinSet;
use tracing::{error, info, warn};
use zerocopy::FromZeros;

use super::sockets::Requests;
use super::{Daemon, State, forwarder};
use dhcp_datapath::netlink::{Interface, Netlink};
use dhcp_datapath::{Attachment, XdpMode};

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// The interfaces to serve on.
pub(super) async fn choose(netlink: &Netlink, given: &[String]) -> Result<Vec<String>> {
    let all = netlink.interfaces().await?;
    let mut names = given.to_vec();
    if names.is_empty() {
        let route = netlink.default_route().await?;
        names.extend(
            all.iter().filter(|link| route.contains(&link.index)).map(|link| link.name.clone()),
        );
        ensure!(
            (1..=MAX_INTERFACES).contains(&names.len()),
            "no default route tells which interface to serve on; give --interface"
        );
    }
    names.sort();
    names.dedup();
    for name in &names {
        match all.iter().find(|link| link.name == *name) {
            Some(link) => ensure!(
                link.is_ethernet,
                "--interface {name} is not an Ethernet interface; give the NIC that requests arrive on"
            ),
            None => bail!("--interface {name}: no such interface; `ip link` lists them"),
        }
    }
    Ok(names)
}

/// One `--interface`.
#[derive(Default)]
pub(super) struct Port {
    name: String,
    /// The index that `reader` listens on, or 0.
    index: u32,
    reader: JoinSet<()>,
    saw_tag: Arc<AtomicBool>,
    attachment: Option<Attachment>,
}

/// A fault here ends the daemon. Later, forwarding is worth more.
pub(super) async fn attach(
    daemon: &Arc<Daemon>,
    netlink: &Netlink,
    names: &[String],
) -> Result<Vec<Port>> {
    let mut ports: Vec<_> =
        names.iter().map(|name| Port { name: name.clone(), ..Port::default() }).collect();
    check(daemon, netlink, &mut ports, true).await?;
    Ok(ports)
}

pub(super) async fn keep_attached(
    daemon: &Arc<Daemon>,
    netlink: &Netlink,
    mut ports: Vec<Port>,
) -> Result<()> {
    loop {
        let _ = tokio::time::timeout(CHECK_EVERY, daemon.attach_now.notified()).await;
        if let Err(error) = check(daemon, netlink, &mut ports, false).await {
            warn!("cannot check the interfaces: {error:#}");
        }
    }
}

async fn check(
    daemon: &Arc<Daemon>,
    netlink: &Netlink,
    ports: &mut [Port],
    is_first: bool,
) -> Result<()> {
    let all = netlink.interfaces().await?;
    let found: Vec<_> =
        ports.iter().map(|port| all.iter().find(|link| link.name == port.name)).collect();
    let on_link = on_link_entries(daemon, netlink, &found).await?;

    let state = &mut *daemon.state();
    state.maps.set_on_link(&on_link)?;
    state.node.on_link = on_link;
    let mut entries = [maps::Interface::new_zeroed(); MAX_INTERFACES];
    for ((port, link), entry) in ports.iter_mut().zip(&found).zip(&mut entries) {
        port.listen(daemon, *link)?;
        let Some(link) = link else { continue };
        let has_tags = port.saw_tag.load(Ordering::Relaxed)
            || !daemon.args.on_link_vlan.is_empty()
            || state
                .node
                .control
                .interface(link.index)
                .is_some_and(|before| before.hides_tags != 0)
            || all.iter().any(|other| other.is_vlan_on(link));
        *entry = maps::Interface {
            index: link.index,
            mac: link.mac,
            hides_tags: (has_tags && link.strips_vlan_tags()).into(),
        };
    }
    state.node.control.interfaces = entries;
    state.write_control()?;

    let waits = state.datapath.replaces_other_layout && state.sync.completed == 0;
    if !waits && !state.datapath.is_pinned() {
        state.datapath.pin()?;
        state
            .datapath
            .detach_others(&ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>())?;
    }
    let mut attachments = Vec::new();
    for ((port, link), entry) in ports.iter_mut().zip(found).zip(entries) {
        let mode = daemon.args.xdp_mode;
        let mut attachment = match link {
            None => port.detached(format!("the interface {} is gone", port.name)),
            Some(_) if waits => port.detached(
                "the program of another release serves until a sync has filled the new maps".into(),
            ),
            // Whoever names a mode wants to hear at the start that it cannot be had.
            Some(link) if is_first && mode != XdpMode::Auto => port.attach(state, link, mode)?,
            Some(link) => port
                .attach(state, link, mode)
                .unwrap_or_else(|error| port.detached(format!("{error:#}"))),
        };
        if entry.hides_tags != 0 && attachment.mode.is_some() {
            let cure = format!("run `ethtool -K {} rxvlan off`", port.name);
            attachment.problem =
                Some(format!("the NIC hides VLAN tags from XDP, so requests go to Kea; {cure}"));
        }
        attachments.push(attachment);
    }
    attachments.iter().filter(|new| !state.attachments.contains(new)).for_each(log);
    state.attachments = attachments;
    Ok(())
}

impl Port {
    fn listen(&mut self, daemon: &Arc<Daemon>, link: Option<&Interface>) -> Result<()> {
        let index = link.map_or(0, |link| link.index);
        // A reader ends only by a panic.
        if index == self.index && self.reader.try_join_next().is_none() {
            return Ok(());
        }
        *self = Self { name: std::mem::take(&mut self.name), ..Self::default() };
        if link.is_some() {
            let requests =
                Requests::open(index).with_context(|| format!("cannot listen on {}", self.name))?;
            self.reader.spawn(forwarder::relay_requests(
                daemon.clone(),
                requests,
                index,
                self.saw_tag.clone(),
            ));
            self.index = index;
        }
        Ok(())
    }

    fn attach(&mut self, state: &mut State, link: &Interface, mode: XdpMode) -> Result<Attachment> {
        let current = state.datapath.mode_on(link)?;
        let attachment = match self.attachment.take().filter(|before| before.mode == current) {
            Some(unchanged) => unchanged,
            None => state.datapath.attach(link, mode)?,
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

async fn on_link_entries(
    daemon: &Daemon,
    netlink: &Netlink,
    links: &[Option<&Interface>],
) -> Result<Vec<(OnLinkKey, maps::Ipv4)>> {
    let (args, mut entries) = (&daemon.args, Vec::new());
    for link in links.iter().flatten() {
        let mut vlans = args.on_link_vlan.clone();
        if args.on_link {
            let own =
                netlink.address(link.index, |address| !args.server_ip.contains(&address)).await?;
            vlans.push((0, own.unwrap_or(args.server_ip[0])));
        }
        entries.extend(vlans.into_iter().map(|(vlan, address)| {
            (OnLinkKey { interface: link.index, vlan: vlan.into() }, address.octets())
        }));
    }
    Ok(entries)
}
