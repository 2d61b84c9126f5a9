//! Checks the redo logs, and shows the rest of an inspection what a start would make of them.

use std::collections::BTreeMap;

use super::overlay;
use super::read::{Loss, RedoFiles};
use crate::{DataDir, Effect, Finding, JournalState, Observer, OpenError};

/// Gives the directory as a replay would leave it, and changes `state` as a replay would.
pub(crate) fn inspect(
    dir: &DataDir,
    state: &mut JournalState,
    observer: &mut dyn Observer,
) -> DataDir {
    // The check of the journal reports a directory that cannot be listed.
    let Ok(Some(redo)) = RedoFiles::list(dir) else { return dir.clone() };
    let (mut segments, page_cache_survived) = (BTreeMap::new(), dir.page_cache_survived());
    for &shard in &redo.shards {
        let found = match redo.read(dir, shard, state) {
            Ok(found) => found,
            Err(error) => {
                observer.on_finding(Finding::unreadable(error));
                continue;
            }
        };
        let noted = found.for_each_segment(dir, |path, _, writes| {
            segments.insert(path, writes);
            Ok::<_, OpenError>(())
        });
        // The check of that log reports a segment that cannot be read.
        drop(noted);
        found.judge(state, page_cache_survived);

        let mut report =
            |cause, effect| observer.on_finding(Finding::new(found.path.clone(), cause, effect));
        let whole = found.records.iter().filter_map(|record| record.entries.as_ref().ok());
        let (count, bytes) =
            whole.fold((0, 0), |(count, bytes), entries| (count + 1, bytes + entries.len()));
        if count > 0 {
            report(
                format!(
                    "the redo log holds {bytes} bytes in {count} record{}",
                    if count == 1 { "" } else { "s" }
                ),
                Effect::Replays,
            );
        }
        match found.worst_loss() {
            Some(Loss::Torn) => {
                let effect = Effect::CutsTornTail { suspect: !page_cache_survived };
                report("the redo log's last frame is not whole".to_owned(), effect);
            }
            Some(Loss::Damaged) => {
                let effect = Effect::LosesRedo { page_cache_survived };
                report("a frame of the redo log that was synced is not whole".to_owned(), effect);
            }
            None => {}
        }
    }
    overlay::restored(dir, segments)
}
