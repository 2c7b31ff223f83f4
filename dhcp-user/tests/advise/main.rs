//! `dhcp-fastpath advise` on files. The lab shows that real Keas agree.

mod dhcp6;
mod forecasts;
mod reading;

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

/// Runs it on the first of `files`, in a folder that holds them all.
fn advise_on(files: &[(&str, &[u8])], flags: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhcp-fastpath"));
    command.current_dir(&dir).arg("advise").arg(files[0].0).args(flags).output().unwrap()
}

fn json_of(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// A config in which renewals hit, with `more` settings.
fn ready(more: Value) -> Value {
    let mut dhcp4 = json!({
        "control-socket": {"socket-type": "unix", "socket-name": "/run/kea/socket"},
        "hooks-libraries": [{"library": "/opt/hooks/libdhcp_lease_cmds.so"}],
        "valid-lifetime": 1200,
        "max-valid-lifetime": 14400,
        "subnet4": [{"id": 1, "subnet": "192.0.2.0/24", "pools": [{"pool": "192.0.2.64/26"}]}],
    });
    let settings = dhcp4.as_object_mut().unwrap();
    settings.extend(more.as_object().unwrap().clone());
    settings.retain(|_, value| !value.is_null());
    json!({"Dhcp4": dhcp4})
}

fn advise(config: &Value, flags: &[&str]) -> Output {
    advise_on(&[("kea.conf", format!("{config:#}").as_bytes())], flags)
}

fn advice(config: &Value) -> Value {
    json_of(&advise(config, &["--json"]))
}
