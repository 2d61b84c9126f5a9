//! Follows the acknowledgements in input order, up to the first line that has none.

use std::io::{self, BufWriter, Stdout, Write};
use std::pin::pin;
use std::time::Duration;

use stamplog_client::{Ack, Delivery, Error};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::feed::Group;
use crate::cli::failure::{Failure, Result};
use crate::cli::output::count;
use crate::cli::progress::Progress;

/// Longer than a failover takes.
const NOTE_AFTER: Duration = Duration::from_secs(3);

/// Why not every line was acknowledged.
pub(super) enum Stop {
    /// The next line was never sent.
    Refused(String),
    /// The next line was sent, and failed.
    Undelivered(Error),
    Output(io::Error),
}

pub(super) struct Acks {
    progress: Progress,
    /// Where to print them, if they are wanted.
    output: Option<BufWriter<Stdout>>,
    /// How many were acknowledged.
    lines: u64,
    /// How many stood for no record.
    skipped: u64,
}

impl Acks {
    pub(super) fn new(progress: Progress, print: bool) -> Acks {
        progress.update(0, count(0_u64, "line"));
        Acks { progress, output: print.then(|| BufWriter::new(io::stdout())), lines: 0, skipped: 0 }
    }

    pub(super) async fn follow(&mut self, mut groups: mpsc::Receiver<Group>) -> Result<(), Stop> {
        loop {
            let group = groups.recv().await.expect("the last group says that it is the last");
            if let Some(warning) = group.warning {
                self.progress.note(warning);
            }
            for delivery in group.deliveries {
                let Some(delivery) = delivery else {
                    self.skipped += 1;
                    continue;
                };
                let Ack { partition, offset, .. } = self.wait(delivery).await?;
                self.lines += 1;
                if let Some(output) = &mut self.output {
                    writeln!(output, "{partition} {offset}").map_err(Stop::Output)?;
                }
            }
            self.flush().map_err(Stop::Output)?;
            self.progress.update(group.position, count(self.lines, "line"));
            if let Some(end) = group.end {
                return end.map_err(Stop::Refused);
            }
        }
    }

    /// The number of the first line that is not done with.
    pub(super) fn next_line(&self) -> u64 {
        self.lines + self.skipped + 1
    }

    /// Clears the progress bar, and returns how many lines were acknowledged.
    pub(super) fn finish(mut self) -> Result<u64> {
        self.flush().map_err(Failure::output)?;
        Ok(self.lines)
    }

    async fn wait(&mut self, delivery: Delivery) -> Result<Ack, Stop> {
        if let Some(result) = delivery.result() {
            return result.map_err(Stop::Undelivered);
        }
        self.flush().map_err(Stop::Output)?;
        let what = format!("for line {} to be acknowledged", self.next_line());
        with_note(delivery, &self.progress, &what).await.map_err(Stop::Undelivered)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.as_mut().map_or(Ok(()), Write::flush)
    }
}

/// Awaits `work`, and says what it waits for if that takes long.
pub(super) async fn with_note<F: Future>(work: F, progress: &Progress, what: &str) -> F::Output {
    let mut work = pin!(work);
    if let Ok(output) = timeout(NOTE_AFTER, &mut work).await {
        return output;
    }
    progress.note(format!("note: still waiting {what}; `stamplog cluster status` may say why"));
    work.await
}
