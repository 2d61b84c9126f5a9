//! Consumer groups: finding a group's coordinator, and the error codes of all its requests.

mod admin;
mod members;
mod offsets;

use std::future::ready;
use std::mem;

use stamplog_proto::kafka::{
    Code, FindCoordinatorRequest, FindCoordinatorResponse, FoundCoordinator, Head,
};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_vsr::NodeId;
use tokio::task::coop::consume_budget;

use super::Session;
use super::items::{distinct, each};
use crate::machine::Denial;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

impl Session {
    pub(super) async fn find_coordinator(
        &self,
        head: &Head,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let keys = if head.version < 4 { vec![request.key] } else { request.keys };
        let keys = distinct(keys, String::clone).await.into_iter().map(|(key, _)| key);
        let keys: Vec<_> = keys.collect();
        let mut coordinators = match request.key_type {
            GROUP_KEY | TRANSACTION_KEY => self.coordinators(&keys).await,
            other => vec![
                not_found(Code::INVALID_REQUEST, format!("there is no key type {other}"));
                keys.len()
            ],
        };
        for (found, key) in coordinators.iter_mut().zip(keys) {
            consume_budget().await;
            // librdkafka shows the message in place of its own words, which its users search for.
            let (allowed, denial, words) = match request.key_type {
                TRANSACTION_KEY => (
                    self.transactional(Right::Describe, &key),
                    Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                    "Transactional Id authorization failed",
                ),
                _ => (
                    self.group(Right::Describe, &key),
                    Code::GROUP_AUTHORIZATION_FAILED,
                    "Group authorization failed",
                ),
            };
            if let Err(error) = allowed {
                *found = not_found(denial, format!("{words}: {}", error.message));
            }
            found.key = key;
        }
        let first = coordinators.first_mut().filter(|_| head.version < 4).map(mem::take);
        let FoundCoordinator { node_id, host, port, error_code, error_message, .. } =
            first.unwrap_or_default();
        FindCoordinatorResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            node_id,
            host,
            port,
            coordinators,
        }
    }

    async fn coordinators(&self, groups: &[String]) -> Vec<FoundCoordinator> {
        let primaries = self.broker.kafka_coordinators(&self.stream, groups).await;
        let primaries = primaries.unwrap_or_else(|error| vec![Err(error); groups.len()]);
        let nodes = self.broker.kafka_nodes();
        let found = |primary: Result<NodeId, Error>| {
            let primary = primary.map_err(|error| error.message)?;
            let node = nodes.iter().find(|node| node.id == primary);
            let node = node.ok_or_else(|| format!("node {primary} has no Kafka listener"))?;
            let (node_id, host, port) = (primary.0 as i32, node.host.clone(), node.port.into());
            Ok(FoundCoordinator { node_id, host, port, ..FoundCoordinator::default() })
        };
        let unavailable = |why| not_found(Code::COORDINATOR_NOT_AVAILABLE, why);
        each(primaries, |primary| ready(found(primary).unwrap_or_else(unavailable))).await
    }
}

fn not_found(error_code: Code, why: String) -> FoundCoordinator {
    FoundCoordinator { error_code, error_message: Some(why), ..FoundCoordinator::default() }
}

/// `too_much` is the request's own code for a limit that it would pass.
fn code(denial: &Denial, too_much: Code) -> Code {
    match denial {
        Denial::InvalidGroup => Code::INVALID_GROUP_ID,
        Denial::InvalidSessionTimeout => Code::INVALID_SESSION_TIMEOUT,
        Denial::MemberIdRequired(_) => Code::MEMBER_ID_REQUIRED,
        Denial::UnknownMember => Code::UNKNOWN_MEMBER_ID,
        Denial::FencedInstance => Code::FENCED_INSTANCE_ID,
        Denial::IllegalGeneration => Code::ILLEGAL_GENERATION,
        Denial::Rebalancing => Code::REBALANCE_IN_PROGRESS,
        Denial::InconsistentProtocol => Code::INCONSISTENT_GROUP_PROTOCOL,
        Denial::Subscribed => Code::GROUP_SUBSCRIBED_TO_TOPIC,
        Denial::UnknownPartition => Code::UNKNOWN_TOPIC_OR_PARTITION,
        Denial::MetadataTooLarge => Code::OFFSET_METADATA_TOO_LARGE,
        Denial::Failed(error) => match error.code() {
            ErrorCode::LimitExceeded => too_much,
            ErrorCode::InvalidArgument => Code::INVALID_REQUEST,
            ErrorCode::UnknownGroup => Code::GROUP_ID_NOT_FOUND,
            ErrorCode::GroupInUse => Code::NON_EMPTY_GROUP,
            ErrorCode::Fenced | ErrorCode::TransactionAborted => Code::INVALID_PRODUCER_EPOCH,
            ErrorCode::InvalidTransactionState => Code::INVALID_TXN_STATE,
            ErrorCode::PermissionDenied => Code::GROUP_AUTHORIZATION_FAILED,
            ErrorCode::NotPrimary => Code::NOT_COORDINATOR,
            // Also if the outcome is unknown. The client looks for the coordinator, and tries again.
            _ => Code::COORDINATOR_NOT_AVAILABLE,
        },
    }
}

fn code_of<T>(result: &Result<T, Denial>) -> Code {
    result.as_ref().map_or_else(|denial| code(denial, Code::INVALID_REQUEST), |_| Code::NONE)
}
