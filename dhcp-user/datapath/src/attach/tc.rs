//! The tc ingress hook, which holds a list of programs. Ours goes first, as one that comes before
//! it may take a request or change its address.
//!
//! From Linux 6.6 on the list is TCX, and the pin is a link. Before that it is the filters of a
//! clsact qdisc. A filter outlives the daemon by itself, and the pin only notes where there is one.

use std::panic::resume_unwind;
use std::path::Path;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow};
use aya::programs::links::{FdLink, Link, PinnedLink};
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType::Ingress};
use tokio::runtime;

use super::{TC_SUFFIX, release};
use crate::Datapath;
use crate::folder::unpin;
use crate::load::TC_PROGRAM_NAME;
use crate::netlink::{Filter, Interface, Netlink};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Found {
    /// Our program, and whether it is the first.
    ours: Option<(u32, bool)>,
    /// `None` with TCX.
    filters: Option<Vec<Filter>>,
    is_pinned: bool,
}

impl Found {
    pub fn is_attached(&self) -> bool {
        self.ours.is_some()
    }

    pub fn is_first(&self) -> bool {
        matches!(self.ours, Some((_, true)))
    }
}

impl Datapath {
    pub(super) async fn find_at_tc(
        &self,
        netlink: &Netlink,
        interface: &Interface,
    ) -> Result<Found> {
        let pin = self.link_path(&interface.name, TC_SUFFIX);
        let is_pinned = pin.exists();
        let Ok(programs) = tcx_programs(interface.index) else {
            let filters = netlink.ingress_filters(interface).await?;
            let mut numbered = filters.iter().enumerate();
            let ours = numbered.find(|(_, it)| is_ours(it)).map(|(i, it)| (it.program, i == 0));
            return Ok(Found { ours, filters: Some(filters), is_pinned });
        };
        let link = PinnedLink::from_pin(pin).ok();
        let id = link.map(|link| FdLink::from(link).info()).transpose()?.map(|it| it.program_id());
        let ours = id.filter(|id| programs.contains(id)).map(|id| (id, programs[0] == id));
        Ok(Found { ours, filters: None, is_pinned })
    }

    pub(super) fn attach_at_tc(&mut self, interface: &Interface, found: &Found) -> Result<()> {
        let (pin, staging) =
            (self.link_path(&interface.name, TC_SUFFIX), self.pin_path.join("staging"));
        let (name, program) = (interface.name.as_str(), self.tc_program()?);
        unpin(&staging)?;
        let attached = match &found.filters {
            None => attach_link(program, name, found, &pin, &staging),
            Some(filters) => attach_filter(program, name, filters, &pin, &staging),
        };
        attached.map_err(|error| anyhow!("tc mode was refused on {name}: {error:#}"))
    }
}

fn attach_link(
    program: &mut SchedClassifier,
    interface: &str,
    found: &Found,
    pin: &Path,
    staging: &Path,
) -> Result<()> {
    let old = PinnedLink::from_pin(pin).map(FdLink::from);
    if found.is_first() {
        let id = program.attach_to_link(old?.try_into()?)?;
        // The pin keeps it alive.
        drop(FdLink::try_from(program.take_link(id)?)?);
        return Ok(());
    }
    // A list cannot hold one program twice. An earlier daemon's goes when `old` is closed.
    let id = program.info()?.id();
    if found.ours == Some((id, false)) {
        unpin(pin)?;
        drop(old);
    }
    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
    let id = program.attach_with_options(interface, Ingress, first)?;
    FdLink::try_from(program.take_link(id)?)?.pin(staging)?;
    Ok(fs::rename(staging, pin)?)
}

fn attach_filter(
    program: &mut SchedClassifier,
    interface: &str,
    filters: &[Filter],
    pin: &Path,
    staging: &Path,
) -> Result<()> {
    program.pin(staging)?;
    fs::rename(staging, pin)?;
    let id = match filters.first().filter(|first| is_ours(first)) {
        Some(ours) => program.attach_to_link(link_of(interface, ours)?)?,
        None => {
            // It fails if there is one already. Any other cause shows in the next step.
            let _ = tc::qdisc_add_clsact(interface);
            // The newest filter of a priority runs first. A handle that the kernel chose would be
            // 1, which is the one that other programs replace.
            let is_free = |handle: &u32| filters.iter().all(|it| it.handle != *handle);
            let handle = (0x6700..).find(is_free).unwrap_or_default().into();
            let first = TcAttachOptions::Netlink(NlOptions { priority: 1, handle, classid: None });
            program.attach_with_options(interface, Ingress, first).with_context(|| {
                format!(
                    "it needs the modules sch_ingress and cls_bpf, and priority 1 in `tc filter show dev {interface} ingress`, which only `bpf` filters for `protocol all` can share"
                )
            })?
        }
    };
    // Dropping it would remove the filter.
    std::mem::forget(program.take_link(id)?);
    for earlier in filters.iter().skip(1).filter(|it| is_ours(it)) {
        link_of(interface, earlier)?.detach()?;
    }
    Ok(())
}

fn is_ours(filter: &Filter) -> bool {
    filter.name == TC_PROGRAM_NAME
}

fn link_of(interface: &str, filter: &Filter) -> io::Result<SchedClassifierLink> {
    SchedClassifierLink::attached(interface, Ingress, filter.priority, filter.handle.into(), None)
}

pub(super) fn detach(pin: &Path, interface: &str) -> Result<()> {
    if SchedClassifier::from_pin(pin).is_ok() {
        remove_filters(interface)
            .with_context(|| format!("cannot remove the tc filter of {interface}"))?;
    }
    release(pin)
}

/// aya's own search takes every filter for a `bpf` one, and fails on those of other kinds.
fn remove_filters(name: &str) -> Result<()> {
    let remove = || async {
        let netlink = Netlink::connect()?;
        let all = netlink.interfaces().await?;
        let Some(interface) = all.iter().find(|it| it.name == name) else { return Ok(()) };
        for ours in netlink.ingress_filters(interface).await?.iter().filter(|it| is_ours(it)) {
            link_of(name, ours)?.detach()?;
        }
        Ok(())
    };
    // On a thread of its own, as some callers are within a runtime and others have none.
    let run = || runtime::Builder::new_current_thread().enable_io().build()?.block_on(remove());
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, run).map(|it| it.join()))?
        .unwrap_or_else(|panic| resume_unwind(panic))
}

/// The programs' ids, in order. aya's query opens each program, which takes CAP_SYS_ADMIN.
#[allow(unsafe_code)]
fn tcx_programs(interface: u32) -> io::Result<Vec<u32>> {
    const BPF_PROG_QUERY: libc::c_int = 16;
    const BPF_TCX_INGRESS: u32 = 46;
    /// The most that the kernel allows on one hook.
    const MAX: usize = 64;
    #[repr(C)]
    #[derive(Default)]
    struct Query {
        interface: u32,
        attach_type: u32,
        flags: [u32; 2],
        ids: u64,
        count: [u32; 2],
        /// The kernel writes a revision here.
        rest: [u64; 4],
    }
    let mut ids = vec![0_u32; MAX];
    let mut query = Query {
        interface,
        attach_type: BPF_TCX_INGRESS,
        ids: ids.as_mut_ptr() as u64,
        count: [MAX as u32, 0],
        ..Query::default()
    };
    // SAFETY: `query` has the kernel's layout, and `ids` has room for `count`.
    if unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, &raw mut query, size_of::<Query>()) }
        != 0
    {
        return Err(io::Error::last_os_error());
    }
    ids.truncate(query.count[0] as usize);
    Ok(ids)
}
