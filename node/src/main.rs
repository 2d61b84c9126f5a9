//! The `stamplog` command.

fn main() -> std::process::ExitCode {
    stamplog::cli::main()
}
