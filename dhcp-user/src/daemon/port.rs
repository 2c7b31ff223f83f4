//! One `--interface`: its socket, its attachment, and what speaks against XDP there.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use dhcp_datapath::netlink::{Interface, Netlink};
use dhcp_datapath::sockets::{Requests, Selector};
use dhcp_datapath::{Attachment, Datapath, Drawback, Hooks, XdpMode};
use dhcp_engine::Family;
use tokio::sync::Notify;

use super::driver::{Listener, Tags};

#[derive(Default)]
pub(super) struct Port {
    pub name: String,
    /// The changes of socket that the drivers have yet to get.
    pub unsent: Vec<(Family, Option<Listener>)>,
    /// The index that its socket listens on, or 0.
    index: u32,
    selectors: Vec<Selector>,
    tags: Arc<Tags>,
    /// The last attachment, and what it left on the hooks.
    attached: Option<(Attachment, Hooks)>,
}

/// What a look at the interface has shown.
pub(super) struct Seen {
    pub interface: Interface,
    pub hooks: Hooks,
    /// The interface carries VLANs, and this NIC of it takes their tags off.
    pub strips_tags: Option<String>,
    /// As [`Netlink::veth_delivers`]. It is true for any other kind.
    pub veth_delivers: Option<bool>,
    /// As in the map `control`.
    pub bonds: u8,
    pub serves_broadcasts: bool,
}

impl Port {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn has_seen_tags(&self) -> bool {
        self.tags.seen.load(Ordering::Relaxed)
    }

    pub fn listen(
        &mut self,
        seen: Option<&Seen>,
        served: &[IpAddr],
        check_now: &Arc<Notify>,
    ) -> Result<()> {
        let index = seen.map_or(0, |seen| seen.interface.index);
        let has_tc = seen.is_some_and(|seen| seen.hooks.has_tc());
        if index != self.index {
            let tags = Arc::new(Tags { seen: false.into(), first_seen: check_now.clone() });
            let (mut unsent, mut selectors) = (Vec::new(), Vec::new());
            for family in
                std::collections::BTreeSet::from_iter(served.iter().copied().map(Family::of))
            {
                let opened =
                    seen.map(|_| Requests::open(index, family, served, has_tc)).transpose();
                let (requests, selector) =
                    opened.with_context(|| format!("cannot listen on {}", self.name))?.unzip();
                unsent.push((
                    family,
                    requests.map(|requests| Listener { requests, tags: tags.clone() }),
                ));
                selectors.extend(selector);
            }
            (self.unsent, self.selectors) = (unsent, selectors);
            (self.index, self.tags, self.attached) = (index, tags, None);
        }
        self.select(has_tc)
    }

    fn select(&mut self, has_tc: bool) -> Result<()> {
        let selected = self.selectors.iter_mut().try_for_each(|selector| selector.select(has_tc));
        selected.with_context(|| format!("cannot listen on {}", self.name))
    }

    pub async fn attach(
        &mut self,
        datapath: &mut Datapath,
        netlink: &Netlink,
        seen: Seen,
        wanted: XdpMode,
    ) -> Result<Attachment> {
        let drawback = seen.drawback();
        let must_move = |attachment: &Attachment| {
            (wanted, attachment.mode) == (XdpMode::Auto, Some(XdpMode::Native))
                && drawback.as_ref().is_some_and(|it| it.is_worth_leaving)
        };
        let unchanged = self.attached.take().filter(|(attachment, hooks)| {
            *hooks == seen.hooks && hooks.mode() == attachment.mode && !must_move(attachment)
        });
        let (attachment, _) = match unchanged {
            Some(unchanged) => self.attached.insert(unchanged),
            None => {
                let attachment =
                    datapath.attach(&seen.interface, &seen.hooks, wanted, drawback.as_ref())?;
                self.select(attachment.mode == Some(XdpMode::Tc))?;
                // What the maps say of VLAN tags depends on the mode.
                if seen.hooks.has_tc() != (attachment.mode == Some(XdpMode::Tc)) {
                    self.tags.first_seen.notify_one();
                }
                let all = netlink.interfaces().await?;
                let now = all.iter().find(|it| it.index == self.index).unwrap_or(&seen.interface);
                self.attached.insert((attachment, datapath.hooks(netlink, now).await?))
            }
        };
        let problem = seen.problem(attachment.mode).or(attachment.problem.clone());
        Ok(Attachment { problem, ..attachment.clone() })
    }

    pub fn detached(&self, problem: String) -> Attachment {
        let interface = self.name.clone();
        Attachment { interface, mode: None, problem: Some(problem), why_not_native: None }
    }
}

impl Seen {
    fn drawback(&self) -> Option<Drawback> {
        let cause = match (self.veth_delivers, &self.strips_tags) {
            (Some(false), _) => {
                "the veth's peer would drop replies from XDP, as it has no GRO".into()
            }
            (None, _) => {
                "this kernel does not tell whether the veth's peer takes replies from XDP".into()
            }
            (_, Some(nic)) => format!("{nic} hides VLAN tags from XDP"),
            _ if self.serves_broadcasts && self.interface.has_standby => {
                "XDP would answer a broadcast on the bond's standby member too".into()
            }
            _ if self.serves_broadcasts && self.bonds > 1 => {
                "XDP cannot tell which bond a broadcast came from".into()
            }
            _ => return None,
        };
        // A veth has no queues to reset.
        Some(Drawback { cause, is_worth_leaving: self.interface.is_veth() })
    }

    /// What keeps a program that is attached in `mode` from answering.
    fn problem(&self, mode: Option<XdpMode>) -> Option<String> {
        match (mode?, &self.strips_tags) {
            (XdpMode::Tc, _) => None,
            (XdpMode::Native, _) if self.veth_delivers == Some(false) => Some(
                "the veth's peer drops the kernel's replies; turn on GRO there, or use --xdp-mode tc".into(),
            ),
            (_, Some(nic)) => Some(format!(
                "the NIC hides VLAN tags from XDP, so requests go to Kea; run `ethtool -K {nic} rxvlan off`, or use --xdp-mode tc"
            )),
            _ => None,
        }
    }
}
