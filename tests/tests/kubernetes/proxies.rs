//! `HTTPS_PROXY` and `NO_PROXY`, with a kubeconfig.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use dhcp_lab::kubernetes::PORT;
use dhcp_lab::*;

use crate::{Deployed, settle};

/// An HTTP proxy on a host's loopback, with the head of each request that it has had.
struct Proxy {
    listener: TcpListener,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    const ADDRESS: &str = "127.0.0.1:3128";

    fn start(host: &Host) -> Self {
        host.enter(|| {
            let listener = TcpListener::bind(Self::ADDRESS).unwrap();
            let (accepting, requests) = (listener.try_clone().unwrap(), Arc::default());
            let log = Arc::clone(&requests);
            thread::spawn(move || {
                for client in accepting.incoming().map_while(Result::ok) {
                    let log = Arc::clone(&log);
                    thread::spawn(move || tunnel(&client, &log));
                }
            });
            Self { listener, requests }
        })
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn tunnel(mut client: &TcpStream, log: &Mutex<Vec<String>>) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
    let target = head.split(' ').nth(1).ok_or(io::ErrorKind::UnexpectedEof)?;
    log.lock().unwrap().push(head.clone());
    let server = TcpStream::connect(target)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(&server, client));
        pass(client, &server)
    })
}

/// The daemon, with none of the machine's own settings for a proxy.
fn daemon(node: &Node, kubeconfig: &Path, settings: &[(&str, &str)]) -> Command {
    let mut command = node.run_command();
    for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
        command.env_remove(name);
    }
    command.arg("--kubernetes").env("KUBECONFIG", kubeconfig).envs(settings.iter().copied());
    command
}

#[test]
fn https_proxy_carries_only_what_goes_to_the_api_server_unless_that_is_exempt() {
    let Deployed { mut node, kea: _kea, cluster, lab: _lab } = Deployed::new();
    let remote = cluster.kubeconfig("account", &cluster.url(), &cluster.token());
    let proxy = Proxy::start(&node.host);
    let mut kubectl = node.host.tool("kubectl");
    kubectl.env_clear().env("KUBECONFIG", &remote).args(["proxy", "--port=8001"]);
    let kubectl = node.host.spawn("kubectl", &mut kubectl);
    kubectl.wait_for_log("Starting to serve");
    let local = cluster.kubeconfig("local", "http://127.0.0.1:8001", "");
    let url = format!("http://user:secret@{}", Proxy::ADDRESS);
    // A node finds Kea only through the API server.
    let mut serve = |client, kubeconfig, settings: &[_]| {
        node.launch(&mut daemon(&node, kubeconfig, settings));
        settle(&node, &Client::new(client));
        node.kill();
        proxy.take_requests()
    };

    let exempt = [("HTTPS_PROXY", &*url), ("NO_PROXY", "localhost,, 198.18.19.0/24,")];
    assert_eq!(serve(1, &remote, &exempt), [""; 0]);
    assert_eq!(serve(2, &local, &[("HTTPS_PROXY", &url)]), [""; 0]);
    assert_eq!(serve(5, &remote, &[("HTTPS_PROXY", &url), ("no_proxy", "localhost,*")]), [""; 0]);

    let connect = format!("CONNECT {}:{PORT} ", cluster.host.address);
    let requests = serve(3, &remote, &[("HTTPS_PROXY", &url), ("NO_PROXY", ".example.com")]);
    let is_right = |it: &String| it.starts_with(&connect) && it.contains("Basic dXNlcjpzZWNyZXQ=");
    assert!(!requests.is_empty() && requests.iter().all(is_right), "{requests:?}");

    let requests = serve(4, &remote, &[("https_proxy", Proxy::ADDRESS)]);
    assert!(requests.iter().any(|it| it.starts_with(&connect) && !it.contains("Basic")));
}

#[test]
fn a_proxy_setting_that_cannot_be_used_is_named_without_its_password() {
    let lab = Lab::new();
    let node = Node::new(&lab);
    let kubeconfig = node.host.write(
        "kubeconfig",
        "clusters: [{name: lab, cluster: {server: 'https://198.18.19.41:6443'}}]\n\
         contexts: [{name: lab, context: {cluster: lab}}]\n\
         current-context: lab\n",
    );

    for (proxy, exempt, named) in [
        ("ftp://user:secret@127.0.0.1:3128", "", "set HTTPS_PROXY"),
        ("http://user:secret word@127.0.0.1:3128", "", "set HTTPS_PROXY"),
        ("http://user:secret@127.0.0.1:3128", "one two", "NO_PROXY cannot be read"),
    ] {
        let settings = [("HTTPS_PROXY", proxy), ("NO_PROXY", exempt)];
        let daemon = node.host.spawn("daemon", &mut daemon(&node, &kubeconfig, &settings));
        daemon.wait_for_log(named);
        assert!(!daemon.log().contains("secret"), "{}", daemon.log());
        assert_eq!(daemon.wait().code(), Some(1));
    }
}
