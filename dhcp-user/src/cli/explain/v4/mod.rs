//! Runs the decision of DHCPv4.

mod forecast;
mod reply;
mod requests;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use dhcp_config::site::Tables;
use dhcp_datapath::clock::now_ms;
use dhcp_datapath::{ConfigMaps, LeaseMaps, NodeMaps};
use dhcp_ebpf::decide::{Work, decide};
use dhcp_ebpf::maps::{Class, Control, Mac};
use dhcp_ebpf::reason::Reason;
use dhcp_ebpf::wire::{UNSET, layers, recognise};
use dhcp_engine::Family;
use dhcp_engine::forward::{Message, message_in, reply_of};
use dhcp_engine::host::{self, HostMaps};
use dhcp_engine::leases::LeaseMap;
use zerocopy::FromZeros;

use super::{Args, Explanation, Leases, Subject, why};
use crate::cli::describe;
use crate::cli::leases::v4::Shown;
use crate::report::Report;
use crate::text::{colon_hex, until_nul};

struct Pinned {
    control: Control,
    tables: Tables,
    leases: LeaseMaps,
    report: Report,
    subnet_by_mac: OnceCell<HashMap<Mac, u32>>,
}

pub(super) fn explain(args: &Args, subject: &Subject) -> Result<Vec<Explanation>> {
    let node = Pinned::open(&args.pins.pin_path)?;
    let frames = match subject {
        Subject::Client(selector) => requests::made_up(args, *selector, &node)?,
        Subject::Capture(frames) => requests::captured(args, frames, &node),
    };
    Ok(frames.iter().filter_map(|frame| node.explain(frame)).collect())
}

impl Pinned {
    fn open(pin_path: &Path) -> Result<Self> {
        let maps = NodeMaps::pinned(pin_path)?;
        let control = maps.control()?;
        Ok(Self {
            control,
            tables: ConfigMaps::pinned(pin_path)?.read(control.generation)?,
            leases: LeaseMaps::pinned(pin_path)?,
            report: Report::read(&maps).unwrap_or_default(),
            subnet_by_mac: OnceCell::new(),
        })
    }

    fn subnet_of_mac(&self, mac: Mac) -> Option<u32> {
        let index = || self.leases.iter().map(|lease| (lease.mac, lease.subnet)).collect();
        self.subnet_by_mac.get_or_init(index).get(&mac).copied()
    }

    fn explain(&self, frame: &[u8]) -> Option<Explanation> {
        let (mut work, now, layers) = (host::new_work(), now_ms(), layers(frame)?);
        // The frame has come in on none of the node's interfaces, and is for none of their MACs.
        let control = Control { interfaces: FromZeros::new_zeroed(), ..self.control };
        let arrival = recognise(frame, layers, &control, u32::MAX, |_| None)?;
        work.request.load(frame, arrival);
        let maps = HostMaps { tables: &self.tables, leases: Some(&self.leases) };
        let outcome = decide(&mut work, &maps, &self.control, now);

        let classes = classes_of(&work, &maps);
        let has_reply = matches!(outcome, Ok(()) | Err(Reason::Drift | Reason::Shadow));
        let reply = has_reply.then(|| reply_of(&work)).flatten();
        let of_address = || host::link_of(&self.tables, work.state.address).map(|link| link.subnet);
        let subnet = Some(work.subnet).filter(|&id| id != 0).or_else(of_address);
        let request = message_in(frame, layers.udp_at);
        let forecast = request.as_ref().zip(subnet).filter(|_| !has_reply);
        let forecast =
            forecast.and_then(|(request, subnet)| self.forecast((frame, arrival), request, subnet));
        Some(Explanation {
            forecast: forecast.unwrap_or_default(),
            request: request
                .map_or("a packet that is not DHCP".into(), |request| summary(&request)),
            hit: outcome.is_ok(),
            reason: outcome.err().map(Reason::label),
            why: outcome
                .err()
                .map(|reason| why(Family::V4, &self.report, reason, subnet))
                .unwrap_or_default(),
            subnet,
            leases: Leases::V4(self.leases.get(work.state.address).map(|it| Shown::of(&it, now))),
            classes: classes.iter().map(|class| until_nul(&class.name)).collect(),
            reply: reply
                .map(|message| reply::parts(&message, &work, &classes, &self.tables))
                .unwrap_or_default(),
            reply_frame: outcome.is_ok().then(|| hex::encode(work.reply.bytes())),
        })
    }
}

/// Those that set something.
fn classes_of<'m>(work: &Work, maps: &'m HostMaps<'_>) -> Vec<&'m Class> {
    let matched = (work.classes.rules & maps.tables.settings.classifier.effective).iter();
    let mut classes: Vec<_> = matched.filter_map(|rule| work.class(rule, maps)).collect();
    classes.dedup();
    classes
}

fn summary(request: &Message) -> String {
    let header = &request.header;
    let parts = [
        Some(describe::kind(request)),
        (header.chaddr != [0; 6]).then(|| format!("from {}", colon_hex(&header.chaddr))),
        request.requested_address().map(|address| format!("for {}", Ipv4Addr::from(address))),
        (header.giaddr != UNSET).then(|| format!("via {}", Ipv4Addr::from(header.giaddr))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
