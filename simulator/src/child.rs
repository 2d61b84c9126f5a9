//! Runs a seed in a process of its own.
//!
//! tokio numbers the tasks of a whole process, and those numbers affect a run. So a seed replays
//! exactly only if it has its process to itself.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::Report;

/// Runs `command`, which prints the [`Report`] of `seed` as JSON. What it writes to standard error
/// becomes the report's timeline.
///
/// The seed fails if the process ends without a report, or is still running after `limit`.
pub fn run_child(seed: u64, mut command: Command, limit: Duration) -> io::Result<Report> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let (closed, closing) = mpsc::channel::<()>();
    let stderr = thread::spawn(|| read_all(stderr));
    let stdout = thread::spawn(move || {
        let _closed = closed;
        read_all(stdout)
    });
    let hung = closing.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
    if hung {
        child.kill()?;
    }
    let status = child.wait()?;
    let [stdout, stderr] = [stdout, stderr].map(|pipe| pipe.join().expect("reading cannot panic"));

    let failed = |why| Report { seed, violations: vec![why], ..Report::default() };
    let report = match serde_json::from_str::<Report>(&stdout?) {
        _ if hung => failed(format!("its process was still running after {limit:?}")),
        Ok(report) if status.code() == Some(i32::from(!report.ok)) => report,
        _ => failed(format!("its process crashed ({status})")),
    };
    Ok(Report { timeline: stderr?.lines().map(str::to_owned).collect(), ..report })
}

fn read_all(mut pipe: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a shell script, whose `$0` is a report with the verdict `ok`.
    fn script(text: &str, ok: bool, limit: Duration) -> Report {
        let report = Report { seed: 7, ok, acked: 3, ..Report::default() };
        let mut command = Command::new("sh");
        command.args(["-c", text, &serde_json::to_string(&report).unwrap()]);
        run_child(7, command, limit).unwrap()
    }

    #[test]
    fn a_verdict_is_passed_on() {
        for (text, ok) in [(r#"echo "$0""#, true), (r#"echo "$0"; exit 1"#, false)] {
            let report = script(text, ok, Duration::MAX);
            assert_eq!((report.ok, report.acked, report.violations.len()), (ok, 3, 0));
        }
    }

    #[test]
    fn a_crash_fails_the_seed_even_after_a_good_report() {
        for end in ["exit 0", "exit 1", "kill -9 $$", r#"echo "$0"; kill -9 $$"#] {
            let report = script(&format!("echo last words >&2; {end}"), true, Duration::MAX);
            assert_eq!((report.seed, report.ok), (7, false), "{end}");
            assert!(report.violations[0].contains("crashed"), "{report:?}");
            assert_eq!(report.timeline, ["last words"]);
        }
    }

    #[test]
    fn a_hang_fails_the_seed() {
        let report = script("kill -STOP $$", true, Duration::from_millis(50));
        assert!(!report.ok && report.violations[0].contains("still running"), "{report:?}");
    }
}
