//! The bytecode's answer beside Kea's own, for the same request.

use std::{collections::BTreeMap, fmt, time::Duration};

use aya::{
    maps::{Map, MapData, PerCpuArray},
    programs::Xdp,
};
use aya_obj::programs::XdpAttachType;
use dhcp_datapath::NodeMaps;
use dhcp_ebpf::maps::Control;
use dhcp_ebpf::reason::{OUTCOMES, Reason, outcome_at};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use serde_json::Value;

use crate::bytecode::{ROUTER_MAC, Run, XDP_TX, test_run};
use crate::{Frame, Kea, MessageType, Node, Request, SERVED, Server, output};

const BOOT_SERVER_PORT: u16 = 4011;
/// How many requests wait for Kea at once. They fit in its socket's buffer.
const WINDOW: usize = 64;
/// The least that the default `--max-hold` comes to.
const MAX_HOLD: u32 = 4 * 3600;
const KEA_PATIENCE: Duration = Duration::from_secs(20);

/// Runs requests through a node's attached program, on the maps that its daemon has filled. A test
/// run passes nothing on, so every answer here is the kernel's.
pub struct Comparison<'a> {
    program: Xdp,
    counters: PerCpuArray<MapData, [u64; OUTCOMES]>,
    node: &'a Node,
    kea: &'a Kea,
    window: usize,
}

#[derive(Debug)]
pub enum Verdict {
    Same,
    Missed(Reason),
    Differs(Vec<String>),
}

impl<'a> Comparison<'a> {
    /// The daemon's flags. Kea's leases change as it answers, and the node must not hear of that.
    pub const FLAGS: [&'static str; 6] =
        ["--sync-interval", "1h", "--client-miss-limit", "0", "--miss-limit", "0"];

    pub fn new(node: &'a Node, kea: &'a Kea) -> Self {
        let program =
            Xdp::from_pin(node.pin_path.join("program"), XdpAttachType::Interface).unwrap();
        let counters = Map::PerCpuArray(MapData::from_pin(node.pin_path.join("counters")).unwrap());
        Self { program, counters: counters.try_into().unwrap(), node, kea, window: WINDOW }
    }

    /// For a Kea that does not answer in order, as with several threads or an HA partner.
    pub fn one_at_a_time(self) -> Self {
        Self { window: 1, ..self }
    }

    /// The kernel's answer alone. Kea is not asked, so its leases stay as they are.
    pub fn attempt(&self, request: &Request) -> Result<Frame, Verdict> {
        self.hold_still();
        let answer = self.kernel_answer(request);
        self.node.daemon().thaw();
        answer
    }

    /// One verdict for each request. Kea is asked only those that hit, and `explain` all of them.
    pub fn judge(&self, requests: &[Request]) -> Vec<Verdict> {
        let requests: Vec<_> = requests.iter().map(Request::anew).collect();
        self.hold_still();

        let mut explanations = self.explanations(&requests).into_iter();
        let mut verdicts = Vec::new();
        for window in requests.chunks(self.window) {
            let ours: Vec<_> = window.iter().map(|request| self.kernel_answer(request)).collect();
            let hits = window.iter().zip(&ours).filter(|(_, answer)| answer.is_ok());
            let keas = self.kea_answers(hits.map(|(request, _)| request));
            verdicts.extend(window.iter().zip(ours).map(|(request, ours)| {
                let explained = explanations.next().expect("explain skipped a request");
                let differences = match (ours, keas.get(&request.xid)) {
                    (ours, _) if !is_explained(&ours, &explained) => {
                        vec![format!("the kernel gives {ours:?}, and explain {explained}")]
                    }
                    (Err(verdict), _) => return verdict,
                    (Ok(ours), None) => vec![format!("Kea does not answer, and we sent {ours:?}")],
                    (Ok(ours), Some(keas)) => differences(request, &ours, keas),
                };
                if differences.is_empty() { Verdict::Same } else { Verdict::Differs(differences) }
            }));
        }
        self.node.daemon().thaw();
        verdicts
    }

    /// A daemon that is slow to beat would change the rules between two runs of one request.
    fn hold_still(&self) {
        self.node.daemon().freeze();
        let mut maps = NodeMaps::pinned(&self.node.pin_path).unwrap();
        maps.set_control(&Control { heartbeat_ms: u64::MAX, ..maps.control().unwrap() }).unwrap();
    }

    /// What `dhcp-fastpath explain` says of a capture of `requests`.
    fn explanations(&self, requests: &[Request]) -> Vec<Value> {
        let mut capture = PcapWriter::new(Vec::new()).unwrap();
        for frame in requests.iter().map(|request| self.frame(request)) {
            let packet = PcapPacket::new(Duration::ZERO, frame.len() as u32, &frame[..]).unwrap();
            capture.write_packet(&packet).unwrap();
        }
        let path = self.node.host.write("compared.pcap", capture.into_inner());
        let printed = output(self.node.cli("explain").arg(path).arg("--json"));
        serde_json::from_slice(&printed.stdout).unwrap_or_else(|_| {
            panic!("explain failed: {}", String::from_utf8_lossy(&printed.stderr))
        })
    }

    fn kernel_answer(&self, request: &Request) -> Result<Frame, Verdict> {
        let (frame, before) = (self.frame(request), self.counts());
        let Run { action, frame: output, .. } = test_run(&self.program, &frame);
        let fault = |fault: &str| Verdict::Differs(vec![format!("{fault}: {output:02x?}")]);
        if action == XDP_TX {
            // A second may pass between the first two runs, and change the lease time.
            let [second, third] = [(); 2].map(|()| test_run(&self.program, &frame).frame);
            let times = |frame: &[u8]| Frame::decode(frame).map(|it| it.number(51));
            if second != output && (second != third || times(&second) == times(&output)) {
                return Err(fault("the remembered reply differs from the first"));
            }
            return Frame::decode(&output).ok_or_else(|| fault("the reply is not DHCP"));
        }
        let counted = before.into_iter().zip(self.counts()).position(|(old, new)| old != new);
        Err(match counted.and_then(outcome_at) {
            Some(Err(reason)) if output == frame => Verdict::Missed(reason),
            Some(Err(_)) => fault("a miss changed the packet"),
            _ => fault("a miss has no reason"),
        })
    }

    fn frame(&self, request: &Request) -> Vec<u8> {
        request.frame(ROUTER_MAC, self.node.host.mac, SERVED)
    }

    fn counts(&self) -> [u64; OUTCOMES] {
        let by_cpu = self.counters.get(&0, 0).unwrap();
        std::array::from_fn(|outcome| by_cpu.iter().map(|counts| counts[outcome]).sum())
    }

    /// Kea's replies, by transaction id.
    fn kea_answers<'r>(&self, requests: impl Iterator<Item = &'r Request>) -> BTreeMap<u32, Frame> {
        let wire = &self.kea.endpoint().wire;
        wire.take();
        let tell = |request: &Request| {
            self.kea.tell(&self.as_sent_to_kea(request.clone()));
            request.xid
        };
        // Kea runs one thread, so its last reply comes last.
        if let Some(last) = requests.map(tell).fold(None, |_, xid| Some(xid)) {
            wire.find(KEA_PATIENCE, |frame| frame.is_reply() && frame.xid() == last);
            assert!(self.kea.process().is_running(), "Kea has crashed");
        }
        wire.take().into_iter().filter(Frame::is_reply).map(|reply| (reply.xid(), reply)).collect()
    }

    /// The request of a client that has Kea for its server, untagged. Kea has no port 4011, and gives the
    /// same options for an INFORM.
    fn as_sent_to_kea(&self, mut request: Request) -> Request {
        request.vlan = None;
        if request.port == BOOT_SERVER_PORT {
            request = Request { port: 67, ..request.with(53, [MessageType::Inform.into()]) };
            request.source.set_port(68);
        }
        for (code, value) in &mut request.options {
            if *code == 54 && *value == SERVED.octets() {
                *value = self.kea.host.address.octets().into();
            }
        }
        request
    }
}

fn is_explained(ours: &Result<Frame, Verdict>, explained: &Value) -> bool {
    let reply = || Frame::decode(&hex::decode(explained["reply_frame"].as_str()?).ok()?);
    match ours {
        Ok(ours) => reply().is_some_and(|reply| {
            reply.destination == ours.destination && reply.differences(ours).is_empty()
        }),
        Err(Verdict::Missed(reason)) => explained["reason"] == reason.label(),
        Err(_) => true,
    }
}

/// Promise 2, and beyond it that the lease time and timers are Kea's unless the lease is short.
fn differences(request: &Request, ours: &Frame, keas: &Frame) -> Vec<String> {
    let mut differences = ours.differences(keas);
    let destination =
        if request.port == BOOT_SERVER_PORT { request.source } else { keas.destination };
    if ours.destination != destination || ours.vlan != request.vlan || !ours.checksums_ok {
        differences.push(format!("not a sound frame to {destination}: {ours:?}"));
    }
    let times = |frame: &Frame| [51, 58, 59].map(|code| frame.number(code));
    let cut_short = ours
        .number(51)
        .zip(keas.number(51))
        .is_some_and(|(ours, keas)| ours < keas && u64::from(ours) * 4 >= u64::from(keas) * 3);
    // A client that asks for more than the usual time may be told less, to leave room for a hold.
    let leaves_room = request.options.iter().any(|(code, _)| *code == 51)
        && ours
            .number(51)
            .zip(keas.number(51))
            .is_some_and(|(ours, keas)| (keas.min(MAX_HOLD) / 4 * 3 / 4..keas).contains(&ours));
    if cut_short || leaves_room {
        differences.retain(|line| !line.starts_with("option 58") && !line.starts_with("option 59"));
    } else if times(ours) != times(keas) {
        differences.push(format!("times: ours {:?}, Kea's {:?}", times(ours), times(keas)));
    }
    differences
}

/// Counts verdicts.
#[derive(Debug, Default)]
pub struct Tally {
    pub requests: usize,
    pub hits: usize,
    pub different: usize,
    pub misses: BTreeMap<Reason, usize>,
}

impl Tally {
    pub fn add(&mut self, verdict: &Verdict) {
        self.requests += 1;
        match verdict {
            Verdict::Missed(reason) => *self.misses.entry(*reason).or_default() += 1,
            Verdict::Same => self.hits += 1,
            Verdict::Differs(_) => {
                (self.hits, self.different) = (self.hits + 1, self.different + 1)
            }
        }
    }

    pub fn hit_share(&self) -> f64 {
        self.hits as f64 / self.requests.max(1) as f64
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { requests, hits, different, misses } = self;
        let share = self.hit_share() * 100.0;
        write!(f, "{requests} requests, {hits} hits ({share:.1}%), {different} different")?;
        let misses: Vec<_> = misses.iter().map(|(why, n)| format!("{} {n}", why.label())).collect();
        if misses.is_empty() { Ok(()) } else { write!(f, "; misses: {}", misses.join(", ")) }
    }
}
