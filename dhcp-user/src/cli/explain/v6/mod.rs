//! Runs the decision of DHCPv6.

mod forecast;
mod reply;
mod requests;

use std::path::Path;

use anyhow::Result;
use dhcp_config::v6::Tables;
use dhcp_datapath::NodeMaps;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::v6::{ConfigMaps, LeaseMaps};
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::{Outcome, Reason};
use dhcp_ebpf::v6::decide::{Work, decide};
use dhcp_ebpf::v6::maps::{Duid, Identity, Lease, ia_key};
use dhcp_ebpf::v6::wire::{Arrival, recognise};
use dhcp_engine::Family;
use dhcp_engine::address::v6;
use dhcp_engine::forward::v6::{Association, Message, message_in};
use dhcp_engine::v6::host::{self, HostMaps};
use dhcp_engine::v6::maps::{LeaseMap, MemoryLeases};
use zerocopy::FromZeros;

use super::{Args, Explanation, Leases, Subject, why};
use crate::cli::leases::v6::{Leased, Shown};
use crate::report::Report;
use crate::text::{colon_hex, message_kind6};

const AS_WITNESSED: &str =
    "this takes the request to be the same as the last that Kea answered, as no other can hit";

struct Pinned {
    control: Control,
    identity: Identity,
    tables: Tables,
    leases: LeaseMaps,
    report: Report,
}

/// `is_alone` if there is no IPv4 to explain.
pub(super) fn explain(args: &Args, subject: &Subject, is_alone: bool) -> Result<Vec<Explanation>> {
    let node = Pinned::open(&args.pins.pin_path)?;
    let frames = match subject {
        Subject::Client(selector) => requests::made_up(args, *selector, is_alone, &node)?,
        Subject::Capture(frames) => requests::captured(args, frames, &node),
    };
    let is_made_up = matches!(subject, Subject::Client(_));
    Ok(frames.iter().filter_map(|frame| node.explain(frame, is_made_up)).collect())
}

impl Pinned {
    fn open(pin_path: &Path) -> Result<Self> {
        let (maps, leases) = (NodeMaps::pinned6(pin_path)?, LeaseMaps::pinned(pin_path)?);
        let control = maps.control()?;
        Ok(Self {
            control,
            identity: leases.identity(),
            tables: ConfigMaps::pinned(pin_path)?.read(control.generation)?,
            leases,
            report: Report::read(&maps).unwrap_or_default(),
        })
    }

    fn decide(
        &self,
        (frame, arrival): (&[u8], Arrival),
        leases: &dyn LeaseMap,
        (control, now_ms): (&Control, u64),
    ) -> (Outcome, Box<Work>) {
        let (mut work, maps) =
            (host::new_work(), HostMaps { tables: &self.tables, leases: Some(leases) });
        work.request.load(frame, arrival);
        (decide(&mut work, &maps, control, &self.identity, now_ms), work)
    }

    fn explain(&self, frame: &[u8], is_made_up: bool) -> Option<Explanation> {
        // The frame has come in on none of the node's interfaces, and is for none of their MACs.
        let control = Control { interfaces: FromZeros::new_zeroed(), ..self.control };
        let arrived = (frame, recognise(frame, &control, &self.identity, u32::MAX)?);
        let (request, now) = (message_in(frame), now_ms());
        let leases = request.iter().flat_map(|it| it.ias().filter_map(|ia| self.lease_of(it, &ia)));
        let leases = Vec::from_iter(leases);

        let (mut outcome, mut work) = self.decide(arrived, &self.leases, (&self.control, now));
        let mut supposition = None;
        // The maps have only a fingerprint of the client's own request.
        if is_made_up && outcome == Err(Reason::NotWitnessed) && are_witnessed_alike(&leases) {
            let as_witnessed = |it: &Lease| Lease { witnessed: work.fingerprint, ..*it };
            let supposed = self.supposing(leases.iter().map(as_witnessed));
            (outcome, work) = self.decide(arrived, &supposed, (&self.control, now));
            supposition = (outcome != Err(Reason::NotWitnessed)).then(|| AS_WITNESSED.to_owned());
        }

        let has_reply = matches!(outcome, Ok(()) | Err(Reason::Drift | Reason::Shadow));
        let subnet = Some(work.subnet).filter(|&id| id != 0);
        let forecast = request.as_ref().zip(subnet).filter(|_| !has_reply);
        let forecast = forecast.and_then(|(request, id)| self.forecast(arrived, request, id));
        let why = outcome.err().map(|reason| why(Family::V6, &self.report, reason, subnet));
        Some(Explanation {
            request: request.as_ref().map_or("a packet that is not DHCP".into(), summary),
            hit: outcome.is_ok(),
            reason: outcome.err().map(Reason::label),
            why: why.into_iter().flatten().chain(supposition).collect(),
            subnet,
            leases: Leases::V6(leases.iter().map(|it| Shown::of(it, &self.leases, now)).collect()),
            classes: Vec::new(),
            reply: if has_reply { reply::parts(&work, &self.tables, |_| true) } else { Vec::new() },
            forecast: forecast.unwrap_or_default(),
            reply_frame: outcome.is_ok().then(|| hex::encode(work.reply.bytes())),
        })
    }

    /// The one that the IA names, whoever has it, or else the IA's own.
    fn lease_of(&self, request: &Message, ia: &Association) -> Option<Lease> {
        let own = || self.leases.client(ia_key(&Duid::new(request.client())?, ia.id, ia.is_prefix));
        self.leases.get(ia.addresses().next().map(v6).or_else(own)?)
    }

    /// Maps with only these leases, and their answers.
    fn supposing(&self, leases: impl Iterator<Item = Lease>) -> MemoryLeases {
        let mut maps = MemoryLeases::default();
        for lease in leases {
            maps.put(&lease.sealed());
            maps.set_client(lease.ia_key(), Some(lease.address));
            maps.set_answer(lease.answer, self.leases.answer(lease.answer).as_ref());
        }
        maps
    }
}

fn are_witnessed_alike(leases: &[Lease]) -> bool {
    leases.iter().all(|it| it.witnessed != 0 && it.witnessed == leases[0].witnessed)
}

fn summary(request: &Message) -> String {
    let leases = request.ias().flat_map(|ia| ia.leases).filter(|it| it.address != [0; 16]);
    let leases =
        Vec::from_iter(leases.map(|it| Leased::new(it.address, it.prefix_len).to_string()));
    let parts = [
        Some(message_kind6(request.kind)),
        (!request.client().is_empty()).then(|| format!("from {}", colon_hex(request.client()))),
        (!leases.is_empty()).then(|| format!("for {}", leases.join(", "))),
        request.link().map(|link| format!("via {link}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}
