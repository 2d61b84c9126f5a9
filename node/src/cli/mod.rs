//! The `stamplog` command line.
//!
//! Data goes to standard output; progress and errors go to standard error. The exit status is 0
//! when done, 1 on failure and 2 for wrong usage.

mod bench;
mod certs;
mod cluster;
mod completions;
mod connection;
mod consume;
mod dev;
mod encoding;
mod failure;
mod folders;
mod group;
mod inspect;
mod names;
mod node;
mod output;
mod produce;
mod progress;
mod settings;
mod signals;
mod stream;
mod token;
mod topic;
mod transaction;
mod user;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

use failure::{Failure, Result};

const URL_HELP: &str = "The cluster: stamplog://[USER[:PASSWORD]@ | TOKEN@]HOST[:PORT][,HOST[:PORT]...]\
                        [/STREAM][?tls=true&ca=FILE&secret-file=FILE&timeout=30s]. Keep a password \
                        or token in the variable or in secret-file, since others can see a flag";

/// A replicated message log
#[derive(Parser)]
#[command(name = "stamplog", version)]
struct Cli {
    #[arg(long, global = true, env = "STAMPLOG_URL", hide_env_values = true, help = URL_HELP)]
    #[arg(default_value = "stamplog://127.0.0.1:7400", display_order = 100)]
    url: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, for development
    Dev(dev::Args),
    /// Run one node of a cluster
    Node(node::Args),
    /// Create, list, describe or delete streams, the namespaces of topics
    #[command(subcommand)]
    Stream(stream::Command),
    /// Create, alter, list, describe or delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Write a record for each line of standard input or a file
    Produce(produce::Args),
    /// Print a topic's records, one a line
    Consume(consume::Args),
    /// List, describe, move, checkpoint or delete consumer groups and lone consumers
    #[command(subcommand)]
    Group(group::Command),
    /// List or abort transactions
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Create, alter, list, describe or delete users, and grant or revoke their rights
    #[command(subcommand)]
    User(user::Command),
    /// Create, list or revoke tokens, which log in wherever a password does
    #[command(subcommand)]
    Token(token::Command),
    /// Make a certificate authority, and TLS certificates for nodes
    Certs(certs::Args),
    /// Look after the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Check a stopped node's data directory, and print what it holds
    Inspect(inspect::Args),
    /// Measure throughput and latency on a temporary topic
    Bench(bench::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

/// Every command, flag and setting.
pub fn grammar() -> clap::Command {
    Cli::command()
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { url, command } = Cli::parse();
    run(&url, command).map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(failure: Failure) -> ExitCode {
    if let Failure::Usage(message) | Failure::Failed(message) = &failure {
        output::note(format_args!("error: {message}"));
    }
    match failure {
        Failure::ClosedPipe => ExitCode::SUCCESS,
        Failure::Failed(_) | Failure::Quiet => ExitCode::FAILURE,
        Failure::Usage(_) => ExitCode::from(2),
    }
}

fn run(url: &str, command: Command) -> Result {
    let url = || connection::parse(url);
    match command {
        Command::Dev(args) => block_on(runtime(1)?, dev::run(args)),
        Command::Node(args) => node::run(&args),
        Command::Stream(command) => block_on(runtime(1)?, stream::run(url()?, command)),
        Command::Topic(command) => block_on(runtime(1)?, topic::run(url()?, command)),
        Command::Produce(args) => block_on(piping_runtime()?, produce::run(url()?, args)),
        Command::Consume(args) => block_on(piping_runtime()?, consume::run(url()?, args)),
        Command::Group(command) => block_on(runtime(1)?, group::run(url()?, command)),
        Command::Transaction(command) => block_on(runtime(1)?, transaction::run(url()?, command)),
        Command::User(command) => block_on(runtime(1)?, user::run(url()?, command)),
        Command::Token(command) => block_on(runtime(1)?, token::run(url()?, command)),
        Command::Certs(args) => certs::run(args),
        Command::Cluster(command) => block_on(runtime(1)?, cluster::run(url()?, command)),
        Command::Inspect(args) => inspect::run(url, &args),
        Command::Bench(args) => block_on(runtime(half_the_cores())?, bench::run(url()?, args)),
        Command::Completions(args) => completions::run(&args),
    }
}

/// Does not wait for what is left on the runtime, such as a name lookup that hangs.
fn block_on(runtime: Runtime, command: impl Future<Output = Result>) -> Result {
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

fn runtime(threads: usize) -> Result<Runtime> {
    match threads {
        1 => build(&mut Builder::new_current_thread()),
        _ => build(Builder::new_multi_thread().worker_threads(threads)),
    }
}

/// Runs the client's tasks off the main thread, so that they keep their deadlines while that
/// thread is blocked on a full pipe.
fn piping_runtime() -> Result<Runtime> {
    build(Builder::new_multi_thread().worker_threads(1))
}

fn build(builder: &mut Builder) -> Result<Runtime> {
    let runtime = builder.enable_all().thread_name("network").build();
    runtime.map_err(|error| Failure::failed(format!("cannot start the runtime: {error}")))
}

fn half_the_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).max(1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_contradict_each_other() {
        super::grammar().debug_assert();
    }
}
