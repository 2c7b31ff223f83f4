//! Checks that the node's other traffic is unharmed.

use std::{
    io::{Read, Write},
    net::{SocketAddrV4, TcpStream},
    thread,
};

use dhcp_lab::{site::FIRST_NODE, *};
use socket2::SockRef;

use crate::rig::Rig;

const ECHO: SocketAddrV4 = SocketAddrV4::new(FIRST_NODE, 7);
pub const STREAM_BYTES: usize = 2 << 20;
/// So little is in flight that no queue on the way overflows, and any loss is the node's doing.
const SEND_BUFFER_BYTES: usize = 16 << 10;

impl Rig {
    /// The node echoes a TCP stream, which comes back as it was sent.
    pub fn a_stream_is_unharmed(&self) {
        let mut sent = vec![0; STREAM_BYTES];
        fastrand::fill(&mut sent);
        let harm = self.harmed_segments();
        self.run(&format!("nc -l -p {} -e cat >/dev/console 2>&1 &", ECHO.port()));
        let stream =
            wait_for("the echo", || self.lab.router.enter(|| TcpStream::connect(ECHO)).ok());
        SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();

        let mut echoed = vec![0; STREAM_BYTES];
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).expect("the stream stalled"));
            (&stream).read_exact(&mut echoed).expect("the echo stalled");
        });

        assert!(echoed == sent, "the stream was changed");
        assert_eq!(self.harmed_segments(), harm, "segments with bad checksums, and after a gap");
    }

    /// TCP repairs what is damaged or lost, so only the node's counters show it.
    fn harmed_segments(&self) -> [u64; 2] {
        let table = self.run("grep -h ^Tcp /proc/net/snmp /proc/net/netstat");
        let rows = Vec::from_iter(table.lines().map(|row| row.split(' ')));
        ["InCsumErrors", "TCPOFOQueue"].map(|wanted| {
            let mut counters = rows.chunks(2).flat_map(|pair| pair[0].clone().zip(pair[1].clone()));
            counters.find(|&(name, _)| name == wanted).unwrap().1.parse().unwrap()
        })
    }
}
