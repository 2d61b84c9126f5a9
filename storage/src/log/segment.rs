//! A log's directory: the names of its files, the [places](crate::place) within them, and the rebuilt
//! indexes that it has yet to sync.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::BufMut;
use stamplog_vsr::{Offset, OpNumber, Position};

use crate::entry_format::Header;
use crate::file_format::{ENVELOPE_BYTES, Fields, Format};
use crate::open_files::KeptFile;
use crate::place::{Cursor, Segment};
use crate::{DataDir, Disk, GroupId, NewerFormat, WriteError, files};

/// The size of a segment's file header, and so the position of its first entry.
pub(super) const SEGMENT_HEADER_BYTES: usize = ENVELOPE_BYTES + 28;
pub(super) const DATA: &str = ".log";
pub(super) const INDEX: &str = ".index";
pub(super) const WITNESS: &str = "head";
pub(super) const CUT_MARKER: &str = "cut";
pub(super) const BASE_COPIES: [&str; 2] = ["base.a", "base.b"];
const COMPACTED: &str = "compacted-";

impl Segment {
    pub(super) const FIRST: Self = Self { first_op: OpNumber(1), base_offset: Offset(0) };

    /// The segment whose data file or index, according to `suffix`, is called `name`.
    pub(super) fn parse(name: &str, suffix: &str) -> Option<Self> {
        let (op, offset) = name.strip_suffix(suffix)?.split_once('-')?;
        let segment = Self {
            first_op: OpNumber(op.parse().ok().filter(|&op| op > 0)?),
            base_offset: Offset(offset.parse().ok()?),
        };
        (segment.name(suffix) == name).then_some(segment)
    }

    pub(super) fn data_name(self) -> String {
        self.name(DATA)
    }

    fn name(self, suffix: &str) -> String {
        format!("{:020}-{:020}{suffix}", self.first_op.0, self.base_offset.0)
    }

    pub(super) fn start(self) -> Cursor {
        Cursor {
            op: self.first_op,
            offset: self.base_offset,
            position: SEGMENT_HEADER_BYTES as u64,
            max_timestamp_ms: i64::MIN,
        }
    }
}

/// The generation of the compacted records whose data file or index is called `name`.
pub(super) fn generation_of(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(DATA).or_else(|| name.strip_suffix(INDEX))?;
    let generation = stem.strip_prefix(COMPACTED)?.parse().ok()?;
    (stem == format!("{COMPACTED}{generation}")).then_some(generation)
}

/// Which of `segments` holds `op`.
pub(super) fn holding(segments: &[Segment], op: OpNumber) -> usize {
    segments.partition_point(|segment| segment.first_op <= op).saturating_sub(1)
}

impl Cursor {
    pub(super) fn precedes(self, header: &Header) -> bool {
        (self.op, self.offset) == (header.op, header.base_offset)
    }

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_u64_le(self.op.0);
        out.put_u64_le(self.offset.0);
        out.put_u64_le(self.position);
        out.put_i64_le(self.max_timestamp_ms);
    }

    pub(super) fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self {
            op: OpNumber(fields.u64()?),
            offset: Offset(fields.u64()?),
            position: fields.u64()?,
            max_timestamp_ms: fields.i64()?,
        })
    }

    pub(super) fn after(self, header: &Header) -> Self {
        Self {
            op: header.op.next(),
            offset: header.end_offset,
            position: self.position + header.entry_bytes() as u64,
            max_timestamp_ms: self.max_timestamp_ms.max(header.max_timestamp_ms),
        }
    }

    /// The head of a log that ends here.
    pub(super) fn head(self) -> Position {
        Position { op: OpNumber(self.op.0 - 1), end_offset: self.offset }
    }

    /// The segment that would follow if this one ended here.
    pub(super) fn next_segment(self) -> Segment {
        Segment { first_op: self.op, base_offset: self.offset }
    }
}

/// The indexes that were rebuilt and are not durable yet. A cut rebuilds on the shard, which must
/// not wait for the disk, so they are left to the log's next sync or scrub.
#[derive(Default)]
pub(super) struct Rebuilt(Mutex<BTreeSet<Segment>>);

impl Rebuilt {
    pub(super) fn note(&self, segment: Segment) {
        self.segments().insert(segment);
    }

    pub(super) fn is_pending(&self) -> bool {
        !self.segments().is_empty()
    }

    /// Blocks. Any error is fatal: what cannot be opened now is kept for the next call, because no
    /// acknowledgement should wait for an index.
    pub(super) fn sync(&self, dir: &LogDir) -> Result<(), WriteError> {
        let segments = mem::take(&mut *self.segments());
        if segments.is_empty() {
            return Ok(());
        }
        let synced = (segments.iter())
            .try_for_each(|&segment| files::sync_file(dir.disk(), &dir.index(segment)))
            // Also when the file was there: an append may just have made it again.
            .and_then(|()| files::sync_dir(dir.disk(), dir.path()));
        match synced {
            Err(error) if !error.is_fatal() => {
                self.segments().extend(segments);
                Ok(())
            }
            result => result,
        }
    }

    fn segments(&self) -> MutexGuard<'_, BTreeSet<Segment>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One group's directory, which may not exist yet.
pub(crate) struct LogDir {
    data_dir: DataDir,
    group: GroupId,
    path: PathBuf,
    /// Set for the one segment of compacted records, which is named after this.
    generation: Option<u64>,
    pub(super) rebuilt: Rebuilt,
}

impl LogDir {
    pub(crate) fn new(data_dir: &DataDir, group: GroupId) -> Self {
        let path = data_dir.groups_path().join(group.to_string());
        Self {
            data_dir: data_dir.clone(),
            group,
            path,
            generation: None,
            rebuilt: Rebuilt::default(),
        }
    }

    /// The same directory, as the home of one generation of compacted records.
    pub(super) fn compacted(&self, generation: u64) -> Self {
        Self { generation: Some(generation), ..Self::new(&self.data_dir, self.group) }
    }

    fn file(&self, segment: Segment, suffix: &str) -> PathBuf {
        self.path.join(match self.generation {
            Some(generation) => format!("{COMPACTED}{generation}{suffix}"),
            None => segment.name(suffix),
        })
    }

    pub(super) fn disk(&self) -> &dyn Disk {
        self.data_dir.disk()
    }

    pub(super) fn group(&self) -> GroupId {
        self.group
    }

    pub(super) fn data_dir(&self) -> &DataDir {
        &self.data_dir
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn data(&self, segment: Segment) -> PathBuf {
        self.file(segment, DATA)
    }

    /// A segment's data file, closed.
    pub(super) fn kept(&self, segment: Segment) -> Arc<KeptFile> {
        KeptFile::closed(self.data_dir.open_files(), self.data(segment))
    }

    pub(super) fn index(&self, segment: Segment) -> PathBuf {
        self.file(segment, INDEX)
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.path.join("checkpoint")
    }

    pub(super) fn base_copies(&self) -> [PathBuf; 2] {
        BASE_COPIES.map(|name| self.path.join(name))
    }

    pub(super) fn witness(&self) -> PathBuf {
        self.path.join(WITNESS)
    }

    pub(super) fn cut_marker(&self) -> PathBuf {
        self.path.join(CUT_MARKER)
    }

    pub(super) fn create(&self) -> Result<(), WriteError> {
        files::ensure_dir(self.disk(), &self.data_dir.groups_path())?;
        files::ensure_dir(self.disk(), &self.path)
    }

    /// Makes the directory's names durable, and the names that lead to it.
    pub(super) fn sync_with_parents(&self) -> Result<(), WriteError> {
        let paths = [&self.path, &self.data_dir.groups_path(), self.data_dir.path()];
        paths.into_iter().try_for_each(|path| files::sync_dir(self.disk(), path))
    }

    /// Whether `header` is intact, but not that of `segment`.
    pub(super) fn is_foreign(&self, segment: Segment, header: &[u8]) -> Result<bool, NewerFormat> {
        Ok(header != self.segment_header(segment)
            && Format::SEGMENT.body(&self.data(segment), header)?.is_some())
    }

    /// A segment's file header. It names the group, so another group's file is never served.
    pub(super) fn segment_header(&self, segment: Segment) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.group.topic);
        body.put_u32_le(self.group.partition);
        // No segment of the log has op 0, so neither kind of file passes for the other.
        let (op, offset) = match self.generation {
            Some(generation) => (0, generation),
            None => (segment.first_op.0, segment.base_offset.0),
        };
        body.put_u64_le(op);
        body.put_u64_le(offset);
        Format::SEGMENT.wrap(&body)
    }
}
