//! One mock node's side of the API, as far as the client uses it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use stamplog_proto::batch;
use stamplog_proto::v1::stamplog_server::Stamplog;
use stamplog_proto::v1::*;
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status, Streaming};

use crate::mock::{Cluster, Data, Log, MAX_RECORD_BYTES, NODES, node};

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: u32,
    pub(crate) cluster: Arc<Cluster>,
}

fn error(code: ErrorCode) -> Error {
    Error::new(code, if code == ErrorCode::Unavailable { "no quorum" } else { code.as_str_name() })
}

fn refuse(data: &mut Data) -> Result<(), Error> {
    data.refusals.pop_front().map_or(Ok(()), |code| Err(error(code)))
}

fn topic(data: &Data) -> Topic {
    Topic {
        id: 7,
        stream: "default".into(),
        name: "t".into(),
        partitions: data.logs.len() as u32,
        replicas: NODES,
        durability: Durability::Persisted.into(),
        settings: None,
    }
}

impl Node {
    fn lead<'a>(&self, data: &'a mut Data, partition: u32) -> Result<&'a mut Log, Error> {
        let log = &mut data.logs[partition as usize];
        match log.primary {
            Some(id) if id == self.id => Ok(log),
            Some(id) => Err(Error {
                primary: Some(node(id)),
                view: log.view,
                ..error(ErrorCode::NotPrimary)
            }),
            None => Err(error(ErrorCode::Unavailable)),
        }
    }

    fn write(&self, data: &mut Data, request: ProduceBatch) -> Result<u64, Error> {
        refuse(data)?;
        let log = self.lead(data, request.partition)?;
        let header = batch::validate(&request.batch, MAX_RECORD_BYTES).unwrap();
        let stamp = header.producer.unwrap();
        let known = log.producers.get(&stamp.id).map_or(&[][..], Vec::as_slice);
        if let Some(original) = known.iter().rev().take(5).find(|known| known.0 == stamp) {
            return Ok(original.2);
        }
        let last = known.last().filter(|last| last.0.epoch == stamp.epoch);
        if stamp.sequence != last.map_or(0, |last| batch::sequence_after(last.0.sequence, last.1)) {
            return Err(error(ErrorCode::OutOfOrderSequence));
        }
        let offset = log.push(header.records.into(), request.batch);
        log.producers.entry(stamp.id).or_default().push((stamp, header.records, offset));
        self.cluster.changed.send_replace(());
        Ok(offset)
    }

    fn read_now(&self, request: &FetchRequest) -> Vec<FetchedPartition> {
        let data = &mut *self.cluster.data();
        let mut bytes = 0;
        let mut partitions = Vec::new();
        for &FetchPosition { partition, offset } in &request.positions {
            let mut fetched = FetchedPartition { partition, ..Default::default() };
            match refuse(data).and_then(|()| self.lead(data, partition)) {
                Ok(log) if offset < log.start => {
                    let start_offset = Some(log.start);
                    fetched.error =
                        Some(Error { start_offset, ..error(ErrorCode::OffsetOutOfRange) });
                    fetched.end_offset = log.end();
                }
                Ok(log) => {
                    for chunk in log.chunks.iter().filter(|chunk| chunk.end_offset > offset) {
                        if bytes < request.max_bytes as usize {
                            bytes += chunk.batch.len();
                            fetched.chunks.push(chunk.clone());
                        }
                    }
                }
                Err(error) => fetched.error = Some(error),
            }
            if fetched.error.is_some() || !fetched.chunks.is_empty() {
                partitions.push(fetched);
            }
        }
        partitions
    }

    fn administer(&self, request_id: u64) -> Result<Option<Topic>, Error> {
        let data = &mut *self.cluster.data();
        data.request_ids.push(request_id);
        refuse(data).map(|()| Some(topic(data)))
    }
}

#[tonic::async_trait]
impl Stamplog for Node {
    type ProduceStream = BoxStream<'static, Result<ProduceResponse, Status>>;

    async fn create_topic(&self, call: Request<CreateTopicRequest>) -> Answer<CreateTopicResponse> {
        Ok(CreateTopicResponse { topic: self.administer(call.get_ref().request_id)? }.into())
    }

    async fn delete_topic(&self, call: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        self.administer(call.get_ref().request_id)?;
        Ok(DeleteTopicResponse {}.into())
    }

    async fn list_topics(&self, _: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        Ok(ListTopicsResponse { topics: self.administer(0)?.into_iter().collect() }.into())
    }

    async fn locate(&self, call: Request<LocateRequest>) -> Answer<LocateResponse> {
        if matches!(&call.get_ref().topic, Some(locate_request::Topic::Name(n)) if n != "default/t")
        {
            return Err(error(ErrorCode::UnknownTopic).into());
        }
        let data = self.cluster.data();
        let routes = (0..).zip(&data.logs).map(|(partition, log)| Route {
            partition,
            replicas: (0..NODES).collect(),
            primary: log.primary,
            view: log.view,
        });
        Ok(Response::new(LocateResponse {
            ranges: None,
            topic: Some(topic(&data)),
            routes: routes.skip(call.get_ref().first_partition as usize).collect(),
            nodes: (0..NODES).map(node).collect(),
            max_record_bytes: MAX_RECORD_BYTES as u64,
        }))
    }

    async fn produce(
        &self,
        call: Request<Streaming<ProduceRequest>>,
    ) -> Answer<Self::ProduceStream> {
        let node = self.clone();
        let responses = call.into_inner().map(move |request| {
            let batches = request?.batches;
            let data = &mut *node.cluster.data();
            data.batches_per_request.push(batches.len());
            let acks = batches.into_iter().map(|batch| ProduceAck {
                id: batch.id,
                result: Some(match node.write(data, batch) {
                    Ok(offset) => produce_ack::Result::BaseOffset(offset),
                    Err(error) => produce_ack::Result::Error(error),
                }),
            });
            let mut acks: Vec<_> = acks.collect();
            acks.reverse();
            acks.retain(|_| !data.mute);
            Ok(ProduceResponse { acks })
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn fetch(&self, call: Request<FetchRequest>) -> Answer<FetchResponse> {
        self.cluster.data().fetches += 1;
        let until = Instant::now() + Duration::from_millis(call.get_ref().max_wait_ms.into());
        let mut changed = self.cluster.changed.subscribe();
        loop {
            let partitions = self.read_now(call.get_ref());
            if !partitions.is_empty() || timeout_at(until, changed.changed()).await.is_err() {
                return Ok(FetchResponse { partitions }.into());
            }
        }
    }

    async fn get_offsets(&self, call: Request<GetOffsetsRequest>) -> Answer<GetOffsetsResponse> {
        let data = &mut *self.cluster.data();
        let log = self.lead(data, call.get_ref().partition)?;
        let (start_offset, end_offset) = (log.start, log.end());
        let (found_offset, stable_offset) = (start_offset, end_offset);
        Ok(GetOffsetsResponse { start_offset, end_offset, found_offset, stable_offset }.into())
    }

    async fn scale_topic(&self, _: Request<ScaleTopicRequest>) -> Answer<ScaleTopicResponse> {
        Err(Status::unimplemented("the simulator and the tests on real processes scale"))
    }

    async fn restore_topic(&self, _: Request<RestoreTopicRequest>) -> Answer<RestoreTopicResponse> {
        Err(Status::unimplemented("the simulator and the tests on real processes restore"))
    }

    async fn truncate(&self, _: Request<TruncateRequest>) -> Answer<TruncateResponse> {
        Err(Status::unimplemented("the tests on real processes truncate"))
    }

    async fn describe_topic(
        &self,
        _: Request<DescribeTopicRequest>,
    ) -> Answer<DescribeTopicResponse> {
        let gaps = vec![Gap { start_offset: 3, end_offset: 9 }];
        let partitions = vec![PartitionState { gaps, ..Default::default() }];
        Ok(DescribeTopicResponse {
            scale_events: Vec::new(),
            topic: self.administer(0)?,
            partitions,
        }
        .into())
    }

    async fn create_stream(&self, _: Request<CreateStreamRequest>) -> Answer<CreateStreamResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn delete_stream(&self, _: Request<DeleteStreamRequest>) -> Answer<DeleteStreamResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn list_streams(&self, _: Request<ListStreamsRequest>) -> Answer<ListStreamsResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn describe_stream(
        &self,
        _: Request<DescribeStreamRequest>,
    ) -> Answer<DescribeStreamResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn alter_topic(&self, _: Request<AlterTopicRequest>) -> Answer<AlterTopicResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn plan_recovery(&self, _: Request<PlanRecoveryRequest>) -> Answer<RecoveryPlan> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn recover(&self, _: Request<RecoverRequest>) -> Answer<RecoverResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn rebalance(&self, _: Request<RebalanceRequest>) -> Answer<RebalanceResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn decommission(&self, _: Request<DecommissionRequest>) -> Answer<DecommissionResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn list_moves(&self, _: Request<ListMovesRequest>) -> Answer<ListMovesResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn cluster_status(
        &self,
        _: Request<ClusterStatusRequest>,
    ) -> Answer<ClusterStatusResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn append(&self, _: Request<AppendRequest>) -> Answer<AppendResponse> {
        Err(Status::unimplemented("not in the mock"))
    }

    async fn read(&self, _: Request<ReadRequest>) -> Answer<ReadResponse> {
        Err(Status::unimplemented("not in the mock"))
    }
}
