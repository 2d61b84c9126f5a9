//! The APIs that a node serves. It advertises exactly this table.

use std::ops::RangeInclusive;

use super::*;

/// One kind of request.
#[derive(Debug, PartialEq)]
pub struct Api {
    /// Its number on the wire.
    pub key: i16,
    /// Kafka's name for it.
    pub name: &'static str,
    /// The versions that are served.
    pub versions: RangeInclusive<i16>,
    /// The first version with compact lengths and tagged fields.
    pub(crate) flexible_from: i16,
}

impl Api {
    /// The served API with this number.
    pub fn with_key(key: i16) -> Option<&'static Api> {
        APIS.iter().find(|api| api.key == key)
    }
}

/// The body of a request.
pub trait Call: Field {
    /// What it asks for.
    const API: &'static Api;
    /// The body of its answer.
    type Response: Field;
}

/// For an API that has no flexible version.
const NEVER: i16 = i16::MAX;

macro_rules! apis {
    ($($key:literal $name:ident($request:ident, $response:ident) $versions:expr, $flexible:expr;)*) => {
        /// All that are served.
        pub const APIS: &[Api] = &[$(apis!(@row $key $name $versions, $flexible)),*];

        /// The body of any request.
        #[allow(missing_docs)]
        #[derive(Clone, Debug, PartialEq)]
        pub enum Request {
            $($name($request),)*
        }

        impl Request {
            pub(super) fn read(api: &Api, reader: &mut Reader) -> Result<Self, Malformed> {
                match api.key {
                    $($key => $request::read(reader).map(Self::$name),)*
                    key => unreachable!("no API has the key {key}"),
                }
            }
        }

        $(impl Call for $request {
            const API: &'static Api = &apis!(@row $key $name $versions, $flexible);
            type Response = $response;
        })*

        /// Shows each API to a test, beside the types that another implementation has for it.
        #[cfg(test)]
        pub(super) fn for_each(test: &mut impl super::tests::Visitor) {
            $(test.visit::<$request, kafka_protocol::messages::$request>();)*
        }
    };
    (@row $key:literal $name:ident $versions:expr, $flexible:expr) => {
        Api { key: $key, name: stringify!($name), versions: $versions, flexible_from: $flexible }
    };
}

// Key, name, bodies, served versions, first flexible version.
apis! {
    0 Produce(ProduceRequest, ProduceResponse) 3..=9, 9;
    1 Fetch(FetchRequest, FetchResponse) 4..=12, 12;
    2 ListOffsets(ListOffsetsRequest, ListOffsetsResponse) 1..=7, 6;
    22 InitProducerId(InitProducerIdRequest, InitProducerIdResponse) 0..=4, 2;

    3 Metadata(MetadataRequest, MetadataResponse) 0..=12, 9;
    18 ApiVersions(ApiVersionsRequest, ApiVersionsResponse) 0..=4, 3;
    23 OffsetForLeaderEpoch(OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse) 2..=4, 4;
    60 DescribeCluster(DescribeClusterRequest, DescribeClusterResponse) 0..=1, 0;

    // Groups.
    10 FindCoordinator(FindCoordinatorRequest, FindCoordinatorResponse) 0..=4, 3;
    11 JoinGroup(JoinGroupRequest, JoinGroupResponse) 0..=9, 6;
    14 SyncGroup(SyncGroupRequest, SyncGroupResponse) 0..=5, 4;
    12 Heartbeat(HeartbeatRequest, HeartbeatResponse) 0..=4, 4;
    13 LeaveGroup(LeaveGroupRequest, LeaveGroupResponse) 0..=5, 4;
    8 OffsetCommit(OffsetCommitRequest, OffsetCommitResponse) 2..=8, 8;
    9 OffsetFetch(OffsetFetchRequest, OffsetFetchResponse) 1..=8, 6;
    47 OffsetDelete(OffsetDeleteRequest, OffsetDeleteResponse) 0..=0, NEVER;
    16 ListGroups(ListGroupsRequest, ListGroupsResponse) 0..=5, 3;
    15 DescribeGroups(DescribeGroupsRequest, DescribeGroupsResponse) 0..=5, 5;
    42 DeleteGroups(DeleteGroupsRequest, DeleteGroupsResponse) 0..=2, 2;

    // Transactions.
    24 AddPartitionsToTxn(AddPartitionsToTxnRequest, AddPartitionsToTxnResponse) 0..=3, 3;
    25 AddOffsetsToTxn(AddOffsetsToTxnRequest, TxnResponse) 0..=3, 3;
    26 EndTxn(EndTxnRequest, TxnResponse) 0..=3, 3;
    28 TxnOffsetCommit(TxnOffsetCommitRequest, TxnOffsetCommitResponse) 0..=3, 3;
    66 ListTransactions(ListTransactionsRequest, ListTransactionsResponse) 0..=1, 0;
    65 DescribeTransactions(DescribeTransactionsRequest, DescribeTransactionsResponse) 0..=0, 0;
    61 DescribeProducers(DescribeProducersRequest, DescribeProducersResponse) 0..=0, 0;

    // Administration.
    19 CreateTopics(CreateTopicsRequest, CreateTopicsResponse) 0..=7, 5;
    20 DeleteTopics(DeleteTopicsRequest, DeleteTopicsResponse) 0..=6, 4;
    21 DeleteRecords(DeleteRecordsRequest, DeleteRecordsResponse) 0..=2, 2;
    32 DescribeConfigs(DescribeConfigsRequest, DescribeConfigsResponse) 0..=4, 4;
    33 AlterConfigs(AlterConfigsRequest, AlterConfigsResponse) 0..=2, 2;
    35 DescribeLogDirs(DescribeLogDirsRequest, DescribeLogDirsResponse) 0..=4, 2;
    37 CreatePartitions(CreatePartitionsRequest, CreatePartitionsResponse) 0..=3, 2;
    44 IncrementalAlterConfigs(IncrementalAlterConfigsRequest, AlterConfigsResponse) 0..=1, 1;
    46 ListPartitionReassignments(ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse) 0..=0, 0;

    // Security.
    17 SaslHandshake(SaslHandshakeRequest, SaslHandshakeResponse) 0..=1, NEVER;
    36 SaslAuthenticate(SaslAuthenticateRequest, SaslAuthenticateResponse) 0..=2, 2;
    29 DescribeAcls(DescribeAclsRequest, DescribeAclsResponse) 0..=3, 2;
    30 CreateAcls(CreateAclsRequest, CreateAclsResponse) 0..=3, 2;
    31 DeleteAcls(DeleteAclsRequest, DeleteAclsResponse) 0..=3, 2;
}
