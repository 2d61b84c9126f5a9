//! Reads of records that only the store has. A download goes on after its reader has given up, and
//! is there for the retry.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use stamplog_proto::peer::Upload;
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::{Entry, Offset};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::cache::{Download, Key, Part};
use super::object::Index;
use super::{Objects, Tier, trouble};

/// How many blocks are fetched ahead of a reader that has come from the one before.
const READ_AHEAD: usize = 6;
/// They are fetched this many at a time. A store loads the chunks at both ends of a range whole.
const SPAN: usize = 3;
const WAIT: Duration = Duration::from_secs(1);
/// A fetch may also name partitions whose records are local, and those must not suffer.
const TROUBLED_WAIT: Duration = Duration::from_millis(20);

/// One partition's objects.
#[derive(Clone, Copy)]
struct Shelf<'a> {
    tier: &'a Tier,
    group: GroupId,
    folder: &'a str,
}

impl Tier {
    /// The entries of some blocks of `uploads`, and which of them is the first that ends after `from`
    /// and has a record as late as `since`. `None` if there is no such entry.
    pub(crate) async fn find(
        &self,
        group: GroupId,
        folder: &str,
        uploads: &[Upload],
        from: Offset,
        since: Option<i64>,
    ) -> Result<Option<(Arc<Vec<Entry>>, usize)>, Error> {
        let shelf = Shelf { tier: self, group, folder };
        let wait = if self.is_troubled.load(Relaxed) { TROUBLED_WAIT } else { WAIT };
        let deadline = Instant::now() + wait;
        let is_meant = |end: u64, latest: i64| end > from.0 && since.is_none_or(|it| latest >= it);
        for (at, upload) in uploads.iter().enumerate() {
            if !is_meant(upload.end_offset, upload.max_timestamp_ms) {
                continue;
            }
            let Part::Index(index) = shelf.wait(deadline, shelf.index(upload, false)).await? else {
                unreachable!("the key names an index");
            };
            for (number, block) in index.blocks.iter().enumerate() {
                if !is_meant(block.end_offset, block.max_timestamp_ms) {
                    continue;
                }
                let expected = shelf.known(&index, number);
                let ahead = if expected.is_some() { READ_AHEAD } else { 1 };
                let blocks = expected.unwrap_or(number..number + 1);
                let download = shelf.blocks(&index, blocks.clone(), false);
                if since.is_none() {
                    shelf.read_ahead(index.clone(), blocks.end, &uploads[at + 1..], ahead);
                }
                let Part::Blocks(entries) = shelf.wait(deadline, download).await? else {
                    unreachable!("the key names blocks");
                };
                let first =
                    entries.iter().position(|it| is_meant(it.end_offset.0, it.max_timestamp_ms));
                if let Some(first) = first {
                    return Ok(Some((entries, first)));
                }
            }
        }
        Ok(None)
    }
}

impl Shelf<'_> {
    fn key(self, index: &Index, blocks: &Range<usize>) -> Key {
        (self.group, index.upload.nonce, Some((blocks.start, blocks.end)))
    }

    /// The blocks with which this one has been asked for, if it has.
    fn known(self, index: &Index, number: usize) -> Option<Range<usize>> {
        let cache = self.tier.cache.lock().unwrap();
        let mut ways = [span_of(index, number), number..number + 1].into_iter();
        ways.find(|blocks| cache.peek(&self.key(index, blocks)).is_some())
    }

    async fn wait(self, deadline: Instant, part: Option<(Key, Download)>) -> Result<Part, Error> {
        let (key, download) = part.ok_or_else(|| trouble("is being read by too many at once"))?;
        let Ok(result) = timeout_at(deadline, download).await else {
            self.tier.is_troubled.store(true, Relaxed);
            self.tier.cache.lock().unwrap().touch(key, Some(Instant::now()));
            return Err(trouble("is slow, or cannot be reached"));
        };
        let mut cache = self.tier.cache.lock().unwrap();
        match cache.peek(&key).and_then(|it| it.peek()) {
            Some(Err(_)) => drop(cache.remove(&key)),
            Some(Ok(_)) => cache.touch(key, None),
            None => {}
        }
        result
    }

    fn index(self, &upload: &Upload, is_ahead: bool) -> Option<(Key, Download)> {
        let (key, bytes) = ((self.group, upload.nonce, None), upload.index_bytes as usize);
        self.part(key, bytes, is_ahead, async move |objects, folder| {
            Ok(Part::Index(objects.index(&folder, &upload).await?.into()))
        })
    }

    fn blocks(
        self,
        index: &Arc<Index>,
        blocks: Range<usize>,
        is_ahead: bool,
    ) -> Option<(Key, Download)> {
        let (key, index) = (self.key(index, &blocks), index.clone());
        let (positions, offsets) = (index.positions(&blocks), index.offsets(&blocks));
        // Tiny entries take as much again once they are decoded.
        let bytes = (positions.end - positions.start) as usize;
        let entries = (offsets.end - offsets.start) as usize;
        let decoded = entries.saturating_mul(size_of::<Entry>()).min(bytes);
        self.part(key, bytes + decoded, is_ahead, async move |objects, folder| {
            Ok(Part::Blocks(objects.blocks(&folder, &index, &blocks).await?.into()))
        })
    }

    /// Starts its download, unless the cache has it. `None` if there is no room.
    fn part<F: Future<Output = Result<Part, Error>> + Send + 'static>(
        self,
        key: Key,
        bytes: usize,
        is_ahead: bool,
        fetch: impl FnOnce(Objects, String) -> F,
    ) -> Option<(Key, Download)> {
        let mut cache = self.tier.cache.lock().unwrap();
        if let Some(known) = cache.peek(&key) {
            return Some((key, known.clone()));
        }
        cache.make_room(bytes, is_ahead, Instant::now()).then_some(())?;
        let fetch = fetch(self.tier.objects.clone(), self.folder.to_owned());
        let (turns, is_troubled) = (self.tier.downloads.clone(), self.tier.is_troubled.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let result = fetch.await;
            is_troubled.store(result.is_err(), Relaxed);
            result
        }));
        let download =
            task.map(|ended| ended.unwrap_or_else(|it| Err(trouble(it)))).boxed().shared();
        cache.insert(key, download.clone(), bytes, Some(Instant::now()));
        Some((key, download))
    }

    /// It goes on into the `later` objects, as far as their indexes have come.
    fn read_ahead(self, mut index: Arc<Index>, mut number: usize, later: &[Upload], wanted: usize) {
        let (mut later, mut ahead) = (later.iter(), 0);
        while ahead < wanted {
            if number == index.blocks.len() {
                let next =
                    later.next().and_then(|upload| self.index(upload, true)?.1.now_or_never());
                let Some(Ok(Part::Index(next))) = next else { return };
                (index, number) = (next, 0);
            }
            let start =
                |blocks: Range<usize>| self.blocks(&index, blocks.clone(), true).map(|_| blocks);
            let (span, single) = (span_of(&index, number), number..number + 1);
            let blocks = self.known(&index, number).or_else(|| match span.start == number {
                // Room for a span comes as the reader goes on, unless other readers take it.
                true if wanted > 1 => {
                    start(span).or_else(|| start(Some(single).filter(|_| ahead == 0)?))
                }
                _ => start(single),
            });
            let Some(blocks) = blocks else { return };
            (ahead, number) = (ahead + blocks.end - number, blocks.end);
        }
    }
}

fn span_of(index: &Index, number: usize) -> Range<usize> {
    let first = number - number % SPAN;
    first..index.blocks.len().min(first + SPAN)
}
