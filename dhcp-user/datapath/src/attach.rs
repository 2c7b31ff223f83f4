//! Puts the program on an interface's XDP hook, and never takes another one off.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::{self, loaded_programs};
use rtnetlink::packet_route::link::InfoKind;
use serde::{Deserialize, Serialize};

use super::load::{Datapath, LINK_PREFIX, pinned_links, unpin};
use super::netlink::Interface;

/// Above this most drivers need a program that handles frames in several pages.
const MAX_NATIVE_MTU: u32 = 3498;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XdpMode {
    /// Native if the interface allows it, else generic
    Auto,
    /// In the driver
    Native,
    /// After the kernel has built a socket buffer: slower, but works everywhere
    Generic,
}

impl std::fmt::Display for XdpMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Generic => "generic",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub interface: String,
    /// `None` if the program is not attached. The daemon then forwards everything.
    pub mode: Option<XdpMode>,
    /// Why the mode is not native, or what else keeps the kernel from answering, and the cure.
    pub problem: Option<String>,
}

impl Datapath {
    /// The mode in which this very program is on the interface.
    pub fn mode_on(&mut self, interface: &Interface) -> Result<Option<XdpMode>> {
        let id = self.program()?.info()?.id();
        Ok(mode_of(id, interface))
    }

    /// Attaches the program. If an earlier daemon left an attachment, its program is swapped atomically.
    pub fn attach(&mut self, interface: &Interface, wanted: XdpMode) -> Result<Attachment> {
        let attached = |mode, problem| Attachment {
            interface: interface.name.clone(),
            mode: Some(mode),
            problem,
        };
        let path = self.link_path(&interface.name);
        let mut ours = None;
        if let Ok(link) = PinnedLink::from_pin(&path).map(FdLink::from) {
            ours = Some(link.info()?.program_id());
            let mode = ours.and_then(|id| mode_of(id, interface));
            if let Some(mode) = mode.filter(|&mode| wanted == XdpMode::Auto || wanted == mode) {
                let program = self.program()?;
                let id = program.attach_to_link(link.try_into()?)?;
                // The pin keeps it alive.
                drop(FdLink::try_from(program.take_link(id)?)?);
                let kept = "the attachment was made in generic mode; `detach` and restart to try native mode";
                return Ok(attached(
                    mode,
                    (mode != wanted && mode == XdpMode::Generic).then(|| kept.into()),
                ));
            }
        }
        if let Some(other) =
            interface.native_program.or(interface.generic_program).filter(|&id| Some(id) != ours)
        {
            bail!(
                "the XDP hook of {} is taken by program {other}{}, which is left alone. Remove it, or choose another --interface",
                interface.name,
                program_name(other).map(|name| format!(" ({name})")).unwrap_or_default()
            );
        }
        // The kernel frees an unpinned link in the background, but at once on its last close.
        let old = PinnedLink::from_pin(&path);
        unpin(&path)?;
        drop(old);

        let mut problem = None;
        if wanted != XdpMode::Generic {
            match self.link(interface, programs::XdpMode::Driver) {
                Ok(()) => return Ok(attached(XdpMode::Native, None)),
                Err(error) => {
                    problem = Some(format!(
                        "native mode was refused: {}",
                        why_not_native(interface, &error)
                    ))
                }
            }
        }
        if let Some(problem) = problem.as_ref().filter(|_| wanted == XdpMode::Native) {
            if ours.is_some() {
                // It was answering in generic mode, and should go on while this daemon cannot start.
                self.link(interface, programs::XdpMode::Skb)?;
            }
            bail!("{}: {problem}. --xdp-mode auto falls back to generic mode", interface.name);
        }
        let refused = |error: anyhow::Error| {
            anyhow!("cannot attach to {}: {}", interface.name, error.root_cause())
        };
        self.link(interface, programs::XdpMode::Skb).map_err(refused)?;
        Ok(attached(XdpMode::Generic, problem))
    }

    /// Drops the attachments that an earlier daemon made on interfaces that are no longer wanted.
    pub fn detach_others(&self, interfaces: &[String]) -> Result<()> {
        let wanted: Vec<_> = interfaces.iter().map(|name| self.link_path(name)).collect();
        let pinned = pinned_links(&self.pin_path)?.into_iter().map(|name| self.link_path(&name));
        pinned.filter(|path| !wanted.contains(path)).try_for_each(|path| unpin(&path))
    }

    fn link(&mut self, interface: &Interface, mode: programs::XdpMode) -> Result<()> {
        let path = self.link_path(&interface.name);
        let program = self.program()?;
        let id = program.attach_to_if_index(interface.index, mode)?;
        FdLink::try_from(program.take_link(id)?)?.pin(path)?;
        Ok(())
    }

    fn link_path(&self, interface: &str) -> PathBuf {
        // A bpffs allows no dots in names, and an interface's name has no colons.
        self.pin_path.join(format!("{LINK_PREFIX}{}", interface.replace('.', ":")))
    }
}

fn mode_of(program: u32, interface: &Interface) -> Option<XdpMode> {
    let modes = [
        (interface.native_program, XdpMode::Native),
        (interface.generic_program, XdpMode::Generic),
    ];
    modes.into_iter().find_map(|(id, mode)| (id == Some(program)).then_some(mode))
}

fn program_name(id: u32) -> Option<String> {
    let info = loaded_programs().flatten().find(|info| info.id() == id)?;
    info.name_as_str().filter(|name| !name.is_empty()).map(String::from)
}

/// The kernel gives only an errno, so this names the likely cause beside it.
fn why_not_native(interface: &Interface, error: &anyhow::Error) -> String {
    let cause = match &interface.kind {
        Some(InfoKind::Vlan) => "it is a VLAN device; give --interface the NIC under it".into(),
        _ if interface.mtu > MAX_NATIVE_MTU => {
            format!("its MTU of {} is too large for the driver", interface.mtu)
        }
        Some(InfoKind::Bond) => "its bond mode, or one of its members, has no XDP support".into(),
        _ => format!(
            "its driver has no XDP support, or LRO is on (`ethtool -K {} lro off`)",
            interface.name
        ),
    };
    format!("{cause} ({})", error.root_cause())
}
