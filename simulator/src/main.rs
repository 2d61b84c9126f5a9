//! `stamplog-sim`: runs seeds on every core, and says which broke a promise.

mod cli;

use std::io;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let args = cli::Args::parse();
    if !cfg!(tokio_unstable) {
        eprintln!(
            "error: built without `--cfg tokio_unstable`, so panics would go unnoticed and seeds would not replay; build in the checkout, with RUSTFLAGS unset"
        );
        return ExitCode::FAILURE;
    }
    if let Some(mistake) = args.mistake() {
        eprintln!("error: {mistake}");
        return ExitCode::from(2);
    }
    #[cfg(feature = "planted")]
    if let Some(bug) = args.plant {
        bug.plant();
    }
    match cli::sweep(&args) {
        Ok(0) => ExitCode::SUCCESS,
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::FAILURE,
    }
}
