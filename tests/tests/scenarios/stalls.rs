//! Nothing that the daemon writes to, and nobody who connects to it, can stop it from serving.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use dhcp_lab::*;
use nix::fcntl::{FcntlArg, fcntl};
use nix::mount::{MsFlags, mount};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::Value;

use crate::LONG;

/// Starts the daemon from a shell, after `prelude` and with `redirections`.
fn launch_by_shell(node: &mut Node, kea: &Kea, prelude: &str, flags: &[&str], redirections: &str) {
    let daemon = node.run_command();
    let mut shell = node.host.command("sh");
    shell.args(["-c", &format!(r#"{prelude} exec "$@" {redirections}"#), "sh"]);
    shell.arg(daemon.get_program()).args(daemon.get_args());
    node.launch(shell.args(["--kea", &kea.host.address.to_string()]).args(flags));
}

#[test]
fn idle_connections_take_neither_the_descriptors_nor_the_listener() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    launch_by_shell(&mut node, &kea, "ulimit -n 1024;", &[], "");
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();

    let connect = |n: usize| {
        let mut stream = node.host.enter(|| TcpStream::connect("127.0.0.1:9067")).unwrap();
        // Silent ones, ones that stop in mid-request, and ones that never read their answer.
        let said = ["", "GET /metrics HTTP/1.1\r\n", "GET /metrics HTTP/1.1\r\n\r\n"][n % 3];
        let _ = stream.write_all(said.as_bytes());
        stream
    };
    let mut idle: Vec<_> = (0..1100).map(connect).collect();

    assert!(node.is_ready());
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest is still open");
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.daemon().id())).unwrap().count();
    assert!(descriptors < 256, "{descriptors} descriptors");
    // A new config takes new sockets to Kea's API.
    kea.reconfigure(site::config(2 * LONG)).unwrap();
    node.daemon().wait_for_log("config 2 is in force");
    node.lease(&Client::new(1));
}

#[test]
fn a_pipe_that_nobody_reads_costs_lines_which_are_counted_and_nothing_else() {
    let lab = Lab::new();
    // Each subnet is a finding, and so a line of the log.
    let mut config = site::large_config(LONG, 1000, 0);
    let (kea, mut node) = (Kea::start(&lab, config.clone()), Node::new(&lab));
    let pipe = node.host.dir.join("pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let unread = File::options().read(true).write(true).open(&pipe).unwrap();
    fcntl(&unread, FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    launch_by_shell(&mut node, &kea, "", &["--audit-log=-", "--drain=0s"], ">pipe 2>&1");
    let renewal = node.settle(&Client::new(1));

    wait_until("answers to be dropped", || {
        (0..10_000).for_each(|_| node.tell(&renewal));
        node.metric("audit_dropped_total", "") > 0.0
    });
    while node.metric("log_dropped_total", "") == 0.0 {
        for (longest, findings) in [(LONG, 1000.0), (86_400, 0.0)] {
            config["max-valid-lifetime"] = longest.into();
            kea.reconfigure(config.clone()).unwrap();
            wait_until("the new config", || node.metric("findings", "") == findings);
        }
        assert!(node.metric("config_reads_total", "") < 40.0, "no line was ever dropped");
    }

    assert!(node.is_ready());
    node.lease(&Client::new(2));
    node.daemon().signal(Signal::SIGTERM);
    wait_until("the daemon to end", || !node.daemon().is_running());
}

#[test]
fn an_audit_log_whose_disk_fills_and_is_freed_has_each_answer_once_and_whole() {
    let lab = Lab::new();
    let (kea, mut node) = (Kea::start(&lab, site::config(LONG)), Node::new(&lab));
    let disk = node.host.dir.join("disk");
    fs::create_dir(&disk).unwrap();
    mount(Some("tmpfs"), &disk, Some("tmpfs"), MsFlags::empty(), Some("size=256k")).unwrap();
    let (log, ballast) = (disk.join("audit"), disk.join("ballast"));
    fs::write(&ballast, vec![0; 248 << 10]).unwrap();
    node.start(&[&kea], &["--audit-log", log.to_str().unwrap()]);
    let renewals: Vec<_> = (1..=200).map(|n| node.settle(&Client::new(n))).collect();

    renewals.iter().for_each(|renewal| _ = node.ack(renewal));
    node.daemon().wait_for_log("No space left");
    fs::remove_file(ballast).unwrap();

    let expected = Vec::from_iter(renewals.iter().map(|renewal| renewal.mac.to_string()));
    let macs =
        wait_for("all lines", || macs_in(&log).ok().filter(|all| all.last() == expected.last()));
    assert_eq!(macs, expected);
}

/// Fails for a line that is not whole.
fn macs_in(audit_log: &Path) -> io::Result<Vec<String>> {
    let mac = |line: io::Result<String>| {
        Ok(serde_json::from_str::<Value>(&line?)?["mac"].as_str().unwrap().to_owned())
    };
    BufReader::new(File::open(audit_log)?).lines().map(mac).collect()
}
