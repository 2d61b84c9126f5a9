//! `stamplog consume`. A position is committed or exported only once the records before it have
//! been written out.

mod args;
mod changes;
mod output;
mod position;
mod source;

use std::io::{self, IsTerminal};
use std::time::Duration;

use stamplog_client::{
    Client, ConnectionString, ConsumerEvent, Error, ErrorCode, ErrorKind, Position, ReadRecord,
};
use stamplog_proto::name::TopicName;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

pub(super) use args::Args;

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{count, gap, note};
use super::progress::Progress;
use super::signals::stop_on_signal;
use crate::notation::json;
use crate::notation::json::record::Line;
use output::{Output, may_reach_terminal, watch_pipe};
use position::Export;
use source::{Item, Source, failure, still_trying};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);
/// How long a note about the topic may hold up the end.
const LAST_LOOK: Duration = Duration::from_millis(250);

pub(super) async fn run(url: ConnectionString, args: Args) -> Result {
    let export = args.export_position.as_deref().map(Export::new).transpose()?;
    let position = match &args.from_position {
        Some(path) => position::read(path, export.as_ref())?,
        None => None,
    };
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
        next_save: Instant::now(),
        progress: Progress::new(total, "{msg}").hidden_if(may_reach_terminal()),
        printed: 0,
        topic: TopicName::parse(&args.topic, url.stream()).map_err(Failure::usage)?.to_string(),
        has_been_assigned: false,
        client,
        source,
        export,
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
    client: Client,
    /// `STREAM/TOPIC`.
    topic: String,
    source: Source,
    output: Output,
    export: Option<Export>,
    next_save: Instant,
    pipe_closed: CancellationToken,
    stop: CancellationToken,
    progress: Progress,
    printed: u64,
    has_been_assigned: bool,
}

impl Run {
    async fn print_records(&mut self) -> Result<(), Halt> {
        self.save().await?;
        loop {
            if self.args.count == Some(self.printed) {
                // The lines of a partition that is revoked meanwhile do not count.
                self.flush().await?;
                if self.args.count == Some(self.printed) {
                    return Ok(());
                }
            }
            let next = match self.source.try_next().transpose() {
                Some(next) => next,
                None => self.wait().await?,
            };
            match next {
                Ok(Item::Record(record)) => {
                    self.print(&record).map_err(Failure::output)?;
                    if self.output.is_full() {
                        self.catch_up().await?;
                    }
                }
                Ok(Item::Gap(partition, offsets)) => {
                    self.warn(format!("partition {partition} {}", gap(&offsets)))?;
                }
                Ok(Item::Skipped(partition, offsets)) => {
                    let (first, last) = (offsets.start, offsets.end - 1);
                    self.warn(format!(
                        "skipped offsets {first} to {last} of partition {partition}, because \
                         unread records were removed"
                    ))?;
                }
                // Their successors wait for the commit.
                Ok(Item::Change(ConsumerEvent::Finished(_))) => {
                    self.flush().await?;
                    self.save().await?;
                }
                Ok(Item::Change(change)) => self.on_change(change).await?,
                Ok(Item::End) if self.output.is_empty() => {
                    self.warn_of_open_transactions().await;
                    return Ok(());
                }
                // Partitions may be assigned meanwhile.
                Ok(Item::End) => self.flush().await?,
                Err(error) => {
                    self.flush().await?;
                    self.on_error(error).await?;
                }
            }
        }
    }

    async fn wait(&mut self) -> Result<Result<Item, Error>, Halt> {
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

    async fn on_error(&mut self, error: Error) -> Result {
        if !self.args.sits_out(&error) {
            return Err(failure(&self.client, &self.args, error).await);
        }
        self.progress.note(still_trying(&error));
        Ok(())
    }

    /// It follows the records before it, unless the pipe is full: the position has passed these
    /// offsets, and must not be saved before they are reported.
    fn warn(&mut self, warning: String) -> Result {
        let flushed = self.output.try_flush();
        self.progress.note(format!("warning: {warning}"));
        flushed.map(drop).map_err(Failure::output)
    }

    /// Without this, records that lie behind one would seem to be missing.
    async fn warn_of_open_transactions(&mut self) {
        let Ok(Ok(topic)) = timeout(LAST_LOOK, self.client.describe_topic(&self.topic)).await
        else {
            return;
        };
        for (_, partition, offset) in self.source.position().offsets() {
            let state = topic.partitions.get(partition as usize);
            if state
                .is_some_and(|it| it.stable_offset == Some(offset) && it.end_offset > Some(offset))
            {
                self.progress.note(format!(
                    "note: stopped at an open transaction, at offset {offset} of partition {partition}"
                ));
            }
        }
    }

    fn print(&mut self, record: &ReadRecord) -> io::Result<()> {
        self.printed += 1;
        let ReadRecord { partition, offset, timestamp_ms: timestamp, .. } = *record;
        let ReadRecord { key, value, headers, .. } = record;
        self.output.push((partition, offset), |buffer| {
            if self.args.json {
                let line = Line { partition, offset, timestamp, key, value, headers };
                json::record::write(buffer, &line)?;
            } else {
                buffer.extend_from_slice(value.as_deref().unwrap_or_default());
            }
            Ok(())
        })
    }

    /// The position after the lines that have been written whole.
    fn written(&self) -> Position {
        let mut position = self.source.position();
        for line in self.output.unwritten() {
            position.rewind(&self.topic, line.partition, line.offset);
        }
        position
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
        if self.args.keeps_position() && self.next_save <= Instant::now() {
            self.save().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Halt> {
        while !self.output.try_flush().map_err(Failure::output)? {
            self.do_what_is_due().await?;
            self.take_changes().await?;
        }
        self.progress.update(self.printed, count(self.printed, "record"));
        Ok(())
    }

    async fn save(&mut self) -> Result {
        let written = self.written();
        self.export.iter_mut().try_for_each(|export| export.save(&written, false))?;
        match self.source.commit_up_to(&written).await {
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
        let written = self.written();
        let mut export =
            |is_last| self.export.iter_mut().try_for_each(|it| it.save(&written, is_last));
        let exported = export(false);
        let committed = self.source.commit_up_to(&written).await;
        // Otherwise leaving would wait for the same outage. The member then expires.
        let is_reachable =
            !committed.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid);
        if is_reachable && let Err(error) = self.source.close_at(&written).await {
            self.progress.note(format!("warning: {error}"));
        }
        // This may wait for a pipe, so it comes last.
        let saved = exported.and_then(|()| export(true)).and(committed.map_err(Failure::from));
        match result {
            Ok(()) => saved,
            Err(Halt::Signal) => saved.and(stopped(&self.args)),
            Err(Halt::Failure(Failure::ClosedPipe)) => saved.and(Err(Failure::ClosedPipe)),
            Err(Halt::Failure(failure)) => Err(failure),
        }
    }
}
