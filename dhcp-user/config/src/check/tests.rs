use super::*;

const SITE: &str = include_str!("../../../../deploy/examples/site.yaml");

fn check(texts: &[&str]) -> Report {
    let parse = |(text, name): (&&str, _)| Document::parse_all(name, text.as_bytes()).unwrap();
    let documents: Vec<_> = texts.iter().zip(["site", "other"]).flat_map(parse).collect();
    Report::new(&documents, Vec::new(), None)
}

fn lines(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(Finding::to_string).collect()
}

fn outcomes(report: &Report) -> String {
    Vec::from_iter(report.forecast.iter().map(|forecast| forecast.outcome.name())).join(" ")
}

#[test]
fn the_reference_site_is_clean_and_all_of_it_hits() {
    let report = check(&[SITE]);
    assert_eq!(outcomes(&report), ["hit"; 7].join(" "));
    assert_eq!((report.errors, report.warnings), (vec![], vec![]));
}

#[test]
fn a_test_of_an_option_that_only_kea_can_define_is_a_warning() {
    let report = check(&[&SITE.replacen("option[93].hex == 0x0000", "option[site-tag].exists", 1)]);
    assert_eq!(lines(&report.errors), [""; 0]);
    assert!(lines(&report.warnings)[0].contains("needs an option-def"), "{report:?}");
}

#[test]
fn a_class_by_architecture_is_checked_and_forecast() {
    let class = |spec: &str| {
        let head = "apiVersion: kea.unkin.net/v1\nkind: KeaClientClass\nmetadata: {name: a}";
        check(&[&format!("{head}\nspec: {{{spec}}}")])
    };
    let report = class("archHex: ['0x0009', '0x0007'], serverHostname: tftp");
    assert_eq!(report.forecast[0].detail, "option[93].hex == 0x0007 or option[93].hex == 0x0009");
    assert_eq!((outcomes(&report), report.errors, report.warnings), ("hit".into(), vec![], vec![]));

    let long_name = format!("serverHostname: {}", "a".repeat(64));
    for (spec, fault) in [
        ("archHex: [uefi]", "spec.archHex[0]: \"uefi\" is not an architecture code"),
        ("archHex: ['0x0007', '0x00007']", "spec.archHex[1]: \"0x00007\" is not"),
        ("archHex: [65536]", "spec.archHex[0]: 65536 is not"),
        ("archHex: '0x0007'", "spec.archHex: found the text"),
        ("archhex: []", "did you mean archHex?"),
        (&long_name, "spec.serverHostname: server-hostname has a NUL, or more than 63 bytes"),
    ] {
        let errors = lines(&class(spec).errors);
        assert!(matches!(&errors[..], [error] if error.contains(fault)), "{errors:?}");
    }
    let both = class("archHex: ['0x0007'], test: 'option[77].exists'");
    assert_eq!(both.forecast[0].detail, "option[77].exists");
    assert!(lines(&both.warnings)[0].contains("spec.archHex: ignored"), "{both:?}");
}

#[test]
fn each_slip_gives_one_error_at_its_line() {
    for (from, to, field, cause) in [
        ("198.18.14.0/24", "198.18.14.0/42", "spec.subnet", "not an IPv4 prefix"),
        ("id: 14", "id: 13 ", "spec.id", "also the id of site:"),
        ("routers: [198.18.14", "router: [198.18.14", "spec.router", "did you mean routers?"),
        ("id: 14", "dns-servers: []", "spec.dns-servers", "did you mean dnsServers?"),
        ("id: 14", "clientClasses: [uefi64]", "spec.clientClasses[0]", "did you mean uefi-64?"),
        ("id: 14", "optionData: [{name: ntp-server, data: x}]", "[0].name", "mean ntp-servers?"),
        ("option[93].hex == 0x0000", "option[93].hex = 0", "spec.test", "at character 16"),
        ("option[93].hex == 0x0000", "option[user-clas].exists", "spec.test", "mean user-class?"),
        ("option[93].hex == 0x0000", "member('pxe')", "spec.test", "unknown class \"pxe\""),
        ("option[93].hex == 0x0000", "member('legacy')", "spec.test", "depends on itself"),
        ("clusterRef: kea", "clusterRef: kae", "spec.clusterRef", "did you mean kea?"),
        ("kind: KeaSubnet", "kind: KeaSubent", "kind", "did you mean KeaSubnet?"),
    ] {
        let text = SITE.replacen(from, to, 1);
        let line = text.lines().position(|line| line.contains(to)).unwrap() + 1;
        let errors = lines(&check(&[&text]).errors);
        let parts = [&format!("site:{line}: Kea"), &format!("{field}: "), cause];
        let named = |error: &String| parts.iter().all(|part| error.contains(part));
        assert!(matches!(&errors[..], [error] if named(error)), "{to}: {errors:?}");
    }
}

#[test]
fn subnets_may_overlap_only_in_different_clusters() {
    let wide = |cluster: &str| {
        let head = "apiVersion: kea.unkin.net/v1\nkind: KeaSubnet\nmetadata: {name: wide}\n";
        let other = format!("{head}spec: {{subnet: 198.18.14.0/23, clusterRef: '{cluster}'}}");
        Vec::from_iter(check(&[SITE, &other]).errors.into_iter().map(|error| error.object.name))
    };
    assert_eq!(wide("kea"), ["net-14", "net-15"]);
    assert_eq!(wide(""), ["net-14", "net-15"]);
    assert_eq!(wide("elsewhere"), [""; 0]);
}

#[test]
fn the_forecast_names_what_is_left_to_kea() {
    let text = SITE.replace("id: 14", "optionData: [{name: dhcp-renewal-time, data: '300'}]");
    let text = text.replace("id: 15", "optionData: [{name: site-specific, data: x}]");
    let report = check(&[&text.replace("test: option[93].hex == 0x0000", "architectures: [0]")]);
    assert_eq!(outcomes(&report), "hit forwarded unknown hit hit unknown hit");
    assert_eq!((report.errors.len(), report.warnings.len()), (0, 2));

    let report = check(&[&SITE.replace("option[93].hex == 0x0000", "pkt4.transid == 7")]);
    assert_eq!(outcomes(&report), ["forwarded"; 6].join(" ") + " hit");
}

#[test]
fn a_pool_that_another_address_plan_claims_is_an_error() {
    let errors = lines(&check(&[SITE, include_str!("conflicts.yaml")]).errors);
    let expected = [
        "net-13: spec.pools[0]: 198.18.13.200 - 198.18.13.220 is also claimed by other:8: IPPool",
        "198.18.14.77 is also claimed by other:15: IPAddress metal3/prov-198-18-14-77: spec.address \
         for IPClaim worker-0-storage",
        "198.18.15.21 is also claimed by other:22: common-addresses: data.genesis.ip",
        "198.18.16.10 - 198.18.16.127 is also claimed by other:29: configuration/kubernetes-master",
    ];
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    errors.iter().zip(expected).for_each(|(error, part)| assert!(error.contains(part), "{error}"));
}

#[test]
fn every_way_in_which_an_ip_pool_claims_an_address_is_seen() {
    for (rest, shared) in [
        ("spec: {pools: [{subnet: 198.18.13.0/28}]}", "198.18.13.10 - 198.18.13.14 is"),
        (
            "spec: {pools: [{subnet: 198.18.13.0/24, start: 198.18.13.219}]}",
            "219 - 198.18.13.220 is",
        ),
        ("spec: {pools: [{subnet: 198.18.13.0/24, end: 198.18.13.11}]}", "10 - 198.18.13.11 is"),
        ("spec: {pools: [{start: 198.18.13.50}]}", ": 198.18.13.50 is"),
        ("spec: {pools: [{start: 10.0.0.1, gateway: 198.18.13.51}]}", ": 198.18.13.51 is"),
        ("spec: {gateway: 198.18.13.52}", ": 198.18.13.52 is"),
        ("spec: {preAllocations: {a.b: 198.18.13.53, c: '2001:db8::1'}}", ": 198.18.13.53 is"),
        ("status: {indexes: {a: 198.18.13.54}}", ": 198.18.13.54 is"),
    ] {
        let pool = format!("apiVersion: ipam.metal3.io/v1alpha1\nkind: IPPool\n{rest}");
        let errors = lines(&check(&[SITE, &pool]).errors);
        assert!(matches!(&errors[..], [error] if error.contains(shared)), "{rest}: {errors:?}");
    }
}

#[test]
fn finding_nothing_to_check_is_an_error() {
    assert_eq!(check(&["kind: ConfigMap"]).errors.len(), 1);
}

#[test]
fn more_subnets_than_the_daemon_takes_are_an_error_and_none_is_forecast_to_hit() {
    let subnet = |n: u32, cluster: &str| {
        Document::from_api(serde_json::json!({
            "apiVersion": "kea.unkin.net/v1",
            "kind": "KeaSubnet",
            "metadata": {"name": format!("net-{n}")},
            "spec": {"subnet": format!("10.{}.{}.0/24", n / 256, n % 256), "clusterRef": cluster},
        }))
    };
    let mut documents: Vec<_> = (0..20_000).map(|n| subnet(n, "large")).collect();
    documents.push(subnet(20_000, "small"));

    let report = Report::new(&documents, Vec::new(), None);

    let errors = lines(&report.errors);
    let refusal = "KeaCluster large: there are 20000 subnets, and at most 16384 fit";
    assert!(matches!(&errors[..], [error] if error.starts_with(refusal)), "{errors:?}");
    assert_eq!(outcomes(&report).matches("hit").count(), 1);
}
