//! Puts committed records into an object, and then has the log record it.

use bytes::Bytes;
use stamplog_proto::peer::{Control, StoredTopic};
use stamplog_storage::entry_format::checksum;
use stamplog_storage::{LogView, Seek};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Entry, Offset, OpNumber};

use super::Errand;
use crate::host::offload;
use crate::machine::{AbortedSet, Topic};
use crate::shard::{Question, Survey};
use crate::tier::names::{Name, topic_folder};
use crate::tier::object::Builder;
use crate::upkeep::failure::Failure;
use crate::upkeep::manifests::manifest;
use crate::upkeep::rounds::Rounds;

/// An object ends with the entry that makes it this large.
const OBJECT_BYTES: usize = 64 << 20;
/// And it has no more blocks than this, which bounds its index.
const BLOCKS: usize = 1_000;
const READ_BYTES: usize = 1 << 20;

impl Errand<'_> {
    /// A restore finds objects only through a manifest, and the controller's may be late.
    async fn describe(&self, topic: &Topic) -> Result<(), Failure> {
        let (folder, own) = (topic_folder(self.broker.cluster_id(), topic.id), manifest(topic));
        let lists_it = |it: &StoredTopic| {
            it.topic.as_ref().is_some_and(|it| self.group.partition < it.partitions)
        };
        if !self.objects.manifest(&folder).await?.as_ref().is_some_and(lists_it) {
            lists_it(&own).then_some(()).ok_or(Failure::Later)?;
            self.objects.put_manifest(&folder, &own).await?;
        }
        self.ledger(|ledger| ledger.is_described = true);
        Ok(())
    }

    /// Says whether more is due.
    pub(super) async fn upload(&self, topic: &Topic, survey: &Survey) -> Result<bool, Failure> {
        let from = survey.start.max(survey.uploaded());
        let to = self.ledger(|ledger| ledger.upload_to).min(survey.stable);
        if to <= from {
            return Ok(false);
        } else if !self.ledger(|ledger| ledger.is_described) {
            self.describe(topic).await?;
        }
        let (host, log, config) = (&*self.context.host, survey.log.clone(), &self.context.config);
        let block_bytes = config.block_bytes.min(config.shares().block());
        let spans = offload(host, move || log.outline()).await;
        let waiting =
            spans.iter().filter(|it| it.end.end_offset > from).map(|it| it.bytes).sum::<u64>();
        let most = OBJECT_BYTES.min(self.errands.room_bytes / 2).min(BLOCKS * block_bytes) as u64;
        let most = waiting.clamp(block_bytes.min(most as usize) as u64, most);
        let _room = self.errands.room.acquire_many(most as u32).await;

        // The base may have moved during that wait.
        let Survey { log, commit, view, .. } = self.survey().await?;
        let question = |reply| Question::Aborted(from..to, log.base(), reply);
        let aborted = self.broker.question(self.group, question).await.ok().flatten();
        let aborted = aborted.filter(|_| view == survey.view).ok_or(Failure::Later)?;
        let builder = Builder::new(from.0, view.0, self.context.environment.random(), block_bytes);
        let fill = move || fill(builder, &log, commit.op, to, most, &aborted);
        let (upload, pieces) = offload(host, fill).await?.finish();

        tracing::debug!(group = %self.group, "uploading from offset {from}");
        let stored = self.objects.put(&Name::of(&upload).within(&self.folder), pieces).await;
        let recorded = match stored {
            Err(error) if !Bug::RecordFailedUpload.is_planted() => Err(error.into()),
            _ => self.order(view, Control { upload: Some(upload), ..Control::default() }).await,
        };
        if recorded.is_err() {
            self.ledger(|ledger| ledger.rounds = Some(Rounds::begin()));
        }
        recorded?;
        tracing::debug!(group = %self.group, "uploaded the offsets {from} to {}", upload.end_offset);
        Ok(upload.end_offset < self.ledger(|ledger| ledger.upload_to).0)
    }
}

fn fill(
    mut builder: Builder,
    log: &LogView,
    commit: OpNumber,
    to: Offset,
    most_bytes: u64,
    aborted: &AbortedSet,
) -> Result<Builder, Failure> {
    let is_full = |it: &Builder| it.end_offset() >= to.0 || it.bytes() >= most_bytes;
    while !is_full(&builder) {
        let next = Offset(builder.end_offset());
        let entries = log.read_job(Seek::Offset(next), commit, READ_BYTES).run()?;
        if entries.first().is_none_or(|first| first.base_offset > next) {
            return Err(Failure::Later);
        }
        for entry in entries.into_iter().filter(|entry| entry.end_offset > entry.base_offset) {
            if is_full(&builder) {
                break;
            }
            // No base knows which records are aborted, so none must lie below one.
            match aborted.of(&entry).filter(|_| !Bug::UploadAborted.is_planted()) {
                Some(_) => {
                    let (payload, checksum) = (Bytes::new(), checksum(&[]));
                    builder.push(&Entry { payload, checksum, max_timestamp_ms: -1, ..entry });
                }
                None => builder.push(&entry),
            }
        }
    }
    Ok(builder)
}
