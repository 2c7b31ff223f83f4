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
use crate::datapath::netlink::{Interface, Netlink};
use crate::datapath::{Attachment, XdpMode};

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
struct Port {
    /// The index that `reader` listens on, or 0.
    index: u32,
    reader: JoinSet<()>,
    saw_tag: Arc<AtomicBool>,
    attachment: Option<Attachment>,
}

pub(super) async fn keep_attached(
    daemon: &Arc<Daemon>,
    netlink: &Netlink,
    names: &[String],
) -> Result<()> {
    let mut ports: Vec<Port> = names.iter().map(|_| Port::default()).collect();
    let mut in_charge = false;
    loop {
        let all = netlink.interfaces().await?;
        let found: Vec<_> =
            names.iter().map(|name| all.iter().find(|link| link.name == *name)).collect();
        let on_link = on_link_entries(daemon, netlink, &found).await?;
        {
            let state = &mut *daemon.state();
            state.maps.set_on_link(&on_link)?;
            state.node.on_link = on_link;
            state.node.control.interfaces.zero();
            for ((port, link), entry) in
                ports.iter_mut().zip(&found).zip(&mut state.node.control.interfaces)
            {
                port.listen(daemon, *link)?;
                let Some(link) = link else { continue };
                let has_tags = port.saw_tag.load(Ordering::Relaxed)
                    || all.iter().any(|other| other.is_vlan_on(link));
                *entry = maps::Interface {
                    index: link.index,
                    mac: link.mac,
                    hides_tags: (has_tags && link.strips_vlan_tags()).into(),
                };
            }
            state.write_control()?;

            // The old program serves on until ours has something to answer from.
            if !state.datapath.replaces_other_layout || state.sync.completed + state.sync.failed > 0
            {
                if !in_charge {
                    state.datapath.pin()?;
                    state.datapath.detach_others(names)?;
                }
                // Whoever names a mode wants to hear at the start that it cannot be had.
                let must_attach = !in_charge && daemon.args.xdp_mode != XdpMode::Auto;
                let mut attachments = Vec::new();
                for (i, port) in ports.iter_mut().enumerate() {
                    let mut attachment =
                        port.attach(state, &names[i], found[i], daemon.args.xdp_mode, must_attach)?;
                    if state.node.control.interfaces[i].hides_tags != 0 {
                        let name = &names[i];
                        attachment.problem = Some(format!(
                            "the NIC hides VLAN tags from XDP, so requests go to Kea; run `ethtool -K {name} rxvlan off`"
                        ));
                    }
                    attachments.push(attachment);
                }
                attachments.iter().filter(|new| !state.attachments.contains(new)).for_each(log);
                state.attachments = attachments;
                in_charge = true;
            }
        }
        let _ = tokio::time::timeout(CHECK_EVERY, daemon.attach_now.notified()).await;
    }
}

impl Port {
    fn listen(&mut self, daemon: &Arc<Daemon>, link: Option<&Interface>) -> Result<()> {
        let index = link.map_or(0, |link| link.index);
        if index == self.index {
            return Ok(());
        }
        *self = Self::default();
        let Some(link) = link else { return Ok(()) };
        match Requests::open(index) {
            // It went away again.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
            requests => {
                let requests =
                    requests.with_context(|| format!("cannot listen on {}", link.name))?;
                self.reader.spawn(forwarder::relay_requests(
                    daemon.clone(),
                    requests,
                    index,
                    self.saw_tag.clone(),
                ));
                self.index = index;
            }
        }
        Ok(())
    }

    fn attach(
        &mut self,
        state: &mut State,
        name: &str,
        link: Option<&Interface>,
        mode: XdpMode,
        must: bool,
    ) -> Result<Attachment> {
        let detached =
            |problem| Attachment { interface: name.into(), mode: None, problem: Some(problem) };
        let Some(link) = link else { return Ok(detached(format!("the interface {name} is gone"))) };
        let current = state.datapath.mode_on(link)?;
        let attachment = match self
            .attachment
            .take()
            .filter(|before| current.is_some() && before.mode == current)
        {
            Some(unchanged) => unchanged,
            None => match state.datapath.attach(link, mode) {
                Err(error) if !must => detached(format!("{error:#}")),
                attached => attached?,
            },
        };
        Ok(self.attachment.insert(attachment).clone())
    }
}

fn log(Attachment { interface, mode, problem }: &Attachment) {
    match (mode, problem) {
        (Some(mode), None) => info!("attached to {interface} in {mode} mode"),
        (Some(mode), Some(problem)) => warn!("attached to {interface} in {mode} mode: {problem}"),
        (None, problem) => {
            error!("{}. Until then everything goes to Kea", problem.as_deref().unwrap_or_default())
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
