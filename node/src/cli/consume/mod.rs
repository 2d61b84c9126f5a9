//! `stamplog consume`. A position is committed or exported only once the records before it have
//! been written out.

mod args;
mod output;
mod position;
mod source;

use std::io::{self, IsTerminal};
use std::time::Duration;

use stamplog_client::{
    ConnectionString, ErrorCode, ErrorKind, Event, Position, ReadRecord, TopicPartition,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub(super) use args::Args;

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{count, gap, join, note};
use super::progress::Progress;
use super::record_json::{self, Line};
use super::signals::stop_on_signal;
use output::{Output, may_reach_terminal, watch_pipe};
use position::Export;
use source::{Item, Source, failure, still_trying};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let position = args.from_position.as_deref().map(position::read).transpose()?;
    let client = connect(&url).await?;
    let pipe_closed = watch_pipe();
    // With nothing to save, a signal may as well end the process.
    let stop = if args.keeps_position() { stop_on_signal()? } else { CancellationToken::new() };
    let source = tokio::select! {
        biased;
        source = Source::open(&client, &args, position) => source?,
        () = pipe_closed.cancelled() => return Err(Failure::ClosedPipe),
        () = stop.cancelled() => return stopped(&args),
    };

    let total = args.count.into_iter().chain(source.remaining()).min();
    let mut run = Run {
        output: Output::new(args.keeps_position()),
        export: args.export_position.clone().map(Export::new),
        written: source.position(),
        next_save: Instant::now(),
        progress: Progress::new(total, "{msg}").hidden_if(may_reach_terminal()),
        printed: 0,
        has_been_assigned: false,
        source,
        pipe_closed,
        stop,
        args,
    };
    let result = run.print_records().await;
    let printed = run.printed;
    run.finish(result).await?;
    if io::stderr().is_terminal() && !may_reach_terminal() {
        note(format!("read {}", count(printed, "record")));
    }
    Ok(())
}

/// With `-n` or `--until-end`, exit status 0 promises that the end was reached.
fn stopped(args: &Args) -> Result {
    if args.is_endless() {
        Ok(())
    } else {
        Err(Failure::failed("stopped by a signal, before the end"))
    }
}

/// Why printing ends before its count or the topic's end.
enum Halt {
    Signal,
    Failure(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

struct Run {
    args: Args,
    source: Source,
    output: Output,
    export: Option<Export>,
    /// The position as of the last time that the output's buffer was empty.
    written: Position,
    next_save: Instant,
    pipe_closed: CancellationToken,
    stop: CancellationToken,
    progress: Progress,
    printed: u64,
    has_been_assigned: bool,
}

impl Run {
    async fn print_records(&mut self) -> Result<(), Halt> {
        // A file that cannot be written is found before any record is printed.
        self.save().await?;
        while self.args.count != Some(self.printed) {
            let next = match self.source.try_next().transpose() {
                Some(next) => next,
                None => self.wait().await?,
            };
            match next {
                Ok(Item::Read(Event::Record(record))) => {
                    self.print(&record).map_err(Failure::output)?;
                    if self.output.is_full() {
                        self.catch_up().await?;
                    }
                }
                Ok(Item::End) => break,
                Ok(item) => {
                    self.flush().await?;
                    self.on_notice(item).await?;
                }
                Err(error) => {
                    self.flush().await?;
                    if !self.args.sits_out(&error) {
                        return Err(failure(error).into());
                    }
                    self.progress.note(still_trying(&error));
                }
            }
        }
        self.flush().await
    }

    async fn wait(&mut self) -> Result<Result<Item, stamplog_client::Error>, Halt> {
        loop {
            self.catch_up().await?;
            tokio::select! {
                biased;
                next = self.source.next() => return Ok(next),
                () = self.pipe_closed.cancelled() => return Err(Failure::ClosedPipe.into()),
                () = self.stop.cancelled() => return Err(Halt::Signal),
                () = sleep_until(self.next_save), if self.args.keeps_position() => {}
            }
        }
    }

    async fn on_notice(&mut self, item: Item) -> Result {
        let tells_of_moves = self.args.group.is_some() && self.args.is_endless();
        match item {
            Item::Read(Event::Gap { partition, offsets }) => {
                self.progress.note(format!("warning: partition {partition} {}", gap(&offsets)));
            }
            Item::Read(Event::Skipped { partition, offsets }) => {
                let (first, last) = (offsets.start, offsets.end - 1);
                self.progress.note(format!(
                    "warning: skipped offsets {first} to {last} of partition {partition}, because \
                     unread records were removed"
                ));
            }
            Item::Assigned(partitions) => {
                let is_first = !std::mem::replace(&mut self.has_been_assigned, true);
                if is_first
                    && self.args.from.is_some()
                    && partitions.iter().any(|it| it.offset.is_some())
                {
                    self.progress.note(
                        "note: going on from the stored position, which --from does not replace; \
                         `stamplog group seek` moves it",
                    );
                }
                if tells_of_moves {
                    self.progress.note(format!("reading {}", list(&partitions)));
                }
            }
            Item::Revoked(partitions) => {
                self.save().await?;
                if tells_of_moves {
                    self.progress.note(format!("handing over {}", list(&partitions)));
                }
            }
            Item::Lost(partitions) => self.progress.note(format!(
                "warning: lost {}, because this member was fenced; joining again",
                list(&partitions)
            )),
            Item::Read(Event::Record(_)) | Item::End => {}
        }
        Ok(())
    }

    fn print(&mut self, record: &ReadRecord) -> io::Result<()> {
        self.printed += 1;
        let buffer = &mut self.output.buffer;
        if self.args.json {
            let ReadRecord { partition, offset, timestamp_ms: timestamp, .. } = *record;
            let ReadRecord { key, value, headers, .. } = record;
            record_json::write(
                buffer,
                &Line { partition, offset, timestamp, key, value, headers },
            )?;
        } else {
            buffer.extend_from_slice(record.value.as_deref().unwrap_or_default());
        }
        buffer.push(b'\n');
        Ok(())
    }

    /// Brings the output up to date, and does what has become due meanwhile.
    async fn catch_up(&mut self) -> Result<(), Halt> {
        self.flush().await?;
        self.do_what_is_due().await
    }

    async fn do_what_is_due(&mut self) -> Result<(), Halt> {
        if self.stop.is_cancelled() {
            return Err(Halt::Signal);
        }
        if self.next_save <= Instant::now() {
            self.save().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Halt> {
        while !self.output.try_flush().map_err(Failure::output)? {
            self.do_what_is_due().await?;
        }
        if self.args.keeps_position() {
            self.written = self.source.position();
        }
        self.progress.update(self.printed, count(self.printed, "record"));
        Ok(())
    }

    async fn save(&mut self) -> Result {
        self.export.iter_mut().try_for_each(|export| export.save(&self.written, false))?;
        match self.source.commit_up_to(&self.written).await {
            Err(error) if self.args.sits_out(&error) => self.progress.note(still_trying(&error)),
            Err(error) if error.code() == Some(ErrorCode::Fenced) && self.args.group.is_some() => {
                self.progress.note(format!("warning: {error}; those records will be read again"));
            }
            result => result?,
        }
        self.next_save = Instant::now() + SAVE_INTERVAL;
        Ok(())
    }

    async fn finish(mut self, result: Result<(), Halt>) -> Result {
        let exported = self.export.iter_mut().try_for_each(|it| it.save(&self.written, true));
        let committed = self.source.commit_up_to(&self.written).await;
        // Otherwise leaving would wait for the same outage. The member then expires.
        let is_reachable =
            !committed.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid);
        if is_reachable && let Err(error) = self.source.close().await {
            self.progress.note(format!("warning: {error}"));
        }
        let saved = exported.and(committed.map_err(Failure::from));
        match result {
            Ok(()) => saved,
            Err(Halt::Signal) => saved.and(stopped(&self.args)),
            Err(Halt::Failure(Failure::ClosedPipe)) => saved.and(Err(Failure::ClosedPipe)),
            Err(Halt::Failure(failure)) => Err(failure),
        }
    }
}

/// "partition 3", "partitions 0, 1, 2".
fn list(partitions: &[TopicPartition]) -> String {
    let noun = if partitions.len() == 1 { "partition" } else { "partitions" };
    format!("{noun} {}", join(partitions.iter().map(|it| it.partition), ", "))
}
