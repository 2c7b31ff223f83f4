//! Every way to reach Kea's control API, each with no resources: the running config alone serves.

use std::fs;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

/// One word, as Kea 3.0 reads no more of a password file.
const PASSWORD: &str = "correct-horse";

/// A lease that Kea granted before the daemon started can only hit if config and leases were read.
fn syncs(lab: &Lab, setup: KeaSetup, flags: &[&str]) {
    let kea = setup.start(lab, site::config(LONG));
    let client = Client::new(1);
    let renewal = kea.settle(&client);
    let mut node = Node::new(lab);

    node.start(&[&kea], flags);

    node.hit(&renewal).assert_same_as(&kea.ack(&renewal));
}

fn file(lab: &Lab, name: &str) -> String {
    lab.router.dir.join(name).display().to_string()
}

fn basic_auth(lab: &Lab) -> Value {
    lab.router.write("user", "fastpath");
    lab.router.write("kea-password", PASSWORD);
    // As an editor saves it.
    lab.router.write("password", format!("{PASSWORD}\n"));
    let client = json!({"user-file": "user", "password-file": "kea-password"});
    json!({"type": "basic", "directory": lab.router.dir, "clients": [client]})
}

/// Makes a CA, and certificates for Kea and for the daemon.
fn tls(lab: &Lab, client_certificate_required: bool) -> Value {
    let issue = |name: &str, more: &str| {
        lab.router.run(&format!(
            "openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        ))
    };
    issue("ca", "-addext basicConstraints=critical,CA:TRUE");
    issue(
        "kea",
        &format!("-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:{}", site::FIRST_KEA),
    );
    issue("node", "-CA ca.pem -CAkey ca.key -addext extendedKeyUsage=clientAuth");
    json!({
        "trust-anchor": file(lab, "ca.pem"),
        "cert-file": file(lab, "kea.pem"),
        "key-file": file(lab, "kea.key"),
        "cert-required": client_certificate_required,
    })
}

#[test]
fn the_control_agent_is_found_on_port_8000() {
    let lab = Lab::new();
    let kea = Kea::start(&lab, site::config(LONG));
    let mut node = Node::new(&lab);

    node.launch(node.run_command().arg("--kea").arg(kea.host.address.to_string()));

    let client = Client::new(1);
    node.hit(&node.settle(&client));
}

#[test]
fn the_unix_socket_serves() {
    for version in Version::ALL {
        syncs(&Lab::new(), KeaSetup { api: Api::Unix, ..KeaSetup::version(version) }, &[]);
    }
}

#[test]
fn basic_auth_serves() {
    for (version, api) in [(Version::V2_2, Api::Agent), (Version::V3_0, Api::Direct)] {
        let lab = Lab::new();
        let http = json!({"authentication": basic_auth(&lab)});
        let flags =
            ["--kea-api-user", "fastpath", "--kea-api-password-file", &file(&lab, "password")];

        syncs(&lab, KeaSetup { api, http, ..KeaSetup::version(version) }, &flags);
    }
}

#[test]
fn no_password_reaches_the_log_the_status_or_the_metrics() {
    /// How the Authorization header starts: `fastpath:correct-horse` in Base64.
    const IN_HEADER: &str = "ZmFzdHBhdGg6Y29ycmVjdC1ob3Jz";
    let lab = Lab::new();
    let postgres = Postgres::start(&lab);
    let mut config = site::config(LONG);
    config["lease-database"] = postgres.for_kea();
    let http = json!({"authentication": basic_auth(&lab)});
    let kea = KeaSetup { http, ..KeaSetup::default() }.start(&lab, config);
    assert!(kea.command("config-get", Value::Null).to_string().contains(Postgres::PASSWORD));
    let mut node = Node::new(&lab);

    let (wrong, address) = (format!("{PASSWORD}-not"), kea.host.address.to_string());
    let in_url = |password: &str, port: u16| {
        format!("--kea-api http://fastpath:{password}@{address}:{port}")
    };
    let in_file = |name: &str| {
        format!("--kea-api-user fastpath --kea-api-password-file {}", file(&lab, name))
    };
    lab.router.write("wrong", &wrong);
    for (flags, result) in [
        (in_url(PASSWORD, 8000), "ok"),
        (in_url(&wrong, 8000), "401"),
        (in_url(PASSWORD, 8002), "refused"),
        (in_file("password"), "ok"),
        (in_file("wrong"), "401"),
    ] {
        node.kill();
        node.can_sync = result == "ok";
        node.launch(
            node.run_command()
                .args(["--log-level", "trace", "--kea", &address])
                .args(flags.split(' ')),
        );
        if !node.can_sync {
            wait_until("status to name the error", || node.status_text().contains(result));
        }
        node.lease(&Client::new(1));

        let told =
            [node.daemon().log(), node.status_text(), node.status().to_string(), node.metrics()]
                .concat();
        for secret in [PASSWORD, IN_HEADER, Postgres::PASSWORD] {
            assert!(!told.contains(secret), "with {flags}: {told}");
        }
    }

    let refusal =
        output(node.run_command().args(in_url(PASSWORD, 8000).replace("http", "ftp").split(' ')));
    let refusal = String::from_utf8(refusal.stderr).unwrap();
    assert!(refusal.contains("--kea-api") && !refusal.contains(PASSWORD), "{refusal}");
}

#[test]
fn https_serves_with_basic_auth() {
    let lab = Lab::new();
    let mut http = tls(&lab, false);
    http["authentication"] = basic_auth(&lab);
    let (ca, password) = (file(&lab, "ca.pem"), file(&lab, "password"));
    let flags =
        ["--kea-api-ca", &ca, "--kea-api-user", "fastpath", "--kea-api-password-file", &password];

    syncs(&lab, KeaSetup { api: Api::Direct, http, ..KeaSetup::version(Version::V3_0) }, &flags);
}

#[test]
fn https_serves_with_a_client_certificate() {
    for (version, api) in [(Version::V2_6, Api::Agent), (Version::V3_0, Api::Direct)] {
        let lab = Lab::new();
        let http = tls(&lab, true);
        let [ca, cert, key] = ["ca.pem", "node.pem", "node.key"].map(|name| file(&lab, name));

        syncs(
            &lab,
            KeaSetup { api, http, ..KeaSetup::version(version) },
            &["--kea-api-ca", &ca, "--kea-api-cert", &cert, "--kea-api-key", &key],
        );
    }
}

#[test]
fn a_wrong_password_is_named_and_clients_are_still_served_by_kea() {
    let lab = Lab::new();
    let http = json!({"authentication": basic_auth(&lab)});
    let kea = KeaSetup { http, ..KeaSetup::default() }.start(&lab, site::config(LONG));
    let password = file(&lab, "password");
    fs::write(&password, "wrong").unwrap();
    let mut node = Node::new(&lab);
    node.can_sync = false;

    node.start(&[&kea], &["--kea-api-user", "fastpath", "--kea-api-password-file", &password]);

    node.daemon().wait_for_log("401");
    let client = Client::new(1);
    let renewal = node.settle(&client);
    assert!(node.kernel_answer(&renewal).is_none());
    node.ack(&renewal);
}

#[test]
fn the_ha_hooks_own_listener_is_named_as_the_cause_of_its_refusal() {
    let lab = Lab::new();
    let setup = KeaSetup { api: Api::Unix, ..KeaSetup::version(Version::V3_0) };
    let timers = json!({"heartbeat-delay": 1000});
    let [primary, _standby] = setup.start_pair(&lab, site::config(LONG), timers);
    let address = primary.host.address.to_string();
    let mut node = Node::new(&lab);
    node.can_sync = false;

    let listener = format!("http://{address}:8001");
    node.launch(node.run_command().args(["--kea", &address, "--kea-api", &listener]));

    wait_until("status to name the error", || node.status_text().contains("403"));
    let status = node.status_text();
    assert!(status.contains("HA hook's own listener") && !status.contains("password"), "{status}");
    node.lease(&Client::new(1));
}
