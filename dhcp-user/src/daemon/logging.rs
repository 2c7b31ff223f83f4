//! The log. A thread of its own writes it, so that a reader who stops reading stops nothing else.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Beyond this many waiting lines, new ones are dropped and counted. A new config can bring a
/// thousand findings at once.
const MAX_WAITING: usize = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// error, warn, info, debug or trace
    #[arg(long, env = "DHCP_FASTPATH_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How lines are written to standard error
    #[arg(long, env = "DHCP_FASTPATH_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    /// Gives the count of dropped lines, and a guard that writes the last ones when it is dropped.
    pub(super) fn start(&self) -> (ErrorCounter, WorkerGuard) {
        let (writer, guard) = NonBlockingBuilder::default()
            .lossy(true)
            .buffered_lines_limit(MAX_WAITING)
            .thread_name("log")
            .finish(io::stderr());
        let dropped = writer.error_counter();
        // Libraries can log request headers, and with them secrets, so they stay at `error`.
        let ours = ["dhcp_", "xdp"].map(|target| (target, self.log_level));
        let filter =
            Targets::new().with_targets(ours).with_default(self.log_level.min(LevelFilter::ERROR));
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        (dropped, guard)
    }
}
