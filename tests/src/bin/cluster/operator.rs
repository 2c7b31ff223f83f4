//! The commands for the fleet, as an operator runs them: through `kubectl exec`, on any node.

use std::process::{Command, Stdio};

use dhcp_lab::*;

use crate::rig::Rig;

/// `all_renew` waits until every client has renewed.
pub fn try_commands(rig: &Rig, all_renew: impl Fn()) {
    let exec = |line: &str| -> Command {
        let mut command = rig.cluster.command();
        command
            .args(["exec", "daemonset/dhcp-fastpath", "--", "dhcp-fastpath"])
            .args(line.split(' '));
        command
    };
    let show = |line: &str, code: i32| {
        let (start, done) = (now(), output(&mut exec(line)));
        let text = String::from_utf8(done.stdout).unwrap();
        println!("   $ dhcp-fastpath {line}   ({:.1} s)", now() - start);
        text.lines().for_each(|line| println!("   {line}"));
        assert_eq!(done.status.code(), Some(code), "{}", String::from_utf8_lossy(&done.stderr));
        text
    };
    let hits = || rig.statuses().map(|status| status["hits"].as_u64().unwrap());

    let fleet = show("status --all", 0);
    assert!(rig.addresses().iter().all(|address| fleet.contains(&address.to_string())));
    assert_eq!(show("sync --all", 0).matches("synced").count(), 3);
    // The later steps show that the first is true.
    show("status --survive 55s", 0);
    show("status --survive 3h", 3);
    let story = show(&format!("history {}", rig.keas[0].leases()[0].address), 0);
    assert!(story.contains("hit: ACK") && story.contains("Kea: ACK"));

    show("bypass on --all", 0);
    let before = hits();
    all_renew();
    assert_eq!(hits(), before, "a kernel answered in bypass");
    show("status --all", 3);
    show("bypass off --all", 0);
    wait_until("every kernel to answer", || {
        hits().iter().zip(before).all(|(now, then)| *now > then)
    });

    // The pod's trace outlives a kubectl that is killed, and must not lock out the next.
    let interrupted = rig.cluster.host.spawn("trace", &mut exec("trace"));
    interrupted.wait_for_log("Tracing");
    drop(interrupted);
    let capture = exec("trace --duration 10s --pcap -").stderr(Stdio::null()).output().unwrap();
    assert!(capture.status.success());
    let file = rig.cluster.host.write("capture.pcap", capture.stdout);
    let frames = run(rig.cluster.host.tool("tshark").args(["-Y", "dhcp", "-r"]).arg(file));
    assert!(frames.contains("DHCP ACK"), "{frames}");
    println!(
        "   tshark reads {} frames from `trace --duration 10s --pcap -`",
        frames.lines().count()
    );
}
