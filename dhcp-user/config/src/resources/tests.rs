use dhcp_ebpf::bits::Bits;
use dhcp_ebpf::maps::{MAX_PROBE_BYTES, MatchKey};
use serde_json::{Value, json};

use super::*;
use crate::site::{self, Site};

const SITE: &str = include_str!("../../../../deploy/examples/site.yaml");

fn parse(text: &str) -> Vec<Document> {
    Document::parse_all("site.yaml", text.as_bytes()).unwrap()
}

fn read_after(text: &str, cluster: Option<&str>, last: &Resources) -> Resources {
    Resources::read(parse(text), cluster, last)
}

fn read(text: &str) -> Resources {
    read_after(text, None, &Resources::default())
}

fn object(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "apiVersion: {GROUP}/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}\n---\n"
    )
}

fn subnet(spec: &str) -> String {
    object(SUBNET, "a", &format!("  subnet: 10.0.0.0/24\n  {spec}"))
}

fn lines(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(Finding::to_string).collect()
}

/// All that was read, but for where it stood.
fn meaning(text: &str) -> Resources {
    let mut documents = parse(text);
    for Document { origin, .. } in &mut documents {
        let object = Object { line: None, ..origin.object.clone() };
        *origin = Origin::default();
        origin.object = object;
    }
    Resources::read(documents, None, &Resources::default())
}

#[test]
fn a_manifest_means_the_same_however_it_was_saved() {
    let clean = meaning(SITE);
    assert_eq!((clean.subnets.len(), clean.classes.len(), clean.clusters.len()), (5, 2, 1));
    assert_eq!(clean.findings, []);
    let values: Vec<_> = parse(SITE).into_iter().map(|document| document.value).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": values});
    let yaml_list = serde_saphyr::to_string(&list).unwrap();
    let unrelated =
        "kind: ConfigMap\ndata: {80: x, limit: .inf, secret: !vault abc}\n---\n- a\n---\n";
    for variant in [
        SITE.replace('\n', "\r\n"),
        format!("\u{feff}{SITE}"),
        format!("---\n---\n{}\n---\n# end\n", SITE.replace("---\n", "---\n# nothing\n---\n")),
        SITE.replace('\n', " # why\n"),
        format!("{}{SITE}", "# a long header\n".repeat(500)),
        format!("{unrelated}{SITE}"),
        serde_json::to_string_pretty(&list).unwrap().replace("  ", "\t"),
        json!(values).to_string(),
        yaml_list
            .replacen("domainName: main.unkin.net", "<<: &common {domainName:  main.unkin.net}", 1)
            .replace("domainName: main.unkin.net", "<<: *common"),
    ] {
        assert_eq!(meaning(&variant), clean, "{variant}");
    }
}

#[test]
fn a_file_past_a_limit_is_refused_by_name() {
    let refusal = |text: String| {
        let parse = move || Document::parse_all("f", text.as_bytes()).unwrap_err().to_string();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(parse).unwrap().join().unwrap()
    };
    assert!(refusal("#".repeat(MAX_FILE_BYTES + 1)).contains("limit of 8 MiB"));
    assert!(refusal("[".repeat(100) + &"]".repeat(100)).contains("limit of 64 levels"));
    assert!(refusal("[".repeat(100_000)).contains("limit"));
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert!(refusal(format!("a0: &a0 [x]\n{}", String::from_iter(doubling))).contains("limit"));
}

#[test]
fn a_fault_is_named_by_file_line_object_and_field() {
    for (spec, field, cause) in [
        ("pools: [10.0.1.1 - 10.0.1.9]", "pools[0]", "not inside 10.0.0.0/24"),
        (
            "pools: [10.0.0.0/25, 10.0.0.99-10.0.0.200]",
            "pools[1]",
            "10.0.0.99 - 10.0.0.127 is also",
        ),
        ("pools: 10.0.0.0/25", "pools", "write a list"),
        ("routers: [10.0.0.1, gateway]", "routers[1]", "\"gateway\" is not an IPv4 address"),
        ("dnsServers: [~]", "dnsServers[0]", "missing"),
        ("id: '7'", "id", "without quotes"),
        ("validLifetime: -1", "validLifetime", "found -1"),
        ("nextServer: \"\\e[31m\\n\"", "nextServer", "\"\\u{1b}[31m\\n\" is not"),
        ("optionData: [{name: ntp-servers, data: x}]", "optionData[0]", "option 42"),
        ("optionData: [{name: interface-mtu, data: 1500}]", "optionData[0].data", "in quotes"),
        ("optionData: [{code: 66}]", "optionData[0].data", "missing"),
        ("optionData: [{code: 66, data: a}, {code: 66, data: b}]", "optionData[1]", "remove one"),
    ] {
        let resources = read(&subnet(spec));
        let found = lines(&resources.findings);
        let start = format!("site.yaml:6: KeaSubnet a: spec.{field}: ");
        assert!(
            matches!(&found[..], [one] if one.starts_with(&start) && one.contains(cause)),
            "{found:?}"
        );
        assert!(resources.subnets.is_empty());
    }
}

#[test]
fn a_bad_object_keeps_its_last_good_version_and_affects_no_other() {
    let good = read(SITE);
    let edited = SITE.replace("198.18.13.0/24", "198.18.13.0/33").replace("id: 14", "id: 41");
    let next = read_after(&edited, None, &good);
    let ids: Vec<_> = next.subnets.values().map(|subnet| subnet.id.unwrap()).collect();
    assert_eq!(ids, [13, 41, 15, 16, 17]);
    assert_eq!(Vec::from_iter(next.findings.iter().map(|f| &f.object.name)), ["net-13"]);
}

#[test]
fn another_clusters_objects_are_left_out_even_if_faulty() {
    let text =
        subnet("future: 1") + &object(SUBNET, "b", "  {clusterRef: other, subnet: x}") + SITE;
    let ours = read_after(&text, Some("kea"), &Resources::default());
    assert_eq!((ours.subnets.len(), ours.findings.len()), (6, 0));
    let theirs = read_after(&text, Some("other"), &Resources::default());
    assert_eq!((theirs.subnets.len(), theirs.clusters.len(), theirs.findings.len()), (1, 0, 1));
}

fn kea() -> Value {
    json!({
        "valid-lifetime": 1200,
        "option-def": [{"name": "site-tag", "code": 224, "type": "uint8"}],
        "option-data": [{"name": "ntp-servers", "data": "10.0.0.123"}],
        "client-classes": [
            {"name": "UEFI_64", "test": "option[93].hex == 0x0007", "boot-file-name": "ipxe.efi"},
            {"name": "bios", "test": "option[93].hex == 0x0000", "boot-file-name": "undionly"},
            {"name": "late", "test": "option[77].exists", "only-if-required": true},
        ],
        "subnet4": [
            {"id": 1, "subnet": "10.0.0.0/24", "pools": [{"pool": "10.0.0.128/25"}],
             "next-server": "10.0.0.9", "require-client-classes": ["late"],
             "option-data": [{"name": "routers", "data": "10.0.0.1"}, {"code": 224, "data": "7"}]},
            {"id": 2, "subnet": "10.0.2.0/24"},
        ],
    })
}

fn keas_site() -> Site {
    site::compile(&serde_json::from_value(kea()).unwrap()).unwrap()
}

fn applied(text: &str) -> (Site, Vec<String>) {
    let (resources, mut site) = (read(text), keas_site());
    assert_eq!(resources.findings, []);
    let findings = resources.apply(&mut site);
    (site, lines(&findings))
}

#[test]
fn only_subnets_with_a_resource_are_served() {
    let spec =
        "id: 1\n  pools: [10.0.0.128-10.0.0.255]\n  routers: [10.0.0.1]\n  validLifetime: 1200
  nextServer: 10.0.0.9\n  clientClasses: [late]
  optionData: [{code: 42, data: 0A00007B, csvFormat: false}, {name: site-tag, data: '7'}]";
    let (site, findings) = applied(&subnet(spec));
    assert_eq!(findings, [""; 0]);
    assert_eq!(site.tables.subnets[&1], keas_site().tables.subnets[&1]);
    assert_eq!(site.tables.subnets[&2].forwarded, 1);
    assert!(site.subnets[&2].forwarded.as_ref().unwrap().contains("KeaSubnet"));
}

#[test]
fn an_edit_that_kea_lacks_is_drift_in_what_depends_on_it() {
    for (spec, code, both) in [
        (
            "routers: [10.0.0.2]",
            3,
            "routers: option 3 (routers) is 10.0.0.2 here, but Kea has 10.0.0.1",
        ),
        ("domainName: x.net", 15, "is \"x.net\" here, but Kea has nothing"),
        ("optionData: [{name: site-tag, data: '8'}]", 224, "0x08 here, but Kea has 0x07"),
        ("optionData: [{name: no-such, data: '8'}]", 0, "no definition"),
        ("id: 5", 0, "id: 5 here, but Kea has 1"),
        ("validLifetime: 60", 0, "60 here, but Kea has 1200"),
        ("pools: [10.0.0.64/26]", 0, "10.0.0.127 here, but Kea has 10.0.0.128 - 10.0.0.255"),
        ("nextServer: 10.0.0.8", 0, "10.0.0.8 here, but Kea has 10.0.0.9"),
        ("bootFileName: x", 0, "\"x\" here, but Kea has \"\""),
        ("clientClasses: [bios]", 0, "bios here, but Kea has late"),
    ] {
        let (site, found) = applied(&subnet(spec));
        assert!(matches!(&found[..], [one] if one.contains(both)), "{found:?}");
        assert_eq!(site.tables.subnets[&1].drift, Bits::of(&[code]), "{spec}");
        assert_eq!(site.tables.options, keas_site().tables.options);
    }
}

#[test]
fn a_stray_resource_for_the_same_prefix_does_not_stop_the_subnet() {
    let stray = object(SUBNET, "b", "  {subnet: 10.0.0.0/24, id: 9}");
    let (site, findings) = applied(&(subnet("id: 1") + &stray));
    assert_eq!((site.tables.subnets[&1].drift, findings.len()), (Bits::NONE, 1));
}

/// The rules that a request with this one option matches.
fn rules(site: &Site, code: u8, data: &[u8]) -> Bits {
    let classifier = &site.tables.settings.classifier;
    if !classifier.probed.contains(code) {
        return classifier.bare;
    }
    let probes = classifier.probes[..classifier.probe_count as usize].iter().zip(0..);
    probes.fold(classifier.rules, |rules, (probe, index)| {
        let slice = data.iter().skip(probe.start.into()).take(probe.len.into());
        let mut key = MatchKey { generation: 0, probe: index, len: 0, bytes: [0; MAX_PROBE_BYTES] };
        key.len = key.bytes.iter_mut().zip(slice).map(|(to, from)| *to = *from).count() as u16;
        let present = site.tables.matches.get(&key).unwrap_or(&probe.other);
        rules & if probe.code == code { *present } else { probe.absent }
    })
}

#[test]
fn a_class_that_disagrees_stops_only_the_requests_that_it_may_affect() {
    let requests: [(&str, u8, &[u8]); 6] = [
        ("plain", 12, b"host"),
        ("udhcpc", 60, b"udhcp 1.35"),
        ("http", 60, b"HTTPClient:Arch"),
        ("bios", 93, &[0, 0]),
        ("uefi", 93, &[0, 7]),
        ("arm", 93, &[0, 11]),
    ];
    let before = keas_site();
    for (name, spec, expected) in [
        ("uefi-64", "{test: 'option[93].hex==0x0007', bootFileName: ipxe.efi}", ""),
        ("uefi-64", "{architectures: [7]}", ""),
        ("uefi-64", "{bootFileName: new.efi}", "uefi"),
        ("uefi-64", "{archHex: ['0x0007'], serverHostname: ''}", ""),
        ("uefi-64", "{archHex: ['0x0007', '0x000B']}", "uefi arm"),
        ("uefi-64", "{serverHostname: tftp}", "uefi"),
        ("new", "{archHex: [0x000b]}", "arm"),
        ("uefi-64", "{test: 'option[93].hex == 0x000b'}", "uefi arm"),
        ("new", "{test: \"substring(option[60].hex,0,4) == 'HTTP'\"}", "http"),
        ("new", "{test: \"member('bios')\"}", "bios"),
        ("new", "{architectures: [11]}", "bios uefi arm"),
        ("new", "{test: 'not option[93].exists'}", "plain udhcpc http"),
    ] {
        let (site, findings) = applied(&object(CLASS, name, &format!("  {spec}")));
        let classifier = &site.tables.settings.classifier;
        let missing = requests.iter().filter(|(_, code, data)| {
            let matched = rules(&site, *code, data);
            let kept = matched & before.tables.settings.classifier.rules;
            assert_eq!(kept, rules(&before, *code, data));
            matched.meets(&classifier.doubt)
        });
        assert_eq!(Vec::from_iter(missing.map(|request| request.0)).join(" "), expected, "{spec}");
        assert_eq!(findings.len(), usize::from(!expected.is_empty()), "{findings:?}");
    }
}

#[test]
fn architectures_agree_with_a_test_for_just_those_codes_in_any_order() {
    let spec = "  {archHex: ['00:09', 0x0007, '0X0000'], serverHostname: tftp}";
    let resources = read(&object(CLASS, "pxe", spec));
    for (test, agrees) in [
        ("A == 0x0007 or A == 0x0009 or A == 0x0000", true),
        ("(A == 0x0000) or (0x0009 == A or A == 0x0007)", true),
        ("S == 0x0009 or S == 0x0007 or S == 0x0000", true),
        ("A == 0x0007 or A == 0x0009", false),
        ("A == 0x0007 or A == 0x0009 or A == 0x0000 or A == 0x000b", false),
        ("A == 0x0007 or A == 0x0009 and A == 0x0000", false),
        ("", false),
    ] {
        let test = test.replace('S', "substring(A,0,2)").replace('A', "option[93].hex");
        let class = json!({"name": "pxe", "test": test, "server-hostname": "tftp"});
        let model = serde_json::from_value(json!({"client-classes": [class]})).unwrap();
        let findings = resources.apply(&mut site::compile(&model).unwrap());
        let fields = Vec::from_iter(findings.iter().map(|finding| &finding.object.field));
        assert_eq!(fields, Vec::from_iter((!agrees).then_some("spec.archHex")), "{test}");
    }
}
