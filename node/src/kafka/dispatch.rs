//! Gives each request to the method that answers it.

use stamplog_proto::kafka::{Frame, Head, Request, encode_response};

use super::directions::CutOff;
use super::{Session, metadata};

impl Session {
    pub(super) async fn answer(&self, head: &Head, request: Request) -> Result<Frame, CutOff> {
        macro_rules! answers {
            ($($api:ident => $method:ident,)*) => {
                match request {
                    Request::Produce(_) => unreachable!("a write starts when it is read"),
                    Request::ApiVersions(_) => Ok(encode_response(head, &metadata::api_versions())),
                    Request::Metadata(it) => Box::pin(self.direct_to_leaders(head, it)).await,
                    Request::FindCoordinator(it) => {
                        Box::pin(self.direct_to_coordinators(head, it)).await
                    }
                    $(Request::$api(request) => {
                        Ok(encode_response(head, &Box::pin(self.$method(head, request)).await))
                    })*
                }
            };
        }
        answers! {
            Fetch => fetch,
            ListOffsets => list_offsets,
            InitProducerId => init_producer_id,
            OffsetForLeaderEpoch => offset_for_leader_epoch,
            DescribeCluster => describe_cluster,

            // Groups.
            JoinGroup => join_group,
            SyncGroup => sync_group,
            Heartbeat => heartbeat,
            LeaveGroup => leave_group,
            OffsetCommit => offset_commit,
            OffsetFetch => offset_fetch,
            OffsetDelete => offset_delete,
            ListGroups => list_groups,
            DescribeGroups => describe_groups,
            DeleteGroups => delete_groups,

            // Transactions.
            AddPartitionsToTxn => add_partitions_to_txn,
            AddOffsetsToTxn => add_offsets_to_txn,
            EndTxn => end_txn,
            TxnOffsetCommit => txn_offset_commit,
            ListTransactions => list_transactions,
            DescribeTransactions => describe_transactions,
            DescribeProducers => describe_producers,

            // Administration.
            CreateTopics => create_topics,
            DeleteTopics => delete_topics,
            DeleteRecords => delete_records,
            DescribeConfigs => describe_configs,
            AlterConfigs => alter_configs,
            DescribeLogDirs => describe_log_dirs,
            CreatePartitions => create_partitions,
            IncrementalAlterConfigs => incremental_alter_configs,
            ListPartitionReassignments => list_partition_reassignments,

            // Security.
            SaslHandshake => sasl_handshake,
            SaslAuthenticate => sasl_authenticate,
            DescribeAcls => describe_acls,
            CreateAcls => create_acls,
            DeleteAcls => delete_acls,
        }
    }
}
