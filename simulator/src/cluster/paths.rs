//! The rare paths, each known by what is logged on it. A path whose message changes is no longer
//! reached, and the summary says so.

pub(super) const ASLEEP: &str = "replica-asleep";
pub(super) const WOKEN: &str = "replica-woken";
pub(super) const WOKEN_TO_ELECT: &str = "election-from-sleep";
pub(super) const ELECTION: &str = "election";
pub(super) const STATE_TRANSFER: &str = "state-transfer";
pub(super) const STARTED: &str = "node-started";
pub(super) const HOLE_REPAIRED: &str = "hole-repaired";
pub(super) const DAMAGE_FOUND: &str = "damage-found";
pub(super) const COMPACTING: &str = "compaction-begun";
pub(super) const VOIDING: &str = "redo-voided";
pub(super) const REBASING: &str = "base-staged";

const PATHS: &[(&str, &str)] = &[
    (STARTED, "serving clients at"),
    (ASLEEP, "a replica falls asleep"),
    (WOKEN_TO_ELECT, "a replica wakes role=Unavailable"),
    (WOKEN, "a replica wakes"),
    (ELECTION, "Unavailable(Electing)"),
    ("no-quorum", "Unavailable(NoQuorum"),
    ("too-few-trusted", "Unavailable(TooFewTrusted)"),
    ("tail-in-doubt", "Unavailable(InDoubt)"),
    ("primary-stepped-down", "this node gives up"),
    (STATE_TRANSFER, "reading entries for a backup"),
    ("stale-tail-cut", "cutting a stale tail"),
    ("redo-replayed", "replaying the redo log"),
    (VOIDING, "voiding its redo records"),
    ("redo-full", "the redo log is full"),
    ("redo-write-failed", "doing without the redo log"),
    ("redo-torn", "the redo log ends in a torn frame"),
    ("redo-damaged", "the redo log is damaged"),
    ("turn-cut-short", "a turn ends early"),
    ("retry-after-commit", "has this batch already committed=true"),
    ("retry-before-commit", "has this batch already committed=false"),
    ("replica-suspect", "and is suspect"),
    ("replica-trusted-again", "is trusted again"),
    ("gap-appended", "may have lost acknowledged records"),
    (DAMAGE_FOUND, "found damage"),
    (HOLE_REPAIRED, "repaired op"),
    ("start-after-repair", "has started after its repair"),
    ("log-cut-at-hole", "at its damaged op"),
    ("repair-put-off", "a repair has to wait"),
    ("replica-start-put-off", "the start of a replica has to wait"),
    ("open-segment-rescued", "was deleted or damaged while in use"),
    (REBASING, "staging a base"),
    ("base-moved", "the log's base is now at"),
    (COMPACTING, "compacting through op"),
    ("compaction-done", "is_partial=false"),
    ("compaction-multi-pass", "is_partial=true"),
    ("metadata-snapshot-installed", "took the base of the cluster's metadata"),
    ("coordinator-snapshot-installed", "took the base of group coordinator"),
    ("base-with-compacted-transferred", "replaces_log=true has_records=true"),
    ("base-transferred", "replaces_log=true"),
    ("base-repaired-from-peer", "replaces_log=false"),
    ("base-rewritten", "wrote its damaged base again"),
    ("upkeep-put-off", "the upkeep of"),
    ("read-from-memory", "a read is served from memory"),
    ("reader-overtaken", "a reader is overtaken"),
    ("topic-recreated", "has been made again"),
    ("member-timed-out", "its heartbeats have stopped"),
    ("member-withheld-partition", "it does not release a revoked partition"),
    ("partition-revoked", "is asked to hand over"),
    ("member-fenced", "has lost its partitions"),
    ("commit-fenced", "has a commit fenced"),
    ("commit-in-doubt", "has a commit in doubt"),
    ("consumer-met-gap", "is told of the gap"),
    ("consumer-sought", "has been moved to"),
    ("consumer-deleted", "has been forgotten"),
    ("group-drained", "has no lag left"),
    ("position-lost-over-budget", "a stored position is in doubt"),
    ("kafka-retry-acknowledged", "a Kafka producer's retry is acknowledged"),
    ("kafka-batches-expired", "a Kafka producer's batches expire"),
    ("kafka-out-of-sequence", "a Kafka producer is out of sequence"),
    ("kafka-stale-metadata", "a Kafka client ignores Metadata"),
    ("kafka-position-validated", "a Kafka reader's position holds"),
    ("kafka-truncation", "a Kafka reader is told of a truncation"),
    ("kafka-empty-batch", "a Kafka reader gets an empty batch"),
    ("kafka-out-of-range", "a Kafka reader is out of range"),
    ("kafka-client-sent-away", "so the client should ask another"),
    ("kafka-catalog-borrowed", "has vouched for the catalog"),
    ("kafka-rebalance", "a Kafka member is told to join again"),
    ("kafka-rebalance-timed-out", "a rebalance goes on without some members"),
    ("kafka-sync-missed", "it does not ask for its assignment"),
    ("kafka-member-unknown", "a Kafka member has lost its place"),
    ("kafka-instance-fenced", "a Kafka member's instance is fenced"),
    ("kafka-static-leader-back", "a static Kafka leader is back"),
    ("kafka-commit-refused", "a Kafka commit is refused"),
    ("kafka-commit-in-doubt", "a Kafka commit is in doubt"),
    ("kafka-group-settled", "the Kafka group has settled"),
    ("index-rebuilt", "rebuilt an index"),
    ("index-write-failed", "leaving a hole in an index"),
    ("checkpoint-unusable", "the checkpoint or its entry is damaged"),
    ("checkpoint-failed", "cannot write a checkpoint"),
    ("journal-copy-damaged", "this copy of the journal is missing or damaged"),
    ("journal-write-failed", "cannot write the journal"),
    ("identity-rewritten", "rewriting this file from its other copy"),
    ("disk-below-reserve", "this node takes no records"),
    ("disk-has-room-again", "the disk has room again"),
    ("append-failed", "cannot write the log"),
    ("sync-put-off", "a sync has to wait"),
    ("creation-put-off", "cannot create a replica"),
    ("deletion-put-off", "a deletion has to wait"),
    ("accept-failed", "cannot accept a connection"),
    ("exit-on-failed-sync", "exits after its failed sync"),
    ("start-put-off", "cannot start for now"),
    ("start-refused", "refuses to run"),
    ("liveness-on-a-quorum", "the other faults stay"),
    ("over-budget-recovered", "over the budget, and has recovered"),
    ("over-budget-unavailable", "over the budget, and stays unavailable"),
    ("operator-recovery", "the operator goes on without a quorum"),
    ("writes-after-operator", "the operator is done, and writes commit again"),
    ("topic-lost-with-metadata", "the topic went with the metadata"),
    ("beyond-recovery", "is beyond recovery"),
];

pub(super) fn names() -> Vec<&'static str> {
    PATHS.iter().map(|(name, _)| *name).collect()
}

/// The path that a line of a log shows to be reached.
pub(super) fn of(line: &str) -> Option<&'static str> {
    PATHS.iter().find(|(_, words)| line.contains(words)).map(|(name, _)| *name)
}
