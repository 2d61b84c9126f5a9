//! The `stamplog` command under another name. Cargo builds a package's own binaries for its
//! tests, but not those of its dependencies, so this is what keeps the tests off a stale build.

fn main() -> std::process::ExitCode {
    stamplog::cli::main()
}
