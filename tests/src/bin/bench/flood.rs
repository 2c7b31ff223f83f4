//! Drives the load generator that runs in the kernel: see `dhcp-ebpf/src/bin/reference/flood.rs`.
//!
//! A veth hands a frame over on the core that sent it. So the generator and an XDP program keep to
//! the core that sent the first frames, and share it.

use std::{
    iter::Sum,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map, MapData},
    programs::{Xdp, XdpMode},
};
use dhcp_datapath::REFERENCE_PROGRAMS;
use dhcp_ebpf::flood::*;
use dhcp_lab::{Family, Frame, Host, bytecode::take_core, enable_packet_option};
use socket2::Socket;
use zerocopy::{FromZeros, transmute};

use crate::{
    contenders::Kind,
    generator::{Generator, LOST, Lane},
    links::LINKS,
    report::median,
};

/// Requests under way at once on a link: few enough for Kea's queues to drop none.
const KEA_WINDOW: usize = 24;
/// A seed's buffer goes round for the whole run, so it has room for any reply, as a NIC's has.
const SEED_PAYLOAD: u16 = 1000;
/// The budget of a timed run, for each second. No link is that fast.
const BUDGET_A_SECOND: f64 = 1e8;
const POLL: Duration = Duration::from_millis(10);

/// It takes every frame that comes back on the links, until it is dropped.
pub struct Flood {
    ends: [End; LINKS.len()],
    window: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Load {
    /// With 1, both links are served by the first core.
    pub cores: usize,
    /// Whether each request differs from its client's last one, in an option that means nothing.
    pub varies: bool,
}

impl Load {
    pub const ONE_CORE: Self = Self { cores: 1, varies: false };
    pub const TWO_CORES: Self = Self { cores: 2, varies: false };
    pub const FIRST_HITS: Self = Self { cores: 1, varies: true };
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub right: u64,
    pub wrong: u64,
    pub missing: u64,
}

pub struct Round {
    pub tally: Tally,
    /// Right replies a second.
    pub rate: f64,
    /// The same by the median time between two samples, which other work on the core hardly moves.
    pub undisturbed_rate: f64,
}

/// The requests for one link.
pub struct Script {
    /// The link's two ends, each with its interface.
    pub end: Host,
    pub server: Host,
    pub frames: Vec<Vec<u8>>,
    /// Checks a sampled reply more closely than the kernel has.
    pub is_sound: fn(&[u8]) -> bool,
}

/// The generator's end of one link.
struct End {
    run: Array<MapData, [u8; size_of::<Run>()]>,
    samples: Array<MapData, [u8; size_of::<Sample>()]>,
    /// Sends from the server's end.
    seeder: Socket,
    server: Host,
    is_sound: fn(&[u8]) -> bool,
    _attached: Ebpf,
}

impl Flood {
    pub fn attach(generator: &Generator) -> Self {
        let script = |lane: &Lane| Script {
            end: lane.end.clone(),
            server: lane.server.clone(),
            frames: lane.script().collect(),
            is_sound: |frame| Frame::decode(frame).is_some_and(|it| it.checksums_ok),
        };
        Self::of(generator.lanes.each_ref().map(script), generator.kind, Family::V4)
    }

    pub fn of(scripts: [Script; LINKS.len()], kind: Kind, family: Family) -> Self {
        let window = if kind == Kind::Kea { KEA_WINDOW } else { WINDOW };
        Self { ends: scripts.map(|script| End::attach(script, kind, family)), window }
    }

    /// Renews every client once. Kea creates the leases that it lacks.
    pub fn warm_up(&mut self) -> Tally {
        self.run(Load::ONE_CORE, |run| (run.budget, run.lasts_ns) = (run.clients.into(), u64::MAX))
            .tally
    }

    pub fn round(&mut self, load: Load, duration: Duration) -> Round {
        self.run(load, |run| {
            run.budget = (duration.as_secs_f64() * BUDGET_A_SECOND) as u64;
            run.lasts_ns = duration.as_nanos() as u64;
        })
    }

    fn run(&mut self, load: Load, limit: impl Fn(&mut Run)) -> Round {
        for end in &mut self.ends {
            let Run { clients, next, lap, transactions, expects_echo, trims_head, .. } = end.read();
            let kept = Run { clients, next, lap, transactions, ..Run::new_zeroed() };
            let mut run = Run { expects_echo, trims_head, varies: load.varies.into(), ..kept };
            limit(&mut run);
            end.write(run);
        }
        self.seed(load.cores);
        let runs = self.ends.each_ref().map(End::wait);

        let started = runs.iter().map(|run| run.started_ns).min().unwrap();
        let ended = runs.iter().map(|run| run.ended_ns).max().unwrap();
        let right: u64 = runs.iter().map(|run| run.right).sum();
        let each = [0, 1].map(|link| self.ends[link].examine(&runs[link]));
        // The other link's last samples may be from when it had the core to itself.
        let first_to_end = usize::from(runs[1].ended_ns < runs[0].ended_ns);
        Round {
            tally: each.iter().map(|link| link.0).sum(),
            rate: right as f64 * 1e9 / ended.saturating_sub(started).max(1) as f64,
            undisturbed_rate: each[first_to_end].1 * LINKS.len() as f64,
        }
    }

    fn seed(&self, cores: usize) {
        let (seeds, all_ready) = (&seeds(self.window), &Barrier::new(cores));
        thread::scope(|scope| {
            for (core, ends) in self.ends.chunks(LINKS.len() / cores).enumerate() {
                scope.spawn(move || {
                    take_core(core);
                    all_ready.wait();
                    for end in ends {
                        end.seeder.send(seeds).unwrap();
                    }
                });
            }
        });
    }
}

/// One large TCP packet, which the kernel cuts into `count` seeds at once. If they were sent one
/// by one, the first would keep the core busy and hold up the others.
fn seeds(count: usize) -> Vec<u8> {
    const TCP_AT: u16 = 14 + 20;
    const PAYLOAD_AT: u16 = TCP_AT + 20;
    let mut frame = vec![0; usize::from(PAYLOAD_AT) + count * usize::from(SEED_PAYLOAD)];
    // IPv4, and the lengths of its header and of TCP's.
    frame[12..15].copy_from_slice(&[8, 0, 0x45]);
    (frame[IP_PROTOCOL], frame[usize::from(TCP_AT) + 12]) = (SEED_PROTOCOL, 0x50);
    // A `virtio_net_hdr`: it needs a checksum, and is TCP over IPv4.
    let offload = [PAYLOAD_AT, SEED_PAYLOAD, TCP_AT, 16].map(u16::to_ne_bytes);
    [&[1, 1], offload.as_flattened(), &frame].concat()
}

fn fill<const N: usize>(map: Map, frames: Vec<Vec<u8>>) {
    let mut script: Array<_, [u8; N]> = map.try_into().unwrap();
    for (n, frame) in (0..).zip(frames) {
        script
            .set(
                n,
                <[u8; N]>::try_from(&frame[..]).unwrap_or_else(|_| panic!("{} bytes", frame.len())),
                0,
            )
            .unwrap();
    }
}

impl End {
    fn attach(script: Script, kind: Kind, family: Family) -> Self {
        let Script { end, server, frames, is_sound } = script;
        let (program, map) =
            if family == Family::V4 { ("flood", "script") } else { ("flood6", "script6") };
        let clients = frames.len() as u32;
        let mut object =
            EbpfLoader::new().map_max_entries(map, clients).load(REFERENCE_PROGRAMS).unwrap();
        let program: &mut Xdp = object.program_mut(program).unwrap().try_into().unwrap();
        program.load().unwrap();
        end.enter(|| program.attach(end.interface, XdpMode::Driver)).unwrap();

        let fill =
            if family == Family::V4 { fill::<REQUEST_LEN> } else { fill::<{ v6::REQUEST_LEN }> };
        fill(object.take_map(map).unwrap(), frames);
        let mut end = Self {
            run: object.take_map("run").unwrap().try_into().unwrap(),
            samples: object.take_map("samples").unwrap().try_into().unwrap(),
            seeder: server.packet_socket(server.interface, 0),
            server,
            is_sound,
            _attached: object,
        };
        enable_packet_option(&end.seeder, libc::PACKET_VNET_HDR).unwrap();
        // Without GRO or a native program, a veth drops what its peer sends by XDP_TX.
        end.set_gro("on");
        let [expects_echo, trims_head] = [Kind::Reflector, Kind::Us].map(|it| (kind == it).into());
        end.write(Run { clients, expects_echo, trims_head, ..Run::new_zeroed() });
        end
    }

    /// Until every request has been answered, or the rest are lost.
    fn wait(&self) -> Run {
        let (mut last, mut changed_at) = (self.read(), Instant::now());
        loop {
            thread::sleep(POLL);
            let run = self.read();
            if run != last {
                (last, changed_at) = (run, Instant::now());
            } else if (run.budget == 0 && run.right + run.wrong == run.sent)
                || changed_at.elapsed().as_secs_f64() > LOST
            {
                return run;
            }
        }
    }

    /// The tally once the samples are decoded whole, and the rate between them.
    fn examine(&self, run: &Run) -> (Tally, f64) {
        let taken = run.right.div_ceil(SAMPLE_ONE_IN) as usize;
        let read = |n| transmute!(self.samples.get(&((n % SAMPLES) as u32), 0).unwrap());
        let samples: Vec<Sample> = (taken.saturating_sub(SAMPLES)..taken).map(read).collect();
        let broken = samples.iter().filter(|sample| !(self.is_sound)(&sample.frame)).count() as u64;
        let tally = Tally {
            right: run.right - broken,
            wrong: run.wrong + run.strays + broken,
            missing: run.sent - run.right - run.wrong,
        };
        let gaps = Vec::from_iter(samples.windows(2).map(|it| (it[1].at_ns - it[0].at_ns) as f64));
        (tally, if gaps.is_empty() { 0.0 } else { SAMPLE_ONE_IN as f64 * 1e9 / median(&gaps) })
    }

    fn read(&self) -> Run {
        transmute!(self.run.get(&0, 0).unwrap())
    }

    fn write(&mut self, run: Run) {
        let bytes: [u8; size_of::<Run>()] = transmute!(run);
        self.run.set(0, bytes, 0).unwrap();
    }

    fn set_gro(&self, state: &str) {
        self.server.run(&format!("ethtool -K {} gro {state}", self.server.interface));
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.set_gro("off");
    }
}

impl Tally {
    #[track_caller]
    pub fn assert_all_right(self, who: &str) {
        let Self { right, wrong, missing } = self;
        assert!(
            right > 0 && wrong + missing == 0,
            "{who}: {right} right, {wrong} wrong and {missing} missing replies"
        );
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            right: a.right + b.right,
            wrong: a.wrong + b.wrong,
            missing: a.missing + b.missing,
        })
    }
}
