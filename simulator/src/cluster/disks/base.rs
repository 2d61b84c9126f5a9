//! A log's base, and its compacted records, as a disk holds them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Buf;
use stamplog_storage::GroupId;
use stamplog_storage::memory::MemoryDisk;
use stamplog_vsr::OpNumber;

use super::{SEGMENT_HEADER_BYTES, Stored, envelope, log_dir, read_entries};

/// The default is that of a log which has deleted nothing.
#[derive(Default)]
pub(in crate::cluster) struct StoredBase {
    pub(in crate::cluster) counter: u64,
    pub(in crate::cluster) op: OpNumber,
    pub(in crate::cluster) end_offset: u64,
    /// The first op of the segment that it lies in, and where the next entry begins there.
    pub(in crate::cluster) segment: OpNumber,
    pub(super) next_byte: usize,
    /// These two come from the state of a partition.
    pub(in crate::cluster) start: u64,
    pub(in crate::cluster) gaps: Vec<Range<u64>>,
    /// The file of its compacted records, and the size that it must have.
    pub(in crate::cluster) compacted_file: Option<(PathBuf, u64)>,
    pub(in crate::cluster) compacted: Vec<Stored>,
    /// Whether both copies are intact and the same.
    pub(in crate::cluster) has_twin: bool,
    /// Whether one copy and all compacted records are.
    pub(in crate::cluster) is_whole: bool,
}

impl StoredBase {
    pub(in crate::cluster) fn copies(group: GroupId) -> [PathBuf; 2] {
        copies_in(&log_dir(group))
    }

    /// The later of the intact copies, and the first flaw in any of the files.
    pub(super) fn of(disk: &MemoryDisk, dir: &Path) -> (Self, Option<String>) {
        let paths = copies_in(dir);
        let files = paths.each_ref().map(|path| disk.contents(path).ok());
        let copies = files.each_ref().map(|file| Self::decode(dir, envelope(file.as_ref()?)?));
        let bad = copies.iter().position(Option::is_none).filter(|_| files != [None, None]);
        let flaw = bad.map(|at| format!("{} is damaged or missing", paths[at].display()));
        let Some(mut base) = copies.into_iter().flatten().max_by_key(|base| base.counter) else {
            return (Self::default(), flaw);
        };

        let mut read = Ok(());
        if let Some((path, len)) = &base.compacted_file {
            read = read_entries(disk, path, SEGMENT_HEADER_BYTES, OpNumber(0), &mut base.compacted);
            if read.is_ok() && base.compacted.last().is_none_or(|last| last.bytes.end != *len) {
                read = Err(format!("{} has lost its end", path.display()));
            }
        }
        (base.has_twin, base.is_whole) = (files[0] == files[1], read.is_ok());
        (base, read.err().or(flaw))
    }

    /// `body` matches its checksum.
    fn decode(dir: &Path, mut body: &[u8]) -> Option<Self> {
        let [counter, segment, _, next_op, end_offset, next_byte, _] = numbers(&mut body)?;
        let mut base = Self {
            counter,
            op: OpNumber(next_op - 1),
            end_offset,
            segment: OpNumber(segment),
            next_byte: next_byte as usize,
            ..Self::default()
        };
        if body.get_u8() == 1 {
            let [generation, _, _, len, _] = numbers(&mut body)?;
            base.compacted_file = Some((dir.join(format!("compacted-{generation}.log")), len));
            let notes = body.get_u32_le();
            body.advance(notes as usize);
        }
        let views = body.get_u32_le();
        body.advance(views as usize * 16);
        let is_partition = !dir.file_name()?.to_str()?.starts_with("0-");
        if is_partition {
            let _format = body.get_u16_le();
            let [start, _, _, _, gaps] = numbers(&mut body)?;
            let gaps = (0..gaps).map(|_| numbers(&mut body).map(|[from, to]| from..to));
            (base.start, base.gaps) = (start, gaps.collect::<Option<_>>()?);
        }
        Some(base)
    }
}

fn copies_in(dir: &Path) -> [PathBuf; 2] {
    ["base.a", "base.b"].map(|name| dir.join(name))
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    (bytes.len() >= 8 * N).then(|| std::array::from_fn(|_| bytes.get_u64_le()))
}
