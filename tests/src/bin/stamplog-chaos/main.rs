//! Gives real Stamplog processes real faults, and checks the promises. See `docs/chaos.md`.

mod harm;
mod nodes;
mod run;
mod session;
mod sweep;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand, value_parser};
use serde_json::Value;

use crate::session::Session;

/// Checks Stamplog's promises on real processes, under kills, pauses, partitions and damaged disks
#[derive(Parser)]
#[command(name = "stamplog-chaos", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    run: run::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Damage one file of one stopped node at a time, and check that the cluster recovers
    Sweep(sweep::Args),
}

#[derive(clap::Args)]
struct Common {
    /// The `stamplog` to test [default: the one beside this program]
    #[arg(long, global = true)]
    binary: Option<PathBuf>,
    /// Decides the faults, though not their timing [default: random]
    #[arg(long, global = true)]
    seed: Option<u64>,
    /// The size of the cluster; every topic has a replica on each node
    #[arg(long, global = true, default_value_t = 3, value_parser = value_parser!(u8).range(1..=5))]
    nodes: u8,
    /// Where to make the folder for the nodes' data [default: the system's temporary folder]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// The result of a run or a sweep.
struct Report {
    is_ok: bool,
    json: Value,
    text: String,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match execute(&cli) {
        Ok(Report { is_ok, json, text }) => {
            let report = if cli.common.json { json.to_string() } else { text };
            // A closed pipe must not change the verdict.
            let _ = writeln!(io::stdout(), "{report}");
            if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(Cli { common, run, command }: &Cli) -> Result<Report> {
    let beside = || env::current_exe().map(|own| own.with_file_name("stamplog"));
    let binary = common.binary.clone().map_or_else(beside, Ok)?;
    ensure!(
        binary.is_file(),
        "there is no {}; build it with `cargo build --release`, or give --binary",
        binary.display()
    );
    let parent = common.dir.clone().unwrap_or_else(env::temp_dir);
    ensure!(parent.is_dir(), "--dir: {} is no directory", parent.display());
    let seed = common.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let session = Session::new(binary, parent, seed, common.nodes.into())?;
    match command {
        None => run::run(&session, run),
        Some(Command::Sweep(args)) => sweep::run(&session, args),
    }
}
