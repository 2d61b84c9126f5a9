//! `stamplog node`: prepares the process, and runs the server in it.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::{env, panic, process, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stamplog_client::transport::keep_freed_buffers;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::failure::{Failure, Result};
use super::folders::check_node_folder;
use super::settings::{Flags, LogFormat, Settings};
use super::signals::stop_on_signal;
use super::{block_on, half_the_cores, runtime};
use crate::{NodeError, OsHost};

#[derive(clap::Args)]
#[command(after_help = "Every setting is a flag (--data-dir), a variable (STAMPLOG_DATA_DIR) or \
                        a key of the --config file (data-dir), in that order of precedence.")]
pub(super) struct Args {
    #[command(flatten)]
    settings: Flags,
    /// Stop when standard input closes, so as not to outlive a parent that is killed
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

pub(super) fn run(args: &Args) -> Result {
    let Settings { mut config, log_level, log_format } =
        Settings::resolve(&args.settings, &|name| env::var_os(name)).map_err(Failure::Usage)?;
    config.check_security().map_err(Failure::Usage)?;
    check_node_folder(&config.data_dir, config.id)?;
    abort_on_panic();
    log_to_stderr(log_level, log_format);
    // The rest is for connections, the journals, and the files that a job opens for a moment.
    config.open_files = raise_descriptor_limit().saturating_sub(32) / 2;
    keep_freed_buffers();
    block_on(runtime(half_the_cores())?, async {
        let stop = stop_on_signal()?;
        if args.stop_with_stdin {
            stop_with_stdin(stop.clone());
        }
        match crate::run(config, Arc::new(OsHost::new()), stop).await {
            // It was asked for, and a service manager must not start the node again.
            Err(end @ NodeError::Decommissioned { .. }) => {
                tracing::warn!("{end}");
                Ok(())
            }
            Err(error) if log_format == LogFormat::Json && log_level != LevelFilter::OFF => {
                tracing::error!("{error}");
                Err(Failure::Quiet)
            }
            outcome => outcome.map_err(Failure::failed),
        }
    })
}

/// A node that lost a thread or a task would go on sending heartbeats while it serves nothing.
/// A dead one is a fault that the cluster knows how to handle.
fn abort_on_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        process::abort();
    }));
}

fn log_to_stderr(level: LevelFilter, format: LogFormat) {
    let libraries = level.min(LevelFilter::WARN);
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());
    // Reporting a failed write would panic, and a full or closed log must not stop the node.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.with_ansi(false).json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_default(libraries).with_target("stamplog", level))
        .init();
}

/// Busy partitions are faster with their files open, and the usual soft limit is 1024. Returns the
/// new limit.
fn raise_descriptor_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(limit = current, %error, "cannot raise the limit on open files");
    }
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

fn stop_with_stdin(stop: CancellationToken) {
    thread::spawn(move || {
        // An error means, like the end of the input, that nobody holds the other end.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.cancel();
    });
}
