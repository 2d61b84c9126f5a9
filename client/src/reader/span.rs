//! Finds out what to read of each partition.

use futures_util::future::try_join_all;
use stamplog_proto::v1::GetOffsetsResponse;
use stamplog_proto::v1::get_offsets_request::Find;
use stamplog_proto::v1::key_range::Phase;

use super::state::Span;
use super::{ReaderOptions, Reset, Start};
use crate::locate::Located;
use crate::pool::Pool;
use crate::{Error, ErrorCode, Overtaken};

/// How many partitions are asked for their offsets at once.
const CONCURRENCY: usize = 128;

/// A span for each of `starts`, in their order.
pub(crate) async fn spans(
    pool: &Pool,
    topic: &Located,
    starts: &[(u32, Start)],
    options: &ReaderOptions,
) -> Result<Vec<Span>, Error> {
    let mut spans = Vec::new();
    for some in starts.chunks(CONCURRENCY) {
        let mut asked = Vec::new();
        for &(partition, from) in some {
            asked.push(span(pool, topic, partition, from, options));
        }
        spans.extend(try_join_all(asked).await?);
    }
    Ok(spans)
}

fn floats(from: Start) -> bool {
    matches!(from, Start::Beginning | Start::Last(_) | Start::Time(_))
}

async fn span(
    pool: &Pool,
    topic: &Located,
    partition: u32,
    from: Start,
    options: &ReaderOptions,
) -> Result<Span, Error> {
    let find = match from {
        Start::Last(count) => Some(Find::Last(count)),
        Start::Time(time_ms) => Some(Find::TimeMs(time_ms)),
        _ => None,
    };
    let range = topic.range(partition).copied().unwrap_or_default();
    let GetOffsetsResponse { start_offset: start, end_offset: end, found_offset, stable_offset } =
        match range.phase() {
            Phase::Removed | Phase::Pending if !matches!(from, Start::Offset(1..)) => {
                let at = range.final_offset;
                GetOffsetsResponse {
                    start_offset: at,
                    end_offset: at,
                    found_offset: at,
                    stable_offset: at,
                }
            }
            _ => topic.find_offset(pool, partition, find, options.read_uncommitted).await?,
        };
    // Only markers follow a seal, so a reader that has got there misses nothing.
    let sealed_at = range.sealed_at().unwrap_or(u64::MAX);
    let readable = if options.read_uncommitted { end } else { stable_offset };
    let first = match from {
        Start::Beginning => start,
        Start::End => readable,
        Start::Last(_) | Start::Time(_) => found_offset,
        Start::Offset(offset) if offset < start.min(sealed_at) && options.reset == Reset::Fail => {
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
    Ok(Span {
        offsets: first..if options.until_end {
            readable.min(sealed_at).max(first)
        } else {
            u64::MAX
        },
        floats: floats(from),
    })
}
