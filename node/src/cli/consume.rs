//! `stamplog consume`.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use stamplog_client::{
    Client, ConnectionString, Error, ErrorCode, ErrorKind, Event, ReadRecord, Reader,
    ReaderOptions, Reset, Start,
};
use tokio_util::sync::CancellationToken;

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{count, gap, note};
use super::progress::Progress;
use super::record_json::{self, Line};
use super::start::{parse_reset, parse_start};
use super::topic::parse_topic;

const OUTPUT_BYTES: usize = 128 * 1024;
const RECORDS_BETWEEN_UPDATES: u64 = 4096;

#[derive(clap::Args)]
pub(super) struct Args {
    /// STREAM/TOPIC, or TOPIC in the connection's stream
    #[arg(value_parser = parse_topic)]
    topic: String,
    /// Where to start in each partition; -N is the last N, and TIME is RFC 3339, a date or
    /// milliseconds
    #[arg(long, value_name = "start|end|OFFSET|-N|@TIME", default_value = "start")]
    #[arg(value_parser = parse_start, allow_negative_numbers = true)]
    from: Start,
    /// What to do when retention removes records before they are read: fail, or warn and go on at
    /// the start or the end
    #[arg(long, value_name = "fail|start|end", default_value = "fail", value_parser = parse_reset)]
    reset: Reset,
    /// Read only this partition
    #[arg(short, long)]
    partition: Option<u32>,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop at the end that the topic has now, instead of following it
    #[arg(long)]
    until_end: bool,
    /// Print each record as JSON, with its partition, offset, timestamp, key and headers
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Whoever follows a topic without end wants to sit out an outage.
    fn sits_out(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Retry && !self.until_end && self.count.is_none()
    }
}

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let client = connect(&url).await?;
    let pipe_closed = watch_pipe();
    let reader = pipe_closed.run_until_cancelled(open(&client, &args)).await;
    let reader = reader.ok_or(Failure::ClosedPipe)??;

    // The reader of a pipe may write to the terminal, as `less` and `grep` do.
    let may_reach_terminal = io::stdout().is_terminal() || stdout_is_pipe();
    let total = args.count.into_iter().chain(reader.remaining()).min();
    let mut consumer = Consumer {
        reader,
        output: BufWriter::with_capacity(OUTPUT_BYTES, io::stdout()),
        pipe_closed,
        progress: Progress::new(total, "{msg}").hidden_if(may_reach_terminal),
        printed: 0,
        args,
    };
    let result = consumer.print_records().await;
    result.and(consumer.output.flush().map_err(Failure::output))?;
    let printed = consumer.printed;
    drop(consumer);
    if io::stderr().is_terminal() && !may_reach_terminal {
        note(format!("read {}", count(printed, "record")));
    }
    Ok(())
}

async fn open(client: &Client, args: &Args) -> Result<Reader> {
    let options =
        ReaderOptions::default().from(args.from).reset(args.reset).until_end(args.until_end);
    let options = args.partition.into_iter().fold(options, ReaderOptions::partition);
    let error = loop {
        match client.reader(&args.topic, options.clone()).await {
            Ok(reader) => return Ok(reader),
            Err(error) if args.sits_out(&error) && client.has_reached_cluster() => {
                note(still_trying(&error));
            }
            Err(error) => break error,
        }
    };
    if error.code() == Some(ErrorCode::OffsetOutOfRange)
        && error.overtaken().is_none()
        && args.partition.is_none()
        && let Ok(partitions @ 2..) = client.partitions(&args.topic).await
    {
        return Err(Failure::failed(format!(
            "{error}; --from applies to each of the {partitions} partitions, so choose one with -p"
        )));
    }
    Err(failure(error))
}

fn failure(error: Error) -> Failure {
    match error.overtaken() {
        Some(_) => Failure::failed(format!("{error}; to go on there, use --reset start")),
        None => error.into(),
    }
}

fn still_trying(error: &Error) -> String {
    format!("warning: {error}; still trying")
}

fn stdout_is_pipe() -> bool {
    fstat(io::stdout()).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo())
}

/// A token that is cancelled once nobody reads standard output. Without it, `consume | head -1`
/// on a quiet topic would last until the next record.
fn watch_pipe() -> CancellationToken {
    let closed = CancellationToken::new();
    if stdout_is_pipe() {
        let closed = closed.clone();
        thread::spawn(move || {
            // With no event asked for, only an error or a hang-up ends the wait.
            if poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None).is_ok() {
                closed.cancel();
            }
        });
    }
    closed
}

struct Consumer {
    args: Args,
    reader: Reader,
    output: BufWriter<Stdout>,
    pipe_closed: CancellationToken,
    progress: Progress,
    printed: u64,
}

impl Consumer {
    async fn print_records(&mut self) -> Result {
        while self.args.count != Some(self.printed) {
            match self.next().await? {
                Some(Event::Record(record)) => self.print(&record).map_err(Failure::output)?,
                Some(Event::Gap { partition, offsets }) => {
                    self.pause()?;
                    self.progress.note(format!("warning: partition {partition} {}", gap(&offsets)));
                }
                Some(Event::Skipped { partition, offsets }) => {
                    self.pause()?;
                    let (first, last) = (offsets.start, offsets.end - 1);
                    self.progress.note(format!(
                        "warning: skipped offsets {first} to {last} of partition {partition}, \
                         because unread records were removed"
                    ));
                }
                None => break,
            }
            if self.printed.is_multiple_of(RECORDS_BETWEEN_UPDATES) {
                self.show_progress();
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Event>> {
        let mut result = self.reader.try_next();
        loop {
            match result {
                Ok(Some(event)) => return Ok(Some(event)),
                Ok(None) if self.reader.remaining() == Some(0) => return Ok(None),
                Ok(None) => self.pause()?,
                Err(error) if self.args.sits_out(&error) => {
                    self.pause()?;
                    self.progress.note(still_trying(&error));
                }
                Err(error) => return Err(failure(error)),
            }
            result = tokio::select! {
                biased;
                result = self.reader.next() => result,
                () = self.pipe_closed.cancelled() => return Err(Failure::ClosedPipe),
            };
        }
    }

    /// Brings what the user sees up to date.
    fn pause(&mut self) -> Result {
        self.show_progress();
        self.output.flush().map_err(Failure::output)
    }

    fn show_progress(&self) {
        self.progress.update(self.printed, count(self.printed, "record"));
    }

    fn print(&mut self, record: &ReadRecord) -> io::Result<()> {
        self.printed += 1;
        if self.args.json {
            let ReadRecord { partition, offset, timestamp_ms: timestamp, .. } = *record;
            let ReadRecord { key, value, headers, .. } = record;
            let line = Line { partition, offset, timestamp, key, value, headers };
            record_json::write(&mut self.output, &line)?;
        } else {
            self.output.write_all(record.value.as_deref().unwrap_or_default())?;
        }
        self.output.write_all(b"\n")
    }
}
