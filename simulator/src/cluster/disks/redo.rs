//! The entries in a disk's redo logs, read by `docs/formats.md` and not by the recovery code.

use std::path::Path;

use bytes::{Buf, Bytes};
use stamplog_storage::GroupId;
use stamplog_storage::entry_format::{self, HEADER_BYTES};
use stamplog_storage::memory::MemoryDisk;
use stamplog_vsr::Entry;

use super::{envelope, is_redo};

const FRAME_HEADER_BYTES: usize = 48;
const ROW_BYTES: usize = 68;

pub(in crate::cluster) struct Redone {
    pub(in crate::cluster) group: GroupId,
    pub(in crate::cluster) epoch: u64,
    pub(in crate::cluster) entry: Entry,
}

impl Redone {
    /// All that are intact in the latest generation, needed or not.
    pub(in crate::cluster) fn all(disk: &MemoryDisk) -> Vec<Self> {
        let generation = |path: &Path| path.parent()?.file_name()?.to_str()?.parse::<u64>().ok();
        let (files, mut all) = (disk.files(), Vec::new());
        let latest = files.iter().filter_map(|(path, _)| generation(path)).max();
        for (path, _) in
            files.iter().filter(|(path, _)| is_redo(path) && generation(path) == latest)
        {
            let file = Bytes::from(disk.contents(path).unwrap_or_default());
            let Some(marker) = envelope(&file) else { continue };
            for at in (0..file.len()).filter(|&at| file[at..].starts_with(marker)) {
                read_frame(file.slice(at..), &mut all);
            }
        }
        all
    }
}

/// Stops at the first flaw.
fn read_frame(mut rest: Bytes, all: &mut Vec<Redone>) -> Option<()> {
    let mut header = take(&mut rest, FRAME_HEADER_BYTES)?.slice(36..);
    let table = take(&mut rest, header.get_u32_le() as usize * ROW_BYTES)?;
    (header.get_u32_le() == entry_format::checksum(&table)).then_some(())?;
    for mut row in table.chunks(ROW_BYTES) {
        let group = GroupId { topic: row.get_u64_le(), partition: row.get_u32_le() };
        let epoch = row.get_u64_le();
        row.advance(40);
        let mut stored = take(&mut rest, row.get_u32_le() as usize)?;
        let (mut entries, mut headers) = (Vec::new(), Vec::new());
        while let Some(header) = take(&mut stored, HEADER_BYTES) {
            let payload = take(&mut stored, (&header[48..]).get_u32_le() as usize)?;
            entries.push(entry_format::decode(&header, payload).ok()?);
            headers.extend_from_slice(&header[..60]);
        }
        (row.get_u32_le() == entry_format::checksum(&headers)).then_some(())?;
        all.extend(entries.into_iter().map(|entry| Redone { group, epoch, entry }));
    }
    Some(())
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}
