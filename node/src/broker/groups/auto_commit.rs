//! Reads that store their position before they return, so that no record is delivered twice.

use std::collections::BTreeMap;

use stamplog_proto::v1::{
    AutoCommit, Chunk, Error, ErrorCode, FetchRequest, FetchedPartition, PartitionCommit,
};

use super::invalid;
use super::members::{fenced, open};
use crate::broker::{Broker, Visit};

impl Broker {
    /// A fetch, with its `auto_commit` if it has one.
    pub(crate) async fn fetch_and_commit(
        &self,
        visit: &Visit,
        request: &FetchRequest,
    ) -> Result<Vec<FetchedPartition>, Error> {
        let Some(auto) = &request.auto_commit else {
            return self.fetch(visit, request, None).await;
        };
        Self::check_auto_commit(auto, request.positions.len())?;
        let positions = request.positions.iter().zip(&auto.epochs);
        let asked: BTreeMap<_, _> = positions.map(|(p, &e)| (p.partition, (p.offset, e))).collect();
        if asked.len() < request.positions.len() {
            return Err(invalid("a fetch with auto-commit names each partition only once"));
        }

        let mut fetched = self.fetch(visit, request, None).await?;
        let mut room = if auto.max_records == 0 { u64::MAX } else { auto.max_records.into() };
        let mut commits = Vec::new();
        for each in &mut fetched {
            let (topic_id, partition) = (request.topic_id, each.partition);
            let (offset, epoch) = asked[&partition];
            each.committed = trim(&mut each.chunks, offset, &mut room);
            if let position @ Some(_) = each.committed {
                commits.push(PartitionCommit {
                    topic_id,
                    partition,
                    epoch,
                    position,
                    release: false,
                });
            }
        }
        fetched.retain(|each| each.committed.is_some() || each.error.is_some());
        let refusals = self.auto_commit(auto, commits).await;
        let committing = fetched.iter_mut().filter(|each| each.committed.is_some());
        for (each, error) in committing.zip(refusals).filter(|(_, error)| error.is_some()) {
            *each = FetchedPartition { partition: each.partition, error, ..Default::default() };
        }
        Ok(fetched)
    }

    /// Refuses at once what would otherwise fail only when there are records.
    pub(crate) fn check_auto_commit(auto: &AutoCommit, positions: usize) -> Result<(), Error> {
        open(auto.session.as_ref())?;
        if auto.sequence == 0 || auto.epochs.len() != positions {
            return Err(invalid("an auto-commit has a sequence above 0, and an epoch a position"));
        }
        Ok(())
    }

    /// Says for each position why its records must not be returned, if so.
    pub(crate) async fn auto_commit(
        &self,
        auto: &AutoCommit,
        commits: Vec<PartitionCommit>,
    ) -> Vec<Option<Error>> {
        if commits.is_empty() {
            return Vec::new();
        }
        let partitions: Vec<_> = commits.iter().map(|commit| commit.partition).collect();
        let answer = self.store(auto.session.as_ref(), auto.sequence, commits).await;
        let refusal = |(index, partition)| match &answer {
            Err(error) => Some(error.clone()),
            Ok(answer) if answer.fenced.binary_search(&index).is_ok() => Some(fenced(partition)),
            Ok(answer) => answer.superseded.binary_search(&index).is_ok().then(|| {
                let why = "a later commit of this session came first; fetch with a new sequence";
                Error::new(ErrorCode::StaleSequence, why)
            }),
        };
        (0..).zip(partitions).map(refusal).collect()
    }
}

/// Keeps the chunks that hold the first `room` records from `offset` on, and gives the position
/// after those records.
fn trim(chunks: &mut Vec<Chunk>, offset: u64, room: &mut u64) -> Option<u64> {
    let mut position = None;
    chunks.retain(|chunk| {
        if *room == 0 {
            return false;
        }
        let from = chunk.base_offset.max(offset);
        let mut count = chunk.end_offset.saturating_sub(from);
        if !chunk.batch.is_empty() {
            count = count.min(*room);
            *room -= count;
        }
        position = Some(from + count);
        true
    });
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_counts_records_from_the_offset_on_and_no_gaps() {
        let chunk = |base_offset, end_offset, batch: &'static str| Chunk {
            base_offset,
            end_offset,
            batch: batch.into(),
            gap: batch.is_empty(),
        };
        let all = vec![chunk(0, 5, "records"), chunk(5, 100, ""), chunk(100, 110, "records")];
        for (limit, expected) in [
            (0, (None, 0, 0)),
            (1, (Some(4), 1, 0)),
            (2, (Some(5), 1, 0)),
            (3, (Some(101), 3, 0)),
            (20, (Some(110), 3, 8)),
        ] {
            let (mut chunks, mut room) = (all.clone(), limit);
            assert_eq!((trim(&mut chunks, 3, &mut room), chunks.len(), room), expected);
        }
    }
}
