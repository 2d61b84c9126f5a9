//! Bugs that can be switched on, to prove that the simulator catches them.
//!
//! Each has one site, in this crate, `storage` or the node, that asks [`Bug::is_planted`]. Without
//! the `planted` feature that is the constant `false`, and nothing can plant a bug.

macro_rules! bugs {
    ($(#[doc = $doc:literal] $bug:ident = $name:literal,)*) => {
        /// A mistake that the code can be made to have.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug {
            $(#[doc = $doc] $bug,)*
        }

        #[cfg(feature = "planted")]
        impl Bug {
            /// Every bug.
            pub const ALL: &[Self] = &[$(Self::$bug),*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$bug => $name,)*
                }
            }

            /// What it does.
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$bug => $doc.trim(),)*
                }
            }
        }
    };
}

bugs! {
    /// A `persisted` replica acknowledges before its sync.
    AckBeforeSync = "ack-before-sync",
    /// A primary commits what one replica has.
    QuorumOfOne = "quorum-of-one",
    /// Messages show a view before the journal has it.
    UnsyncedView = "unsynced-view",
    /// Elections choose the longest log, whatever its view.
    LongestLog = "longest-log",
    /// A backup drops its uncommitted entries when a transfer starts.
    TruncateOnTransfer = "truncate-on-transfer",
    /// A backup keeps entries that differ from the new view's.
    KeepDivergedTail = "keep-diverged-tail",
    /// A suspect's vote counts like any other.
    SuspectVotes = "suspect-votes",
    /// A suspect is trusted again before it has copied what the primary had.
    TrustBeforeCopy = "trust-before-copy",
    /// A restarted primary may lead its old view again.
    PrimaryResumes = "primary-resumes",
    /// A primary confirms its end without asking a quorum.
    ConfirmAlone = "confirm-alone",
    /// A replica acknowledges above its durable ceiling.
    AckAboveCeiling = "ack-above-ceiling",
    /// A log that ends below its ceiling after a power cut is trusted.
    TrustAfterPowerCut = "trust-after-power-cut",
    /// A log that ends below its mark is trusted.
    TrustShortLog = "trust-short-log",
    /// After a kill, a log that has lost entries above its mark is trusted.
    IgnoreHeadNote = "ignore-head-note",
    /// No gap follows a loss.
    NoGap = "no-gap",
    /// A backup never says that it has missed entries.
    NoResend = "no-resend",
    /// A primary whose disk hangs does not step down.
    HungPrimaryStays = "hung-primary-stays",
    /// A sleeping replica ignores the failure of a node.
    SleepsThroughFailure = "sleeps-through-failure",
    /// A sync leaves out the directory of a new segment.
    NoDirectorySync = "no-directory-sync",
    /// A sync leaves out the segments that were sealed since the last.
    NoSealedSync = "no-sealed-sync",
    /// A start does not write again what a failed sync may have dropped.
    NoRewriteAtStart = "no-rewrite-at-start",
    /// A journal commit goes to one copy only.
    OneJournalCopy = "one-journal-copy",
    /// Reads do not verify an entry's payload.
    UncheckedPayload = "unchecked-payload",
    /// A running replica fills a hole with a peer's entry of another view.
    MendFromOtherView = "mend-from-other-view",
    /// A starting replica fills a hole with any entry that fits.
    MendUnproven = "mend-unproven",
    /// A replica that waits for a repair never gives up its hole.
    NeverCutAtHole = "never-cut-at-hole",
    /// Segments are deleted before the base that replaces them is durable.
    SweepBeforeSync = "sweep-before-sync",
    /// A peer's base counts as synced once it is installed.
    InstallWithoutSync = "install-without-sync",
    /// A new base replaces only one of the two copies.
    OneBaseCopy = "one-base-copy",
    /// A start does not replay the redo logs.
    NoRedoReplay = "no-redo-replay",
    /// A log is cut while the redo log still has the entries.
    NoRedoVoiding = "no-redo-voiding",
    /// The redo log is reused before the segments are synced.
    RedoReusedEarly = "redo-reused-early",
    /// The node answers a retry before its original has committed.
    EarlyDuplicate = "early-duplicate",
    /// The node gives readers entries that are not committed.
    UncommittedRead = "uncommitted-read",
    /// A coordinator stores the commits of a former owner.
    UnfencedCommit = "unfenced-commit",
    /// Any replica of a coordinator reports its positions, without asking a quorum.
    StalePositions = "stale-positions",
    /// A coordinator stores a Kafka commit whatever its member and generation.
    UnfencedKafkaCommit = "unfenced-kafka-commit",
    /// A `replicated` replica acknowledges a transaction's barrier or marker before its sync.
    UnsyncedBarrier = "unsynced-barrier",
    /// A transaction commits though a partition has reported a loss since it joined.
    CommitAcrossGap = "commit-across-gap",
    /// Readers of committed data get the records of open transactions.
    ReadPastStable = "read-past-stable",
    /// Readers of committed data get the records of aborted transactions.
    ShowAborted = "show-aborted",
    /// A transaction stores the positions of a former owner.
    UnfencedStaging = "unfenced-staging",
    /// A partition goes to a new owner while a transaction has yet to store its position.
    AssignWhileStaged = "assign-while-staged",
    /// A conditional append is compared with the committed end, and not with the log's.
    ConditionOnCommit = "condition-on-commit",
    /// A checkpoint takes the stored positions, and not those at the members' markers.
    CutAtCommits = "cut-at-commits",
    /// A node that cannot confirm its users with the controller goes on trusting them.
    EndlessLease = "endless-lease",
    /// The users' tokens are lost when a snapshot of the metadata is read.
    SnapshotDropsTokens = "snapshot-drops-tokens",
    /// A sealed partition refuses the retry of a batch that it has.
    SealForgetsBatches = "seal-forgets-batches",
    /// A group is given a partition before it has finished its predecessors.
    SuccessorsFirst = "successors-first",
    /// A scale event opens the successors and leaves the parents' logs open.
    SealWithoutClosing = "seal-without-closing",
    /// An upload is recorded though the store reported a failure.
    RecordFailedUpload = "record-failed-upload",
    /// A replica drops segments that have not been uploaded.
    DropBeforeUpload = "drop-before-upload",
    /// An upload includes the records of aborted transactions.
    UploadAborted = "upload-aborted",
    /// Objects that no log records are left in the store.
    KeepStrayObjects = "keep-stray-objects",
    /// A newcomer counts towards the old voters' quorum.
    NewcomerCounts = "newcomer-counts",
    /// A move is finished without waiting for the newcomer, or for a primary in the joint epoch.
    HastyMove = "hasty-move",
    /// A wiped node creates its replicas from a copy of the metadata that is still catching up.
    StalePlacement = "stale-placement",
}

#[cfg(feature = "planted")]
static PLANTED: std::sync::OnceLock<Bug> = std::sync::OnceLock::new();

impl Bug {
    /// Whether this process has the bug.
    #[cfg(not(feature = "planted"))]
    #[inline(always)]
    pub const fn is_planted(self) -> bool {
        false
    }

    /// Whether this process has the bug.
    #[cfg(feature = "planted")]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(&self)
    }

    /// Gives the whole process this bug, for good.
    ///
    /// # Panics
    ///
    /// If it has another.
    #[cfg(feature = "planted")]
    pub fn plant(self) {
        assert_eq!(*PLANTED.get_or_init(|| self), self, "a process has one planted bug");
    }
}
