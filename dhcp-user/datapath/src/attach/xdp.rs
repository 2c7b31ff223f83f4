//! The XDP hook, which holds one program.

use anyhow::{Result, anyhow, bail};
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::{self, loaded_programs};
use rtnetlink::packet_route::link::InfoKind;

use super::{Hooks, XdpMode, release};
use crate::Datapath;
use crate::netlink::Interface;

/// Above this a frame needs several pages, which some drivers cannot give to XDP.
const MAX_ONE_PAGE_MTU: u32 = 3498;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Found {
    pub mode: XdpMode,
    program: u32,
}

impl Datapath {
    pub(super) fn find_at_xdp(&self, interface: &Interface) -> Result<Option<Found>> {
        let Ok(link) = PinnedLink::from_pin(self.link_path(&interface.name, "")) else {
            return Ok(None);
        };
        let program = FdLink::from(link).info()?.program_id();
        let modes = [
            (interface.native_program, XdpMode::Native),
            (interface.generic_program, XdpMode::Generic),
        ];
        Ok(modes
            .into_iter()
            .find(|it| it.0 == Some(program))
            .map(|(_, mode)| Found { mode, program }))
    }

    pub(super) fn attach_at_xdp(
        &mut self,
        interface: &Interface,
        hooks: &Hooks,
        mode: XdpMode,
    ) -> Result<()> {
        let (path, was) = (self.link_path(&interface.name, ""), hooks.xdp.as_ref());
        if was.is_some_and(|found| found.mode == mode) {
            let (link, program) = (FdLink::from(PinnedLink::from_pin(&path)?), self.program()?);
            let id = program.attach_to_link(link.try_into()?)?;
            // The pin keeps it alive.
            drop(FdLink::try_from(program.take_link(id)?)?);
            return Ok(());
        }
        if let Some(taken) = taken(interface, hooks) {
            bail!("{taken}. --xdp-mode tc works beside it");
        }
        release(&path)?;
        let Err(error) = self.link(interface, mode) else { return Ok(()) };
        if let Some(found) = was {
            // It should go on answering while this daemon cannot start.
            self.link(interface, found.mode)?;
        }
        let (name, error) = (&interface.name, error.root_cause());
        Err(match mode {
            XdpMode::Native => anyhow!(
                "native mode was refused on {name}: {} ({error}). --xdp-mode tc works there",
                likely_cause(interface)
            ),
            _ => anyhow!("cannot attach to {name}: {error}"),
        })
    }

    fn link(&mut self, interface: &Interface, mode: XdpMode) -> Result<()> {
        let mode = match mode {
            XdpMode::Native => programs::XdpMode::Driver,
            _ => programs::XdpMode::Skb,
        };
        let (path, program) = (self.link_path(&interface.name, ""), self.program()?);
        let id = program.attach_to_if_index(interface.index, mode)?;
        FdLink::try_from(program.take_link(id)?)?.pin(path)?;
        Ok(())
    }
}

/// Says so if another program has the hook.
pub(super) fn taken(interface: &Interface, hooks: &Hooks) -> Option<String> {
    let other = interface.native_program.or(interface.generic_program)?;
    hooks.xdp.is_none().then(|| {
        let info = loaded_programs().flatten().find(|info| info.id() == other);
        let name = info.as_ref().and_then(|info| info.name_as_str()).filter(|it| !it.is_empty());
        format!(
            "the XDP hook of {} is taken by program {other}{}, which is left alone",
            interface.name,
            name.map(|name| format!(" ({name})")).unwrap_or_default()
        )
    })
}

/// The kernel gives only an errno.
fn likely_cause(interface: &Interface) -> String {
    match &interface.kind {
        Some(InfoKind::Vlan) => "it is a VLAN device".into(),
        Some(InfoKind::Bridge) => "it is a bridge".into(),
        _ if interface.mtu > MAX_ONE_PAGE_MTU => {
            format!("its driver has no XDP support at an MTU of {}", interface.mtu)
        }
        Some(InfoKind::Bond) => {
            "its bond mode has no XDP support, or a member has none, or has a program".into()
        }
        _ => format!(
            "its driver has no XDP support, or LRO is on (`ethtool -K {} lro off`)",
            interface.name
        ),
    }
}
