//! Runs the operator's commands on a node.

use serde_json::Value;

use crate::{Node, Process, output, wait_until};

/// The exit code and what a subcommand prints.
pub fn command(node: &Node, subcommand: &str, args: &[&str]) -> (i32, String) {
    let output = output(node.cli(subcommand).args(args));
    print!(
        "$ {subcommand} {args:?}\n{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
pub fn json(node: &Node, subcommand: &str, args: &[&str]) -> Value {
    serde_json::from_str(&command(node, subcommand, &[args, &["--json"]].concat()).1).unwrap()
}

pub fn trace(node: &Node, name: &str, args: &[&str]) -> Process {
    let trace = node.host.spawn(name, node.cli("trace").args(args));
    trace.wait_for_log("Tracing");
    trace
}

/// What a trace has printed once it has ended by itself.
#[track_caller]
pub fn lines_of(trace: Process) -> Vec<String> {
    wait_until("the trace to end", || !trace.is_running());
    let log = trace.log();
    print!("{log}");
    log.lines().skip_while(|line| !line.contains("Tracing")).skip(1).map(String::from).collect()
}
