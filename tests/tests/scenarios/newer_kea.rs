//! What a later Kea may bring: another version, new settings, and the class `REJECT`.

use std::io::{BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;

/// Kea 3.0 behind a control socket that changes its answers to `command` by `edit`.
fn start_posing(command: &'static str, edit: fn(&mut Value)) -> Site {
    let lab = Lab::new();
    let setup = KeaSetup { api: Api::Unix, ..KeaSetup::version(Version::V3_0) };
    let kea = setup.start(&lab, site::config(LONG));
    let (real, posing) = (kea.host.dir.join("control"), kea.host.dir.join("posing"));
    let listener = UnixListener::bind(&posing).unwrap();
    let read = |stream: &UnixStream| -> Option<Value> {
        serde_json::Deserializer::from_reader(BufReader::new(stream)).into_iter().next()?.ok()
    };
    let pass_on = move |mut daemon: UnixStream| {
        let (request, mut kea) = (read(&daemon)?, UnixStream::connect(&real).ok()?);
        kea.write_all(request.to_string().as_bytes()).ok()?;
        let mut answer = read(&kea)?;
        if request["command"] == command {
            edit(&mut answer);
        }
        daemon.write_all(answer.to_string().as_bytes()).ok()
    };
    thread::spawn(move || listener.incoming().flatten().filter_map(pass_on).count());

    let mut node = Node::new(&lab);
    let (address, api) = (kea.host.address.to_string(), format!("unix://{}", posing.display()));
    node.launch(node.run_command().args(["--kea", &address, "--kea-api", &api]));
    Site { node, kea, lab }
}

#[track_caller]
fn assert_forwarded(Site { node, kea, .. }: &Site, client: &Client, cause: &str) {
    let renewal = node.settle(client);
    assert!(node.kernel_answer(&renewal).is_none());
    node.ack(&renewal).assert_same_as(&kea.ack(&renewal));
    wait_until("status to name the cause", || node.status_text().contains(cause));
}

#[test]
fn a_version_that_we_do_not_know_is_named_and_answers_all_by_itself() {
    let site = start_posing("version-get", |answer| answer["text"] = "3.4.0".into());

    assert_forwarded(&site, &Client::new(1), "its version is \"3.4.0\"");
}

#[test]
fn a_setting_that_we_do_not_know_is_named_and_only_its_subnet_is_forwarded() {
    let site = start_posing("config-get", |answer| {
        answer["arguments"]["Dhcp4"]["subnet4"][0]["pools"][0]["grace-period"] = 60.into()
    });

    assert_forwarded(&site, &Client::new(1), "subnet4[0].pools[0]: dhcp-fastpath does not know");
    site.node.hit(&site.node.settle(&Client::new(2).on_lan(14)));
}

#[test]
fn the_requests_of_the_class_reject_go_to_kea() {
    let mut config = site::config(LONG);
    config["client-classes"] = json!([{"name": "REJECT", "test": "option[60].text == 'banned'"}]);
    let site = Site::with_config(config, &[]);

    assert_forwarded(&site, &Client::new(1).with(60, "banned"), "class REJECT");
    site.node.hit(&site.node.settle(&Client::new(2)));
}

#[test]
fn no_setting_that_a_known_kea_prints_is_unknown() {
    for version in Version::ALL {
        let option = json!([{"name": "domain-name", "data": "a", "comment": "why"}]);
        let host = json!([{"client-id": "01:02", "hostname": "a", "option-data": option}]);
        let definition = json!([{"name": "tag", "code": 224, "type": "uint8"}]);
        let mut config = site::config(LONG);
        let mut subnet = config["subnet4"].as_array_mut().unwrap().pop().unwrap();
        subnet["pools"][0]["option-data"] = option.clone();
        subnet["reservations"] = host.clone();
        config["shared-networks"] = json!([{"name": "a", "subnet4": [subnet]}]);
        config["client-classes"][0]["option-data"] = option;
        config["compatibility"] = json!({"lenient-option-parsing": true});
        (config["reservations"], config["option-def"]) = (host, definition);
        let lab = Lab::new();
        let kea = KeaSetup { api: Api::Unix, ..KeaSetup::version(version) }.start(&lab, config);
        let mut node = Node::new(&lab);

        node.start(&[&kea], &[]);

        node.hit(&node.settle(&Client::new(1)));
        assert_eq!(node.metric("findings", ""), 0.0, "{}", node.status_text());
    }
}
