//! `dhcp-fastpath check`: what is wrong in a set of manifests, and what the kernel would serve.
//! It needs no root, kernel or Kea.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use dhcp_config::check::{Forecast, Report};
use dhcp_config::resources::{Document, Finding};

use crate::manifests::files;
use crate::text::{count, json, table};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  dhcp-fastpath check clusters/prod/ metal3/
  kustomize build overlays/prod | dhcp-fastpath check -
  kubectl get keasubnets,keaclientclasses,ippools.ipam.metal3.io -A -o yaml | dhcp-fastpath check --json -

Exits with 0 if there is no error, and with 1 if there is one. Warnings do not count.")]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Leave out the resources of other KeaClusters
    #[arg(long, value_name = "NAME", env = "DHCP_FASTPATH_CLUSTER")]
    cluster: Option<String>,
    /// Print one JSON object
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (documents, faults) = load(&args.paths);
    let report = Report::new(&documents, faults, args.cluster.as_deref());
    let text = if args.json { json(&report)? } else { Shown(&report).to_string() };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if report.errors.is_empty() => Ok(ExitCode::SUCCESS),
        _ => Ok(ExitCode::FAILURE),
    }
}

fn load(paths: &[PathBuf]) -> (Vec<Document>, Vec<Finding>) {
    let (stdin, named): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| path == "-");
    let piped = stdin.first().map(|_| {
        let name = Path::new("<stdin>");
        let bytes = files::read_bounded(io::stdin()).map_err(|e| files::unreadable(name, &e));
        (name.to_owned(), bytes)
    });
    let named = files::list(&named).into_iter().map(|path| (path.clone(), files::read(&path)));
    let (mut documents, mut faults) = (Vec::new(), Vec::new());
    for (path, bytes) in named.chain(piped) {
        match bytes.and_then(|bytes| Document::parse_all(&path.display().to_string(), &bytes)) {
            Ok(parsed) => documents.extend(parsed),
            Err(fault) => faults.push(*fault),
        }
    }
    (documents, faults)
}

struct Shown<'a>(&'a Report);

impl std::fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.0.forecast.is_empty() {
            let rows = self.0.forecast.iter().map(|Forecast { object, outcome, detail }| {
                [
                    object.kind.clone(),
                    object.name.clone(),
                    outcome.name().to_owned(),
                    detail.clone(),
                ]
            });
            writeln!(f, "{}\n", table(["KIND", "NAME", "REQUESTS", "DETAIL"], rows))?;
        }
        self.0.warnings.iter().try_for_each(|finding| writeln!(f, "warning: {finding}"))?;
        self.0.errors.iter().try_for_each(|finding| writeln!(f, "error: {finding}"))?;
        write!(
            f,
            "{}, {}",
            count(self.0.errors.len(), "error"),
            count(self.0.warnings.len(), "warning")
        )
    }
}
