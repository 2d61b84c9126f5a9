//! `stamplog completions`: a shell's script, made from the same definitions as `--help`.

use std::io::{self, Write};

use clap_complete::{Shell, generate};

use super::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(after_help = "For the current bash: source <(stamplog completions bash)")]
pub(super) struct Args {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn run(args: &Args) -> Result {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    generate(args.shell, &mut super::grammar(), "stamplog", &mut script);
    io::stdout().write_all(&script).map_err(Failure::output)
}
