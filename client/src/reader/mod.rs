//! Reading records. `state` decides, `driver` acts, and this hands out what they bring.

mod driver;
mod fetcher;
mod options;
mod piece;
mod span;
mod state;
mod succession;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1::KeyRange;
use tokio::sync::{mpsc, watch};

pub use options::{ReaderOptions, Reset, Start};
pub use piece::{Event, ReadRecord};

pub(crate) use fetcher::{AutoCommit, Fetcher};
pub(crate) use piece::Piece;
pub(crate) use span::spans;
pub(crate) use state::{Parcel, Span};

use crate::growth::Watch;
use crate::locate::Located;
use crate::pool::Pool;
use crate::{Error, ErrorKind, Position};
use driver::Driver;
use succession::Succession;

/// Reads the committed records of a topic, in order within each partition.
///
/// One that follows all partitions takes up added ones within seconds. In an elastic topic it reads
/// each partition before its successors, so that each key keeps its order.
///
/// It fetches a little ahead, and is woken by commits. After an error of the kind
/// [`Retry`](ErrorKind::Retry), which says that a partition has had no reachable primary for the
/// connection's timeout, it goes on trying and can be read again. Any other error is final.
///
/// ```no_run
/// # use stamplog_client::{Client, Event, ReaderOptions, Start};
/// # async fn example(client: Client) -> Result<(), stamplog_client::Error> {
/// let options = ReaderOptions::default().partition(0).from(Start::Offset(42));
/// let mut reader = client.reader("orders", options).await?;
/// while let Some(event) = reader.next().await? {
///     match event {
///         Event::Record(record) => println!("{}: {:?}", record.offset, record.value),
///         Event::Gap { offsets, .. } => eprintln!("records at {offsets:?} may have been lost"),
///         Event::Skipped { offsets, .. } => eprintln!("records at {offsets:?} were not read"),
///         _ => {}
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Reader {
    parcels: mpsc::UnboundedReceiver<Parcel>,
    taken: watch::Sender<u64>,
    pieces: VecDeque<Piece>,
    /// Follows the pieces.
    error: Option<Error>,
    remaining: Option<u64>,
    topic: (TopicName, u64),
    /// By partition, the offset after the pieces that have been handed out whole.
    passed: BTreeMap<u32, u64>,
    /// What it does not read of this stays in its position.
    resumed: Position,
    /// How many partitions the topic had when this reader, or the first that it replaces, opened.
    first_partitions: u32,
}

impl Reader {
    pub(crate) async fn open(
        pool: Arc<Pool>,
        topic: Located,
        options: ReaderOptions,
    ) -> Result<Self, Error> {
        let partitions = match options.partition {
            Some(partition) => vec![partition],
            None => (0..topic.partitions()).collect(),
        };
        let position = options.resume.as_ref();
        position.map(|position| position.check(&topic)).transpose()?;
        let resumed = position.cloned().unwrap_or_default();
        let first_partitions =
            resumed.first_partitions(topic.id).unwrap_or(topic.opened_partitions());
        let starts = partitions.iter().map(|&partition| {
            let start = if partition < first_partitions { options.start } else { Start::Beginning };
            (partition, resumed.offset(topic.id, partition).map_or(start, Start::Offset))
        });
        let mut spans = spans(&pool, &topic, &starts.collect::<Vec<_>>(), &options).await?;
        let mut succession = Succession::default();
        if let Some(ranges) = topic.ranges.clone().filter(|_| options.partition.is_none()) {
            // Where an open transaction ends a partition early, its successors' turn does not come.
            let ends_whole = |id, range: &KeyRange| {
                range.sealed_at().is_some_and(|end| spans[id as usize].offsets.end >= end)
            };
            for id in ranges.held(ends_whole).into_iter().filter(|_| options.until_end) {
                spans[id as usize].offsets.end = spans[id as usize].offsets.start;
            }
            succession.on_ranges(ranges);
        }
        let lengths = spans.iter().map(|span| span.offsets.end.saturating_sub(span.offsets.start));
        let remaining = options.until_end.then(|| lengths.fold(0, u64::saturating_add));

        let fetcher = Fetcher::new(pool.clone(), &topic, &options);
        let mut passed = BTreeMap::new();
        for (partition, span) in partitions.into_iter().zip(spans) {
            passed.insert(partition, span.offsets.start);
            succession.add(partition, topic.route(partition)?.clone(), span);
        }
        let added = (options.partition.is_none() && !options.until_end).then(|| {
            let span = Span { offsets: 0..u64::MAX, floats: options.start == Start::Beginning };
            (Watch::new(pool, &topic), span)
        });
        let (sender, parcels) = mpsc::unbounded_channel();
        let taken = watch::Sender::new(0);
        tokio::spawn(
            Driver { fetcher, succession, added, parcels: sender, taken: taken.subscribe() }.run(),
        );
        let topic = (topic.name, topic.id);
        Ok(Self {
            parcels,
            taken,
            pieces: VecDeque::new(),
            error: None,
            remaining,
            topic,
            passed,
            resumed,
            first_partitions,
        })
    }

    /// Waits for the next event. `None` comes only at the end of a reader that is
    /// [`until_end`](ReaderOptions::until_end).
    ///
    /// Cancel-safe: no event is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let event = self.try_next()?;
            if event.is_some() || self.remaining == Some(0) {
                return Ok(event);
            }
            let ended = || Error::new(ErrorKind::Invalid, "the reader's task has ended");
            let parcel = self.parcels.recv().await.ok_or_else(ended)?;
            self.unpack(parcel);
        }
    }

    /// The next event if it has been fetched already, and otherwise `None`.
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(piece) = self.pieces.front_mut() {
                let from = piece.offsets().start;
                let next = piece.next();
                let passed = piece.offsets().start - from;
                self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(passed));
                let error = match next {
                    Some(Ok(event)) => return Ok(Some(event)),
                    Some(Err(error)) => Some(error),
                    None => None,
                };
                self.passed.insert(piece.partition_id(), from + passed);
                self.pieces.pop_front();
                if error.is_some() {
                    self.pieces.clear();
                    self.parcels.close();
                    self.error = error;
                }
            } else if let Some(error) = self.error.clone() {
                self.error.take_if(|error| error.is_transient());
                return Err(error);
            } else if let Ok(parcel) = self.parcels.try_recv() {
                self.unpack(parcel);
            } else {
                return Ok(None);
            }
        }
    }

    /// How many offsets are left to read, those without a record included, if the reader is
    /// [`until_end`](ReaderOptions::until_end).
    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    /// How far it has got: just after the events that it has returned. It keeps what a
    /// [resumed](ReaderOptions::resume) position says of other partitions.
    pub fn position(&self) -> Position {
        let (name, id) = &self.topic;
        let mut passed = self.passed.clone();
        passed.extend(self.pieces.front().map(|it| (it.partition_id(), it.offsets().start)));
        self.resumed.clone().with_topic(name, *id, self.first_partitions, passed)
    }

    fn unpack(&mut self, parcel: Parcel) {
        self.pieces = parcel.pieces.into();
        self.error = parcel.error;
        self.taken.send_modify(|taken| *taken += 1);
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
