//! One client's story, from every node.

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::LONG;
use dhcp_lab::cli::{command, json};

#[test]
fn history_tells_a_story_that_is_spread_over_two_nodes_in_order() {
    let lab = Lab::new();
    let mut kea = Kea::start(&lab, site::config(LONG));
    let [first, mut second] = Node::start_fleet(&lab, &[&kea], &[]);
    let client = Client::new(1).with(12, "web-1");
    first.lease(&Client::new(2));
    let address = first.lease(&client).yiaddr();
    command(&second, "sync", &[]);
    second.hit(&client.renew(address));
    kea.kill();
    command(&first, "flush", &["--all"]);
    first.tell(&client.rebind(address));

    let story = |subject: &str| {
        let told = json(&first, "history", &[subject]);
        let is_first = |it: &Value| it["node"] == format!("{}:9067", first.host.address);
        let event = |it: &Value| json!([is_first(it), it["event"], it["message"], it["reason"]]);
        Value::from_iter(told["events"].as_array().unwrap().iter().map(event))
    };
    wait_until("Kea's silence", || story("web-1").to_string().contains("silence"));

    let expected = json!([
        [true, "miss", "DISCOVER", "no_lease"],
        [true, "reply", "OFFER", null],
        [true, "miss", "REQUEST", "no_lease"],
        [true, "reply", "ACK", null],
        [false, "hit", "ACK", null],
        [true, "miss", "REQUEST", "no_lease"],
        [true, "silence", "REQUEST", null],
    ]);
    for subject in [&address.to_string(), &client.mac.to_string(), "web-1"] {
        assert_eq!(story(subject), expected, "{subject}");
    }
    let (code, text) = command(&first, "history", &["web-1"]);
    println!("{text}");
    assert_eq!((code, text.matches("reaches back to").count()), (0, 2));
    assert_eq!(command(&first, "history", &["198.18.13.99"]).0, 3);

    second.kill();
    let (code, text) = command(&first, "history", &["web-1"]);
    assert!(code == 3 && text.contains("is SILENT"), "{text}");
}

#[test]
fn hits_that_the_daemon_was_too_late_for_are_counted() {
    let Site { node, .. } = &Site::start(LONG, &[]);
    let renewal = node.settle(&Client::new(1));
    let sent = 500 * std::thread::available_parallelism().unwrap().get().max(4);
    let told = || json(node, "history", &[&renewal.mac.to_string()]);
    told();

    node.freeze();
    (0..sent).for_each(|_| _ = node.ack(&renewal));
    node.thaw();

    let lost = told()["nodes"][0]["lost_hits"].as_u64().unwrap() as usize;
    assert!((1..=sent - 448).contains(&lost), "{lost} of {sent}");
}
