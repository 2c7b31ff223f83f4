//! `dhcp-fastpath check` as a CI job runs it.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use serde_json::Value;

const SITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/site.yaml");

fn check(args: &[&str], stdin: Stdio) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhcp-fastpath"));
    let output = command.arg("check").args(args).stdin(stdin).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_file_a_folder_and_standard_input_give_the_same_result() {
    let file = check(&[SITE], Stdio::null());
    assert!(file.0 == Some(0) && file.1.contains("net-17"), "{file:?}");
    assert_eq!(check(&[SITE.trim_end_matches("site.yaml"), SITE], Stdio::null()), file);
    assert_eq!(check(&["-"], File::open(SITE).unwrap().into()), file);
}

#[test]
fn errors_fail_the_job_and_names_stay_text() {
    let dir = tempfile::tempdir().unwrap();
    let site = fs::read_to_string(SITE).unwrap().replace("name: net-13", r#"name: "a\e[2J\nb""#);
    fs::write(dir.path().join("a.yml"), site.replace("id: 14", "id: 13")).unwrap();
    fs::write(dir.path().join("b.yaml"), "kind: X\nname: {{ .Values.name }}\n").unwrap();
    let dir = dir.path().to_str().unwrap();

    let (code, text) = check(&[dir], Stdio::null());
    assert!(code == Some(1) && text.contains(r"a\u{1b}[2J\nb") && !text.contains('\x1b'), "{text}");
    assert!(text.contains("b.yaml:2: not valid YAML, and seems to be a template"), "{text}");

    let (code, json) = check(&["--json", dir], Stdio::null());
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((code, &report["errors"][0]["object"]["field"]), (Some(1), &"spec.id".into()));
    assert_eq!(report["forecast"][0]["object"]["name"], "a\x1b[2J\nb");
}
