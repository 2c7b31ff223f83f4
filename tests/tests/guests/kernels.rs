//! The whole daemon on older kernels, whose verifiers refuse programs that newer ones accept.

use std::net::TcpStream;

use dhcp_lab::{
    guest::{Guest, wait_on},
    site::{FIRST_NODE, ROUTER},
    *,
};

#[test]
fn linux_6_1_loads_the_program_and_answers() {
    loads_the_program_and_answers("6.1");
}

#[test]
fn linux_6_12_loads_the_program_and_answers() {
    loads_the_program_and_answers("6.12");
}

fn loads_the_program_and_answers(version: &str) {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(3600));
    let guest = Guest::new(&lab, "core");
    let script = format!(
        "ip link set lo up; ip address add {SERVED}/32 dev lo
        ip link set eth0 up; ip address add {FIRST_NODE}/24 dev eth0; ip route add default via {ROUTER}
        echo Linux $(uname -r)
        dhcp-fastpath run --interface eth0 --server-ip {SERVED} --kea {} &
        until wget -q -O /dev/null http://127.0.0.1:9067/readyz 2>/dev/null; do kill -0 $! || exit; sleep 1; done
        echo daemon ready
        nc -l -p 9 </dev/null; kill -KILL $!; wait
        echo daemon gone
        sleep 600",
        kea.host.address
    );
    let console = guest.boot_linux(version, &script);
    wait_on(&console, "the daemon is ready", || console.log().contains("daemon ready"));
    assert!(console.log().contains(&format!("Linux {version}.")));
    let node = Endpoint::new(&lab, SERVED, guest.mac);
    let client = Client::new(1).with(61, b"\x01id").with(12, "host");
    let address = node.lease(&client).yiaddr();

    wait_on(&console, "the daemon is gone", || {
        let _ = lab.router.enter(|| TcpStream::connect((FIRST_NODE, 9)));
        console.log().contains("daemon gone")
    });

    let pxe = client.discover().with(93, [0, 7]).with(82, b"\x01\x04port");
    for request in [client.renew(address), client.rebind(address), pxe] {
        let ours = node.ask(&request);
        assert!(ours.checksums_ok);
        ours.assert_same_as(&kea.ask(&request));
    }
}
