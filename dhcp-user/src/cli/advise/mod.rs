//! `dhcp-fastpath advise`: what a node would do for a Kea config, and what to change in it.
//! It needs no root and sends no DHCP.

mod print;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use dhcp_config::unknown::Service;
use dhcp_engine::kea::{Answer, Command, Endpoint, Question};
use dhcp_engine::{Family, Instant, MaxHold, Policy, Seconds};

use crate::advise::{Advice, Given};
use crate::daemon::AddressParser;
use crate::kea::{Address, Api, Credentials};
use crate::kea_file::KeaFile;
use crate::text::json;

/// A large config takes Kea many seconds to write.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dhcp-fastpath advise /etc/kea/kea-dhcp4.conf
  dhcp-fastpath advise --kea-api http://198.18.19.11:8000
  dhcp-fastpath advise /etc/kea/kea-dhcp6.conf

It changes nothing. Exits with 3 if no renewal would hit under the config as it is.")]
pub struct Args {
    /// The config of kea-dhcp4 or kea-dhcp6, or a saved answer to config-get; - is standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["kea_api", "kea6_api"])]
    file: Option<PathBuf>,
    /// Kea's control API, which is asked if there is no FILE: http(s)://HOST:PORT or unix:///PATH
    #[arg(
        long,
        env = "DHCP_FASTPATH_KEA_API",
        value_name = "URL",
        value_delimiter = ',',
        value_parser = AddressParser,
        hide_env_values = true
    )]
    kea_api: Vec<Address>,
    /// The same for kea-dhcp6. It is asked if there is no FILE and no --kea-api
    #[arg(
        long,
        env = "DHCP_FASTPATH_KEA6_API",
        value_name = "URL",
        value_delimiter = ',',
        value_parser = AddressParser,
        hide_env_values = true
    )]
    kea6_api: Vec<Address>,
    /// Advise for a node with this --max-hold [default: that of run]
    #[arg(long, env = "DHCP_FASTPATH_MAX_HOLD", value_name = "TIME", value_parser = humantime::parse_duration)]
    max_hold: Option<Duration>,
    /// Print one JSON object
    #[arg(long, env = "DHCP_FASTPATH_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // A node's environment may list both peers of a pair, which have one config.
    let (api4, api6) = (args.kea_api.first(), args.kea6_api.first());
    let file = match (&args.file, api4, api6) {
        (Some(path), ..) => KeaFile::read(path)?,
        (None, Some(api), _) => ask_kea(api, Service::Dhcp4, &args.credentials)?,
        (None, None, Some(api)) => ask_kea(api, Service::Dhcp6, &args.credentials)?,
        (None, None, None) => bail!("give a FILE, --kea-api or --kea6-api"),
    };
    let (service, api) = (file.service, if file.service == Service::Dhcp4 { api4 } else { api6 });
    let max_hold = args.max_hold.map(Seconds::rounded_up).map_or(MaxHold::DEFAULT, MaxHold::given);
    let policy = Policy { max_hold, ..Policy::default() };
    let given = Given { service, api, credentials: &args.credentials, max_hold: args.max_hold };
    let advice = Advice::new(&file, &policy, &given)?;

    let text = if args.json { json(&advice)? } else { print::Shown(&advice).to_string() };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(if advice.now.any_renewal_hits() { 0 } else { 3 })),
    }
}

fn ask_kea(address: &Address, service: Service, credentials: &Credentials) -> Result<KeaFile> {
    let (api, peer) = (Api::new(credentials.clone(), address.uses_tls())?, Endpoint::from(address));
    let question =
        Question { peer, command: Command::Config, asked: Instant::LONG_AGO, timeout: PATIENCE };
    let family = if service == Service::Dhcp4 { Family::V4 } else { Family::V6 };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (answer, peer) = (runtime.block_on(api.ask(family, &question)), &question.peer);
    match answer {
        Answer::Config(Ok(arguments)) => KeaFile::from_api(peer.to_string(), service, &arguments),
        Answer::Config(Err(failure)) => {
            bail!(
                "cannot get Kea's config from {peer}: {failure}\nIts config file will do as well."
            )
        }
        _ => bail!("{peer} has answered another command than config-get"),
    }
}
