//! Checks that the node's other traffic is unharmed.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddrV4, TcpStream},
    thread,
    time::{Duration, Instant},
};

use dhcp_lab::{site::FIRST_NODE, *};
use socket2::SockRef;

use crate::rig::Rig;

pub const STREAM_BYTES: usize = 2 << 20;
const ECHO: SocketAddrV4 = SocketAddrV4::new(FIRST_NODE, 7);
const FIRST_SENDER: Ipv4Addr = Ipv4Addr::new(198, 18, 19, 200);
/// So little is in flight that no queue on the way overflows, and any loss is the node's doing.
const SEND_BUFFER_BYTES: usize = 16 << 10;
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

impl Rig {
    /// The node echoes a TCP stream, which comes back as it was sent. On a busy machine a rare stream
    /// has a repeat that is not accounted for, but a program that drops segments does so in each.
    pub fn a_stream_is_unharmed(&self) {
        assert!(self.echoes_without_loss() || self.echoes_without_loss(), "both lost segments");
    }

    fn echoes_without_loss(&self) -> bool {
        let sender = self.lab.server("sender", FIRST_SENDER);
        sender.ip("link set eth0 mtu 9000");
        self.lab.router.ip(&format!("link set {} mtu 9000", sender.name));
        self.run(&format!("nc -l -p {} -e cat >/dev/console 2>&1 &", ECHO.port()));
        let stream = wait_for("the echo", || sender.enter(|| TcpStream::connect(ECHO)).ok());
        SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let (mut sent, mut echoed) = (vec![0; STREAM_BYTES], vec![0; STREAM_BYTES]);
        fastrand::fill(&mut sent);

        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).expect("the stream stalled"));
            (&stream).read_exact(&mut echoed).expect("the echo stalled");
        });

        assert!(echoed == sent, "the stream was changed");
        // TCP repairs what is damaged or lost. It also repeats what is only late, but the node then
        // reports a duplicate (RFC 2883).
        let (count, start) = (|name| tcp_counter(&sender, name), Instant::now());
        let lost = wait_for("the reports of duplicates", || {
            let harmless = count("TCPSynRetrans") + count("TCPDSACKRecvSegs");
            let lost = count("RetransSegs").saturating_sub(harmless);
            (lost == 0 || start.elapsed() > REPORT_PATIENCE).then_some(lost)
        });
        if lost > 0 {
            println!("{lost} repeated segments of a stream did not prove duplicates");
        }
        lost == 0
    }
}

fn tcp_counter(host: &Host, wanted: &str) -> u64 {
    let read = |name| fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap();
    let tables = host.enter(|| read("snmp") + &read("netstat"));
    let rows = Vec::from_iter(tables.lines().filter(|row| row.starts_with("Tcp")));
    let mut counters = rows.chunks(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    counters.find(|&(name, _)| name == wanted).unwrap().1.parse().unwrap()
}
