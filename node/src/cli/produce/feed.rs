//! The thread that reads lines and hands them to the producer.

use std::io::Read;
use std::{mem, thread};

use stamplog_client::{Delivery, Producer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::lines::{LineError, Lines};
use super::shape::Shape;
use crate::notation::units::format_size;

/// These bound the deliveries that wait to be looked at. Beyond that, reading stops.
const MAX_GROUP_LINES: usize = 4096;
const MAX_GROUPS: usize = 128;

/// Lines that were sent, in input order.
pub(super) struct Group {
    /// `None` for a line that stands for no record.
    pub(super) deliveries: Vec<Option<Delivery>>,
    pub(super) warning: Option<String>,
    /// How many bytes of the input lie before the next line.
    pub(super) position: u64,
    /// Set in the last group. An error is why the line after it was not sent.
    pub(super) end: Option<Result<(), String>>,
}

/// The thread is never joined: it may be in a read that nothing can interrupt.
pub(super) fn start(
    input: impl Read + Send + 'static,
    shape: Shape,
    producer: Producer,
) -> mpsc::Receiver<Group> {
    let (groups, receiver) = mpsc::channel(MAX_GROUPS);
    let lines = Lines::new(input, shape.max_line_bytes(producer.max_record_bytes()));
    let mut feed = Feed { lines, shape, producer, deliveries: Vec::new() };
    let mut has_warned = false;
    let runtime = Handle::current();
    thread::spawn(move || {
        runtime.block_on(async {
            loop {
                let end = feed.send_group().await.transpose().map(|end| end.map(|EndOfInput| ()));
                let (position, is_last) = (feed.lines.position(), end.is_some());
                let warning = feed.warning().filter(|_| !has_warned);
                has_warned |= warning.is_some();
                let group =
                    Group { deliveries: mem::take(&mut feed.deliveries), warning, position, end };
                if groups.send(group).await.is_err() || is_last {
                    break;
                }
            }
        });
    });
    receiver
}

struct EndOfInput;

struct Feed<R> {
    lines: Lines<R>,
    shape: Shape,
    producer: Producer,
    deliveries: Vec<Option<Delivery>>,
}

impl<R: Read> Feed<R> {
    /// Sends lines until the next would need a read: that may block for ever, and these lines'
    /// acknowledgements must not wait for it.
    async fn send_group(&mut self) -> Result<Option<EndOfInput>, String> {
        loop {
            let Some(line) = self.lines.next_line().map_err(|error| self.explain(error))? else {
                return Ok(Some(EndOfInput));
            };
            let delivery = match self.shape.record(line, self.producer.partitions())? {
                Some(record) => {
                    Some(self.producer.send(record).await.map_err(|error| error.to_string())?)
                }
                None => None,
            };
            self.deliveries.push(delivery);
            if !self.lines.has_line() || self.deliveries.len() == MAX_GROUP_LINES {
                return Ok(None);
            }
        }
    }

    fn warning(&mut self) -> Option<String> {
        let one_line = "warning: the input has CR but no LF, so it is one line; if CR ends its \
                        lines, convert it with `tr '\\r' '\\n'`";
        let one_line = self.lines.has_only_carriage_returns().then(|| one_line.to_owned());
        self.shape.warning.take().or(one_line)
    }

    fn explain(&self, error: LineError) -> String {
        match error {
            LineError::TooLong => format!(
                "the record is larger than the limit of {}; split the line, or raise the nodes' \
                 max-record-size",
                format_size(self.producer.max_record_bytes() as u64)
            ),
            LineError::Encoding(flaw) => flaw.into(),
            LineError::Read(error) => format!("cannot read it: {error}"),
        }
    }
}
