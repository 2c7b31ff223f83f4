//! Kea takes what `advise` says to paste, and the forecast then comes true.

use std::{fs, path::Path, process::Command};

use dhcp_lab::*;
use serde_json::{Value, json};

const LEASE: u32 = 16;
const MAX_HOLD: [&str; 2] = ["--max-hold", "64s"];

/// Each way of bounding a lease, an option whose data `config-get` may hide, and no hook.
const CONFIG: &str = r#"# The site
{ "Dhcp4": {
    "interfaces-config": { "interfaces": [ "eth0/198.18.19.11" ], "dhcp-socket-type": "udp" },
    "lease-database": { "type": "memfile", "persist": false },
    SOCKET
    "valid-lifetime": 16, // short, for the lab
    "client-classes": [
        { "name": "uefi", "test": "option[93].hex == 0x0007", "boot-file-name": "ipxe.efi",
          "max-valid-lifetime": 20 },
    ],
    "subnet4": [ <?include "DIR/subnets.json"?> ],
    /* Two floors */
    "shared-networks": [ {
        "name": "floors",
        "max-valid-lifetime": 20,
        "subnet4": [ { "id": 16, "subnet": "198.18.16.0/24" } ]
    } ],
} }
"#;
const SUBNETS: &str = r#"
{ "id": 13, "subnet": "198.18.13.0/24", "pools": [ { "pool": "198.18.13.10-198.18.13.99" } ],
  "option-data": [ { "name": "vendor-encapsulated-options", "csv-format": false, "data": "06 01 08" } ] },
{ "id": 14, "subnet": "198.18.14.0/24", "pools": [ { "pool": "198.18.14.10-198.18.14.99" } ],
  "4o6-subnet": "2001:db8::/64", "valid-lifetime": 100 },
{ "id": 15, "subnet": "198.18.15.0/24",
  "max-valid-lifetime": 16 },
"#;

fn with_keas_folders(mut command: Command, kea: &Kea) -> Command {
    for kind in ["CONTROL_SOCKET", "PIDFILE", "LOCKFILE"] {
        command.env(format!("KEA_{kind}_DIR"), &kea.host.dir);
    }
    command.env("KEA_HOOKS_PATH", kea.setup.version.hook("lease_cmds").parent().unwrap());
    command
}

/// The exit code and the advice.
pub fn advise(kea: &Kea, args: &[&str]) -> (i32, Value) {
    let mut command = with_keas_folders(kea.host.command(tools::product()), kea);
    let output = output(command.args(["advise", "--json"]).args(MAX_HOLD).args(args));
    let advice = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), advice)
}

/// Gives the path of the config.
fn write_config(kea: &Kea, socket: &str) -> String {
    kea.host.write("subnets.json", SUBNETS);
    let config = CONFIG.replace("SOCKET", socket).replace("DIR", kea.host.dir.to_str().unwrap());
    kea.host.write("kea.json", config).display().to_string()
}

/// Does what a person would, from the text, the file and the line alone.
pub fn paste(advice: &Value) {
    let changes = advice["changes"].as_array().unwrap();
    for edit in changes.iter().flat_map(|change| change["edits"].as_array().unwrap()) {
        let [file, text, key] = ["file", "text", "key"].map(|name| edit[name].as_str().unwrap());
        let mut lines = Vec::from_iter(fs::read_to_string(file).unwrap().lines().map(String::from));
        let line = &mut lines[edit["line"].as_u64().unwrap() as usize - 1];
        match edit["action"].as_str().unwrap() {
            "replace" => {
                let start = line.find(&format!("\"{key}\"")).unwrap();
                let end = start + line[start..].find([',', '}']).unwrap();
                line.replace_range(start..end, text);
            }
            "remove" => line.clear(),
            "add_to_list" => line.insert_str(line.find('[').unwrap() + 1, text),
            // After the brace of the scope, and not that of the file around Dhcp4.
            _ => {
                let start = line.find("\"Dhcp").unwrap_or(0);
                line.insert_str(start + line[start..].find('{').unwrap() + 1, text);
            }
        }
        fs::write(file, lines.join("\n")).unwrap();
    }
}

fn the_forecast_comes_true(version: Version) {
    let lab = Lab::new();
    let mut kea = KeaSetup::version(version).start(&lab, site::config(LEASE));
    let socket = json!({"socket-type": "unix", "socket-name": kea.host.dir.join("control")});
    let path = write_config(&kea, &format!("\"control-socket\": {socket},"));
    kea.restart();
    let (code, advice) = advise(&kea, &[&path]);
    let (code_by_api, by_api) = advise(&kea, &["--kea-api", &kea.api_url()]);
    assert_eq!((code, code_by_api), (3, 3));
    assert_eq!(by_api["changes"][0]["name"], "lease_cmds");

    paste(&advice);
    kea.restart();

    // The daemon will see what the file was said to become.
    for source in [&[&*path][..], &["--kea-api", &kea.api_url()]] {
        let (code, again) = advise(&kea, source);
        assert_eq!((code, &again["changes"]), (0, &json!([])), "{source:?}");
        assert_eq!(again["now"], advice["changed"], "{source:?}");
    }
    let subnets = advice["changed"]["subnets"].as_array().unwrap();
    let outcomes = Vec::from_iter(subnets.iter().map(|subnet| &subnet["renewals"]["outcome"]));
    assert_eq!(outcomes, ["hit", "forwarded", "hit", "hit"]);
    let foreseen = |name: &str| subnets[0][name].as_f64().unwrap();

    let mut node = Node::new(&lab);
    let words = advice["run"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let words = words.skip(1).filter(|&word| word != "--shadow").map(|word| match word {
        "NIC" => node.host.interface.into(),
        "ADDRESS" => SERVED.to_string(),
        word => word.into(),
    });
    let mut command = node.host.command(tools::product());
    command.args(Vec::from_iter(words)).arg("--pin-path").arg(&node.pin_path);
    node.launch(&mut command);
    assert!(node.kernel_answer(&node.settle(&Client::new(2).on_lan(14))).is_none());

    // A client renews at T1 until its hold is full, and then until the next refill is due.
    let client = Client::new(1).with(55, [1, 43]);
    let renewal = node.settle(&client);
    let (start, t1) = (now(), f64::from(LEASE / 2));
    let mut times = (1..).map(|nth| start + f64::from(nth) * t1);
    for _ in 0..(foreseen("full_hold_after_seconds") / t1) as u32 {
        sleep_until(times.next().unwrap());
        assert_eq!(node.ack(&renewal).lease_time(), LEASE);
    }
    assert_eq!(f64::from(kea.lease_of(renewal.ciaddr).unwrap().lifetime), foreseen("hold_seconds"));
    assert_eq!(subnets[0]["boot"]["outcome"], "hit");
    assert_eq!(node.hit(&client.discover().with(93, [0, 7])).file(), "ipxe.efi");
    for _ in 0..foreseen("hits_per_refill") as u32 {
        sleep_until(times.next().unwrap());
        assert_eq!(node.hit(&renewal).option(43), Some(&[6, 1, 8][..]));
    }
    let outage = times.next().unwrap();
    sleep_until(outage);
    assert!(node.kernel_answer(&renewal).is_none(), "a refill was foreseen");

    node.kill();
    kea.kill();

    let end = outage + foreseen("outlasts_seconds");
    assert!(foreseen("outlasts_seconds") > f64::from(LEASE));
    let mut expiry = 0.0;
    for time in times.take_while(|&time| time <= end - f64::from(LEASE) + 1.0) {
        sleep_until(time);
        expiry = node.hit(&renewal).expiry();
    }
    // The kernel keeps up to 2 s back, and a sync may place the expiry 2 s early.
    assert!((end - 4.0..end + 4.0).contains(&expiry), "{expiry} for {end}");
}

#[test]
fn the_forecast_comes_true_on_kea_2_2() {
    the_forecast_comes_true(Version::V2_2);
}

#[test]
fn the_forecast_comes_true_on_kea_2_6() {
    the_forecast_comes_true(Version::V2_6);
}

#[test]
fn the_forecast_comes_true_on_kea_3_0() {
    the_forecast_comes_true(Version::V3_0);
}

#[test]
fn every_kea_answers_on_the_advised_control_socket() {
    for version in Version::ALL {
        let lab = Lab::new();
        let mut kea = KeaSetup::version(version).start(&lab, site::config(LEASE));
        kea.kill();
        let path = write_config(&kea, "");
        let (_, advice) = advise(&kea, &[&path]);
        let socket = advice["changes"][1]["edits"][0]["value"]["socket-name"].as_str().unwrap();

        paste(&advice);

        let program = kea.host.tool(&format!("kea-dhcp4-{}", version.number()));
        let server =
            kea.host.spawn("advised", with_keas_folders(program, &kea).args(["-c", &path]));
        wait_until("the control socket", || {
            assert!(server.is_running(), "Kea refused to start");
            Path::new(socket).exists()
        });
        assert_eq!(advise(&kea, &["--kea-api", &format!("unix://{socket}")]).0, 0);
    }
}

#[test]
fn the_api_takes_a_password_and_the_advice_never_shows_it() {
    let lab = Lab::new();
    let clients = json!([{"user": "node", "password": "s3cret"}]);
    let http = json!({"authentication": {"type": "basic", "clients": clients}});
    let kea = KeaSetup { http, ..KeaSetup::default() }.start(&lab, site::config(1200));
    let (url, password) = (kea.api_url(), kea.host.write("password", "s3cret\n"));

    let refused = output(kea.host.command(tools::product()).args(["advise", "--kea-api", &url]));
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--kea-api-user"), "{refused:?}");

    let by_flags =
        ["--kea-api-user", "node", "--kea-api-password-file", password.to_str().unwrap()];
    let in_url = url.replace("//", "//node:s3cret@");
    for args in [[&["--kea-api", &url][..], &by_flags].concat(), vec!["--kea-api", &in_url]] {
        let mut command = kea.host.command(tools::product());
        let text = run(command.arg("advise").args(args));
        assert!(text.contains("--kea-api-password-file") && !text.contains("s3cret"), "{text}");
    }
}
