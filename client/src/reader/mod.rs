//! Reading records. `state` decides, `driver` acts, and this hands out what they bring.

mod driver;
mod options;
mod piece;
mod state;

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use stamplog_proto::v1::GetOffsetsResponse;
use stamplog_proto::v1::get_offsets_request::Find;
use tokio::sync::{mpsc, watch};

pub use options::{ReaderOptions, Reset, Start};
pub use piece::{Event, ReadRecord};

use crate::locate::Located;
use crate::pool::Pool;
use crate::{Error, ErrorCode, ErrorKind, Overtaken};
use driver::Driver;
use piece::Piece;
use state::{Parcel, State};

/// How many partitions are asked for their offsets at once.
const OPEN_CONCURRENCY: usize = 128;

/// Reads the committed records of a topic, in order within each partition.
///
/// One that follows all partitions takes up added ones within seconds.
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
        let mut wanted = Vec::new();
        for some in partitions.chunks(OPEN_CONCURRENCY) {
            let spans = some.iter().map(|&partition| span(&pool, &topic, partition, &options));
            wanted.extend(some.iter().copied().zip(try_join_all(spans).await?));
        }
        let lengths = wanted.iter().map(|(_, offsets)| offsets.end.saturating_sub(offsets.start));
        let remaining = options.until_end.then(|| lengths.fold(0, u64::saturating_add));

        let state = State::new(&topic, wanted, &options, pool.url.timeout());
        let (sender, parcels) = mpsc::unbounded_channel();
        let taken = watch::Sender::new(0);
        let driver = Driver { pool, topic, parcels: sender, taken: taken.subscribe() };
        tokio::spawn(driver.run(state, options.partition.is_none() && !options.until_end));
        Ok(Self { parcels, taken, pieces: VecDeque::new(), error: None, remaining })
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
                match next {
                    Some(Ok(event)) => return Ok(Some(event)),
                    Some(Err(error)) => {
                        self.pieces.clear();
                        self.parcels.close();
                        self.error = Some(error);
                    }
                    None => drop(self.pieces.pop_front()),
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

/// The offsets to read of one partition.
async fn span(
    pool: &Pool,
    topic: &Located,
    partition: u32,
    options: &ReaderOptions,
) -> Result<Range<u64>, Error> {
    let find = match options.start {
        Start::Last(count) => Some(Find::Last(count)),
        Start::Time(time_ms) => Some(Find::TimeMs(time_ms)),
        _ => None,
    };
    let GetOffsetsResponse { start_offset: start, end_offset: end, found_offset } =
        topic.find_offset(pool, partition, find).await?;
    let first = match options.start {
        Start::Beginning => start,
        Start::End => end,
        Start::Last(_) | Start::Time(_) => found_offset,
        Start::Offset(offset) if offset < start && options.reset == Reset::Fail => {
            return Err(
                Overtaken { partition, offset, start_offset: start }.into_error(&topic.name)
            );
        }
        Start::Offset(offset) if offset <= end => offset,
        Start::Offset(offset) => {
            let message = format!(
                "offset {offset} is out of range: partition {partition} of {} starts at {start} \
                 and ends at {end}",
                topic.name
            );
            return Err(Error::coded(ErrorCode::OffsetOutOfRange, message));
        }
    };
    Ok(first..if options.until_end { end } else { u64::MAX })
}
