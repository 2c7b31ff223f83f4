//! Chooses an interface's hook and puts the program on it. It never takes another program off.

mod tc;
mod xdp;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::folder::unpin;
use super::load::Datapath;
use super::netlink::{Interface, Netlink};

const LINK_PREFIX: &str = "link-";
/// With the same prefix, so that a release without tc removes these too.
const TC_SUFFIX: &str = "::tc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XdpMode {
    /// Native where that works, else tc
    Auto,
    /// XDP in the driver: the fastest
    Native,
    /// At tc ingress, before other tc programs: works everywhere, also beside another XDP program
    Tc,
    /// XDP after the driver. It turns GRO off for all traffic, so prefer tc
    Generic,
}

impl std::fmt::Display for XdpMode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Native => "native",
            Self::Tc => "tc",
            Self::Generic => "generic",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub interface: String,
    /// `None` if the program is not attached. The daemon then forwards everything.
    pub mode: Option<XdpMode>,
    /// What keeps the kernel from answering, or harms other traffic, and the cure.
    pub problem: Option<String>,
    /// Why `auto` did not choose native mode.
    #[serde(default)]
    pub why_not_native: Option<String>,
}

/// What is on an interface's hooks, from this daemon or an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hooks {
    xdp: Option<xdp::Found>,
    tc: tc::Found,
}

impl Hooks {
    pub fn has_tc(&self) -> bool {
        self.tc.is_attached()
    }

    /// The mode in which the program is the first to see a frame.
    pub fn mode(&self) -> Option<XdpMode> {
        self.xdp.as_ref().map(|found| found.mode).or(self.tc.is_first().then_some(XdpMode::Tc))
    }
}

/// Why a driver that accepts the program would still not answer well.
#[derive(Clone, Debug, PartialEq)]
pub struct Drawback {
    pub cause: String,
    /// Whether the program should leave the XDP hook even if it is there already.
    pub is_worth_leaving: bool,
}

impl Datapath {
    pub async fn hooks(&self, netlink: &Netlink, interface: &Interface) -> Result<Hooks> {
        Ok(Hooks {
            xdp: self.find_at_xdp(interface)?,
            tc: self.find_at_tc(netlink, interface).await?,
        })
    }

    /// Attaches the program. One that an earlier daemon has left is replaced without a gap.
    pub fn attach(
        &mut self,
        interface: &Interface,
        hooks: &Hooks,
        wanted: XdpMode,
        drawback: Option<&Drawback>,
    ) -> Result<Attachment> {
        let attached = |mode, why_not_native, problem| Attachment {
            interface: interface.name.clone(),
            mode: Some(mode),
            problem,
            why_not_native,
        };
        if wanted != XdpMode::Auto {
            let cure = if wanted == XdpMode::Tc { "" } else { ". Try --xdp-mode tc, or auto" };
            self.attach_in(wanted, interface, hooks).map_err(|error| anyhow!("{error:#}{cure}"))?;
            return Ok(attached(wanted, None, None));
        }
        // Many NICs reset their queues when a program comes or goes in native mode. A restart or an
        // upgrade must not cause that.
        let was = hooks.xdp.as_ref().map(|found| found.mode);
        let stays = was == Some(XdpMode::Native) && drawback.is_none_or(|it| !it.is_worth_leaving);
        let cause = match drawback {
            Some(drawback) if !stays => drawback.cause.clone(),
            _ if !stays && (was.is_some() || hooks.has_tc()) => xdp::taken(interface, hooks)
                .unwrap_or_else(|| {
                    "an earlier start chose so; stop, `detach` and start to choose again".into()
                }),
            _ => match self.attach_in(XdpMode::Native, interface, hooks) {
                Ok(()) => return Ok(attached(XdpMode::Native, None, None)),
                Err(error) if stays => return Err(error),
                Err(error) => format!("{error:#}"),
            },
        };
        let refusal = match self.attach_in(XdpMode::Tc, interface, hooks) {
            Ok(()) => return Ok(attached(XdpMode::Tc, Some(cause), None)),
            Err(error) if hooks.has_tc() => return Err(error),
            Err(error) => format!("{error:#}"),
        };
        if let Err(error) = self.attach_in(XdpMode::Generic, interface, hooks) {
            bail!("{error:#}. And {refusal}");
        }
        let problem = format!("this mode turns GRO off, but {refusal}");
        Ok(attached(XdpMode::Generic, Some(cause), Some(problem)))
    }

    /// The other hook is left only once this one answers.
    fn attach_in(&mut self, mode: XdpMode, interface: &Interface, hooks: &Hooks) -> Result<()> {
        if mode == XdpMode::Tc {
            self.attach_at_tc(interface, &hooks.tc)?;
            release(&self.link_path(&interface.name, ""))
        } else {
            self.attach_at_xdp(interface, hooks, mode)?;
            tc::detach(&self.link_path(&interface.name, TC_SUFFIX), &interface.name)
        }
    }

    /// Drops the attachments that an earlier daemon made on interfaces that are no longer wanted.
    pub fn detach_others(&self, interfaces: &[String]) -> Result<()> {
        detach_all_but(&self.pin_path, interfaces).map(drop)
    }

    fn link_path(&self, interface: &str, suffix: &str) -> PathBuf {
        // A bpffs allows no dots in names, and an interface's name has no colons.
        self.pin_path.join(format!("{LINK_PREFIX}{}{suffix}", interface.replace('.', ":")))
    }
}

/// Returns the interfaces that it has detached from.
pub(super) fn detach_all_but(pin_path: &Path, kept: &[String]) -> Result<Vec<String>> {
    let mut detached = Vec::new();
    for pin in fs::read_dir(pin_path)?.flatten() {
        let name = pin.file_name().to_string_lossy().into_owned();
        let Some(name) = name.strip_prefix(LINK_PREFIX) else { continue };
        let at_tc = name.strip_suffix(TC_SUFFIX);
        let interface = at_tc.unwrap_or(name).replace(':', ".");
        if !kept.contains(&interface) {
            match at_tc {
                Some(_) => tc::detach(&pin.path(), &interface)?,
                None => release(&pin.path())?,
            }
            detached.push(interface);
        }
    }
    detached.sort();
    detached.dedup();
    Ok(detached)
}

/// The kernel frees an unpinned link in the background, but at once on its last close.
fn release(link: &Path) -> Result<()> {
    let _last = aya::programs::links::PinnedLink::from_pin(link);
    unpin(link)
}
