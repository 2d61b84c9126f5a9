//! The names of a log's files, and places within a segment.

use std::path::{Path, PathBuf};

use bytes::BufMut;
use stamplog_vsr::{Offset, OpNumber, Position};

use super::index::Rebuilt;
use crate::entry_format::Header;
use crate::file_format::{ENVELOPE_BYTES, Format};
use crate::{DataDir, Disk, GroupId};

/// The size of a segment's file header, and so the position of its first entry.
pub(super) const SEGMENT_HEADER_BYTES: usize = ENVELOPE_BYTES + 28;
pub(super) const DATA: &str = ".log";
pub(super) const INDEX: &str = ".index";
pub(super) const WITNESS: &str = "head";
pub(super) const CUT_MARKER: &str = "cut";

/// A segment's name: where its first entry lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segment {
    pub(super) first_op: OpNumber,
    pub(super) base_offset: Offset,
}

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

/// Which of `segments` holds `op`.
pub(super) fn holding(segments: &[Segment], op: OpNumber) -> usize {
    segments.partition_point(|segment| segment.first_op <= op).saturating_sub(1)
}

/// The segments of a log. If the oldest file was lost, reads of its entries must fail rather than
/// start later.
pub(super) fn from_the_first(mut found: Vec<Segment>) -> Vec<Segment> {
    if found.first().is_some_and(|first| first.first_op != Segment::FIRST.first_op) {
        found.insert(0, Segment::FIRST);
    }
    found
}

/// The place just before an entry of a segment, or its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    /// The next entry's op.
    pub(super) op: OpNumber,
    /// The next entry's base offset.
    pub(super) offset: Offset,
    /// The byte at which the next entry starts.
    pub(super) position: u64,
    /// The latest timestamp among the segment's entries before this place.
    pub(super) max_timestamp_ms: i64,
}

impl Cursor {
    pub(super) fn precedes(self, header: &Header) -> bool {
        (self.op, self.offset) == (header.op, header.base_offset)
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

/// One group's directory, which may not exist yet.
pub(super) struct LogDir {
    data_dir: DataDir,
    group: GroupId,
    path: PathBuf,
    pub(super) rebuilt: Rebuilt,
}

impl LogDir {
    pub(super) fn new(data_dir: &DataDir, group: GroupId) -> Self {
        let path = data_dir.groups_path().join(group.to_string());
        Self { data_dir: data_dir.clone(), group, path, rebuilt: Rebuilt::default() }
    }

    pub(super) fn disk(&self) -> &dyn Disk {
        self.data_dir.disk()
    }

    pub(super) fn data_dir(&self) -> &DataDir {
        &self.data_dir
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn data(&self, segment: Segment) -> PathBuf {
        self.path.join(segment.name(DATA))
    }

    pub(super) fn index(&self, segment: Segment) -> PathBuf {
        self.path.join(segment.name(INDEX))
    }

    pub(super) fn checkpoint(&self) -> PathBuf {
        self.path.join("checkpoint")
    }

    pub(super) fn witness(&self) -> PathBuf {
        self.path.join(WITNESS)
    }

    pub(super) fn cut_marker(&self) -> PathBuf {
        self.path.join(CUT_MARKER)
    }

    /// A segment's file header. It names the group, so another group's file is never served.
    pub(super) fn segment_header(&self, segment: Segment) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.group.topic);
        body.put_u32_le(self.group.partition);
        body.put_u64_le(segment.first_op.0);
        body.put_u64_le(segment.base_offset.0);
        Format::SEGMENT.wrap(&body)
    }
}
