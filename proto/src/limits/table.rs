//! The limit of each repeated field. The build script reads this file too.

/// Nodes, or a node's shards, of which there are at most 5 and 256.
const FEW: usize = 1_000;

/// The topics or partitions of a cluster, at most 100,000, and deleted ones that linger beside them.
const CLUSTER: usize = 250_000;

/// The most elements that a field may have in one gRPC message, summed over all the places where
/// it occurs in that message.
pub const LIMITS: &[(&str, usize)] = &[
    ("stamplog.v1.AppendRequest.records", 100_000),
    ("stamplog.v1.Record.headers", 100_000),
    // The client fills 1 MiB, and counts over 128 bytes for a batch.
    ("stamplog.v1.ProduceRequest.batches", 50_000),
    // One for each partition of the largest topic.
    ("stamplog.v1.FetchRequest.positions", 10_000),
    ("stamplog.v1.AutoCommit.epochs", 10_000),
    ("stamplog.v1.AttachRequest.partitions", 10_000),
    // Twice that in all of a transaction's.
    ("stamplog.v1.CommitRequest.partitions", 20_000),
    ("stamplog.v1.ConfirmCheckpointRequest.positions", CLUSTER),
    ("stamplog.v1.EndTransactionRequest.positions", 100),
    ("stamplog.v1.SeekGroupRequest.partitions", 10_000),
    ("stamplog.v1.PartitionOffsets.positions", 10_000),
    ("stamplog.v1.JoinRequest.topics", 100),
    // A frame is closed at 512 KiB, and an envelope takes at least 4 bytes.
    ("stamplog.peer.v1.Frame.envelopes", 200_000),
    // Those 512 KiB and a last transfer of 1 MiB, at 64 bytes or more for an entry.
    ("stamplog.peer.v1.Prepare.entries", 100_000),
    // An offer of 2 MiB, likewise.
    ("stamplog.peer.v1.Offer.entries", 100_000),
    ("stamplog.peer.v1.BasePart.entries", 100_000),
    // Those 512 KiB, at a byte or more each.
    ("stamplog.peer.v1.DoViewChange.incarnations", 600_000),
    ("stamplog.peer.v1.Recovery.incarnations", 600_000),
    ("stamplog.peer.v1.RecoveryResponse.incarnations", 600_000),
    // Only the 72 MiB of a message bound a log's views. Their numbers rise, so under 7 million fit.
    ("stamplog.peer.v1.StartView.views", 8_000_000),
    ("stamplog.peer.v1.BaseHead.views", 8_000_000),
    // A cluster has at most 100,000 partitions. Deleted ones may linger beside them.
    ("stamplog.peer.v1.ReportResponse.replicas", 250_000),
    ("stamplog.peer.v1.PrimariesRequest.topics", CLUSTER),
    ("stamplog.peer.v1.PrimariesResponse.groups", CLUSTER),
    ("stamplog.peer.v1.GlanceResponse.replicas", CLUSTER),
    ("stamplog.peer.v1.GlanceResponse.lags", FEW),
    ("stamplog.peer.v1.ReplicaGlance.gaps", 8_000_000),
    // A read that is relayed.
    ("stamplog.v1.ReadResponse.records", 10_000),
    ("stamplog.v1.ReadResponse.gaps", CLUSTER),
    ("stamplog.peer.v1.OverruleRequest.orders", 250_000),
    ("stamplog.peer.v1.ReplicaReport.behind", 1_000_000),
    ("stamplog.peer.v1.ReplicaReport.problems", 1_000_000),
    // Gaps stay for ever. This is 80 losses in every partition of the largest cluster.
    ("stamplog.peer.v1.ReplicaReport.gaps", 8_000_000),
    ("stamplog.peer.v1.ReportResponse.problems", FEW),
    ("stamplog.peer.v1.ReportResponse.unreachable", FEW),
    ("stamplog.peer.v1.OverruleRequest.lost", FEW),
    ("stamplog.peer.v1.Frame.members", FEW),
    ("stamplog.peer.v1.Pong.members", FEW),
    ("stamplog.peer.v1.Steps.steps", FEW),
    ("stamplog.peer.v1.ReportRequest.groups", FEW),
    ("stamplog.peer.v1.Configuration.members", 1_500_000),
    ("stamplog.peer.v1.IntroduceResponse.members", FEW),
    ("stamplog.peer.v1.IntroduceResponse.peers", FEW),
    ("stamplog.peer.v1.Pong.shards", FEW),
    // An assignment names up to 5 replicas for each of 10,000 partitions.
    ("stamplog.peer.v1.CreateTopic.nodes", 50_000),
    ("stamplog.peer.v1.AlterTopic.nodes", 50_000),
    ("stamplog.peer.v1.Notes.notes", FEW),
    ("stamplog.peer.v1.CreateCoordinators.nodes", FEW),
    // As in the clients' requests that they come from.
    ("stamplog.peer.v1.JoinAction.topics", 100),
    ("stamplog.peer.v1.AttachAction.partitions", 10_000),
    ("stamplog.peer.v1.CommitAction.partitions", 20_000),
    ("stamplog.peer.v1.CoordinatorAnswer.fenced", 20_000),
    ("stamplog.peer.v1.CoordinatorAnswer.superseded", 20_000),
    // A coordinator has at most 10,000 groups, and a group 1,000 members of 100 topics each.
    ("stamplog.peer.v1.CoordinatorAnswer.groups", 10_000),
    ("stamplog.peer.v1.StoredGroup.members", 1_000),
    ("stamplog.peer.v1.CoordinatorAnswer.silences", 1_000),
    ("stamplog.peer.v1.StoredMember.topics", 100_000),
    ("stamplog.v1.GroupSummary.topics", 1_000_000),
    ("stamplog.peer.v1.StoredGroup.topics", CLUSTER),
    ("stamplog.peer.v1.StoredGroup.offsets", CLUSTER),
    ("stamplog.peer.v1.StoredGroup.owners", CLUSTER),
    ("stamplog.v1.Assignment.topics", CLUSTER),
    ("stamplog.v1.AssignedTopic.partitions", CLUSTER),
    ("stamplog.peer.v1.SeekAction.topics", CLUSTER),
    ("stamplog.peer.v1.TopicSeek.positions", CLUSTER),
    ("stamplog.peer.v1.FollowAction.topics", CLUSTER),
    ("stamplog.peer.v1.FollowAction.deleted_topics", CLUSTER),
    ("stamplog.peer.v1.FollowAction.deleted_streams", CLUSTER),
    // A Kafka group has 1,000 members too, of 32 protocols each.
    ("stamplog.peer.v1.StoredClassic.members", 1_000),
    ("stamplog.peer.v1.KafkaMember.protocols", 32_000),
    ("stamplog.peer.v1.KafkaSync.assignments", 1_000),
    ("stamplog.peer.v1.KafkaLeave.members", 1_000),
    ("stamplog.peer.v1.KafkaCommit.topics", CLUSTER),
    ("stamplog.peer.v1.KafkaDeleteOffsets.topics", CLUSTER),
    ("stamplog.peer.v1.KafkaTopicOffsets.partitions", CLUSTER),
    // A coordinator has at most 50,000 transactional ids, and a transaction 100 groups.
    ("stamplog.peer.v1.CoordinatorAnswer.transactions", 50_000),
    ("stamplog.peer.v1.TransactionSerials.serials", CLUSTER),
    ("stamplog.peer.v1.Participants.partitions", CLUSTER),
    ("stamplog.peer.v1.Participants.groups", 100),
    ("stamplog.peer.v1.EndTransaction.positions", 100),
    // A group's 16 MiB, at 64 bytes for each.
    ("stamplog.peer.v1.StoredGroup.staged", 300_000),
    ("stamplog.peer.v1.StagedOffsets.offsets", 300_000),
    ("stamplog.peer.v1.StoredCheckpoint.topics", 300_000),
    ("stamplog.peer.v1.StoredCheckpoint.offsets", 300_000),
    // A group has at most 1,000 checkpoints.
    ("stamplog.peer.v1.StoredCheckpoints.taken", 1_000),
    ("stamplog.peer.v1.StoredCheckpoint.awaited", 1_000),
    ("stamplog.peer.v1.CoordinatorAnswer.checkpoints", 1_000),
    ("stamplog.peer.v1.ConfirmCheckpoint.positions", CLUSTER),
    ("stamplog.v1.Checkpoint.positions", CLUSTER),
    // One for each partition of the elastic topics that a group or a command names.
    ("stamplog.v1.KeyRanges.partitions", 1_000_000),
    ("stamplog.v1.ScaleTopicRequest.partitions", FEW),
    // A topic keeps 100 events, of at most 16 partitions.
    ("stamplog.peer.v1.Elastic.events", 100),
    ("stamplog.v1.ScaleEvent.parents", 1_600),
    ("stamplog.v1.ScaleEvent.children", 1_600),
    ("stamplog.peer.v1.Scale.nodes", FEW),
    ("stamplog.peer.v1.BeginScale.parents", FEW),
    ("stamplog.peer.v1.BeginScale.cuts", FEW),
    ("stamplog.peer.v1.FinishScale.end_offsets", FEW),
    ("stamplog.peer.v1.LoadsResponse.loads", 10_000),
    ("stamplog.peer.v1.Load.cuts", 160_000),
    // A user has at most 1,000 permissions and 100 tokens.
    ("stamplog.v1.CreateUserRequest.permissions", 1_000),
    ("stamplog.v1.AlterUserRequest.grant", 1_000),
    ("stamplog.v1.AlterUserRequest.revoke", 1_000),
    ("stamplog.peer.v1.AlterUser.grant", 1_000),
    ("stamplog.peer.v1.AlterUser.revoke", 1_000),
    ("stamplog.peer.v1.StoredUser.permissions", 1_000),
    ("stamplog.peer.v1.StoredUser.tokens", 100),
];
