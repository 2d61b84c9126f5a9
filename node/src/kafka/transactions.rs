//! The requests of transactional producers to their coordinators, and the ids of idempotent ones.

mod admin;

use stamplog_proto::kafka::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, Code,
    EndTxnRequest, Head, InitProducerIdRequest, InitProducerIdResponse, OffsetPartitionResult,
    OffsetTopicResult, TxnResponse,
};
use stamplog_proto::peer::ProducerEpoch;
use stamplog_proto::v1::{Error, ErrorCode, Right};
use tokio::task::coop::consume_budget;

use super::Session;
use crate::machine::TRANSACTION_TIMEOUT_MS;

/// The first version of InitProducerId, and of the others, that knows PRODUCER_FENCED.
const FENCED_IN_INIT: i16 = 4;
const FENCED_IN_OTHERS: i16 = 2;

impl Session {
    pub(super) async fn init_producer_id(
        &self,
        head: &Head,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        let Some(name) = &request.transactional_id else {
            // Like Kafka, it gives a new id even to a producer that asks for a new epoch.
            let producer_id = self.broker.new_producer_id();
            return InitProducerIdResponse { producer_id, producer_epoch: 0, ..response };
        };
        let timeout_ms = request.transaction_timeout_ms.try_into().unwrap_or(0);
        if !TRANSACTION_TIMEOUT_MS.contains(&timeout_ms) {
            return InitProducerIdResponse {
                error_code: Code::INVALID_TRANSACTION_TIMEOUT,
                ..response
            };
        }
        let renews =
            (request.producer_id >= 0).then(|| sender(request.producer_id, request.producer_epoch));
        let open = async {
            self.broker
                .kafka_open_producer(self.transactional(Right::Write, name)?, renews, timeout_ms)
                .await
        };
        match open.await {
            Ok(ProducerEpoch { id, epoch }) => {
                InitProducerIdResponse { producer_id: id, producer_epoch: epoch as i16, ..response }
            }
            Err(error) => InitProducerIdResponse {
                error_code: code(&error, head.version >= FENCED_IN_INIT),
                ..response
            },
        }
    }

    /// All are added, or none.
    pub(super) async fn add_partitions_to_txn(
        &self,
        head: &Head,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        let named =
            request.topics.iter().map(|it| (&*it.name, it.partitions.iter().copied().max()));
        let names = self.names_for(named.collect()).await;
        let allowed = self.transactional(Right::Write, &request.transactional_id);
        let (mut groups, mut topics) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            consume_budget().await;
            let (found, mut partitions) = (names.find(Right::Write, &topic.name), Vec::new());
            for &index in &topic.partitions {
                consume_budget().await;
                let error_code = match found.partition(index).map(|group| groups.push(group)) {
                    _ if allowed.is_err() => Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                    Ok(()) => Code::NONE,
                    Err(error) if error.code() == ErrorCode::PermissionDenied => {
                        Code::TOPIC_AUTHORIZATION_FAILED
                    }
                    Err(error) if error.code() == ErrorCode::Unavailable => {
                        Code::COORDINATOR_NOT_AVAILABLE
                    }
                    Err(_) => Code::UNKNOWN_TOPIC_OR_PARTITION,
                };
                partitions.push(OffsetPartitionResult { index, error_code });
            }
            topics.push(OffsetTopicResult { name: topic.name.clone(), partitions });
        }
        let all_exist = groups.len() == topics.iter().map(|it| it.partitions.len()).sum::<usize>();
        let outcome = if let (true, Ok(named)) = (all_exist, allowed) {
            let sender = sender(request.producer_id, request.producer_epoch);
            respond(head, self.broker.kafka_add_partitions(named, sender, groups).await).error_code
        } else {
            Code::OPERATION_NOT_ATTEMPTED
        };
        let partitions = topics.iter_mut().flat_map(|it| &mut it.partitions);
        partitions.filter(|it| it.error_code == Code::NONE).for_each(|it| it.error_code = outcome);
        AddPartitionsToTxnResponse { throttle_time_ms: 0, topics }
    }

    pub(super) async fn add_offsets_to_txn(
        &self,
        head: &Head,
        request: AddOffsetsToTxnRequest,
    ) -> TxnResponse {
        let sender = sender(request.producer_id, request.producer_epoch);
        let named = self.transactional(Right::Write, &request.transactional_id);
        if named.is_ok() && self.group(Right::Read, &request.group_id).is_err() {
            return TxnResponse {
                throttle_time_ms: 0,
                error_code: Code::GROUP_AUTHORIZATION_FAILED,
            };
        }
        respond(
            head,
            async { self.broker.kafka_add_group(named?, sender, request.group_id).await }.await,
        )
    }

    pub(super) async fn end_txn(&self, head: &Head, request: EndTxnRequest) -> TxnResponse {
        let sender = sender(request.producer_id, request.producer_epoch);
        let named = self.transactional(Right::Write, &request.transactional_id);
        respond(
            head,
            async { self.broker.kafka_end_transaction(named?, sender, request.committed).await }
                .await,
        )
    }
}

fn sender(id: i64, epoch: i16) -> ProducerEpoch {
    ProducerEpoch { id, epoch: epoch.into() }
}

fn respond(head: &Head, result: Result<(), Error>) -> TxnResponse {
    let error_code =
        result.err().map_or(Code::NONE, |it| code(&it, head.version >= FENCED_IN_OTHERS));
    TxnResponse { throttle_time_ms: 0, error_code }
}

fn code(error: &Error, knows_fenced: bool) -> Code {
    match error.code() {
        ErrorCode::Fenced if knows_fenced => Code::PRODUCER_FENCED,
        ErrorCode::Fenced | ErrorCode::TransactionAborted => Code::INVALID_PRODUCER_EPOCH,
        ErrorCode::TransactionEnding => Code::CONCURRENT_TRANSACTIONS,
        ErrorCode::InvalidTransactionState => Code::INVALID_TXN_STATE,
        ErrorCode::UnknownProducer => Code::INVALID_PRODUCER_ID_MAPPING,
        ErrorCode::InvalidArgument | ErrorCode::LimitExceeded => {
            // Kafka's answers have no room for a reason.
            tracing::warn!("a Kafka producer's request is refused: {}", error.message);
            Code::INVALID_REQUEST
        }
        ErrorCode::PermissionDenied => Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        ErrorCode::NotPrimary => Code::NOT_COORDINATOR,
        // Also if the outcome is unknown. The client looks for the coordinator, and tries again.
        _ => Code::COORDINATOR_NOT_AVAILABLE,
    }
}
