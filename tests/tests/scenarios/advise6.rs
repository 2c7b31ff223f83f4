//! kea-dhcp6 takes what `advise` says to paste, and can then be asked for the hold that it foresees.

use std::fs;

use dhcp_lab::*;
use serde_json::{Value, json};

use crate::advise::{advise, paste};

const CONFIG: &str = r#"{ "Dhcp6": {
    "interfaces-config": {
        "interfaces": [ "eth0" ] },
    "lease-database": { "type": "memfile", "persist": false },
    "server-id": { "type": "LL", "persist": false },
    "control-socket": SOCKET,
    "cache-threshold": 0.5,
    "valid-lifetime": 16, "preferred-lifetime": 12, // short, for the lab
    "subnet6": [
        { "id": 13, "subnet": "2001:db8:13::/64", "pools": [ { "pool": "2001:db8:13::1000/116" } ],
          "pd-pools": [ { "prefix": "2001:db8:1300::", "prefix-len": 40, "delegated-len": 56 } ],
          "reservations": [ { "duid": "00:03:00:01:02:00:00:00:00:99", "ip-addresses": [ "2001:db8:13::99" ] } ],
          "option-data": [
              { "name": "unicast", "data": "2001:db8:19::11" },
              { "name": "dns-servers", "data": "2001:db8::53" } ] } ]
} }
"#;

#[test]
fn every_kea_takes_the_advice_and_then_grants_the_hold() {
    for version in Version::ALL {
        let lab = Lab::dual_stack();
        let setup = KeaSetup { api: Api::Unix, ..KeaSetup::dhcp6(version) };
        let mut kea = setup.start(&lab, v6::site::config(16));
        let socket = json!({"socket-type": "unix", "socket-name": kea.host.dir.join("control")});
        let file = kea.host.write("kea.json", CONFIG.replace("SOCKET", &socket.to_string()));
        let (path, url) = (file.to_str().unwrap(), kea.api_url());
        kea.restart();
        let ((code, advice), (_, by_api)) =
            (advise(&kea, &[path]), advise(&kea, &["--kea6-api", &url]));
        let mut expected = vec![
            "lease_cmds",
            "unicast_socket",
            "server_unicast",
            "lease_cache",
            "max_valid_lifetime",
        ];
        assert_eq!((code, names(&advice)), (3, expected.clone()));
        expected.retain(|name| *name != "lease_cache" || version == Version::V2_2);
        assert_eq!(names(&by_api), expected);

        paste(&advice);
        let pasted = fs::read_to_string(path).unwrap();
        fs::write(path, pasted.replace("/KEA\"", &format!("/{}\"", kea.address()))).unwrap();
        kea.restart();

        for source in [&[path][..], &["--kea6-api", &url]] {
            let (code, again) = advise(&kea, source);
            assert_eq!((code, names(&again)), (0, vec![]), "{source:?}");
            assert_eq!(again["now"], advice["changed"], "{source:?}");
            assert!(again["run"].as_array().unwrap().contains(&json!(kea.address())), "{again}");
        }
        let Value::Object(foreseen) = &advice["changed"] else { panic!("{advice}") };
        let hold = foreseen["subnets"][0]["hold_seconds"].as_u64().unwrap() as u32;
        assert_eq!((hold, &foreseen["reservations"]["witnessed"]), (64, &json!(1)));
        let client = v6::Client::new(1).with_prefix().with(v6::code::REQUEST_LIST, [0, 12]);
        let reply = kea.v6().reply(&kea.v6().settle(&client).hinting(hold));
        assert!(reply.leases().iter().all(|lease| lease.valid == hold), "{reply:?}");
        assert_eq!(reply.option(12), None);
    }
}

fn names(advice: &Value) -> Vec<&str> {
    advice["changes"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}
