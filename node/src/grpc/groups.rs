//! The API of consumer groups and stored positions.

use std::sync::Arc;

use stamplog_proto::v1;
use stamplog_proto::v1::groups_server::Groups;
use tonic::{Request, Response, Status};

use super::{Admitted, Gate};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Groups for Service {
    async fn join(&self, request: Request<v1::JoinRequest>) -> Answer<v1::JoinResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.join(request).await?))
    }

    async fn heartbeat(
        &self,
        request: Request<v1::HeartbeatRequest>,
    ) -> Answer<v1::HeartbeatResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let assignment = broker.heartbeat(request).await?;
        Ok(Response::new(v1::HeartbeatResponse { assignment }))
    }

    async fn leave(&self, request: Request<v1::LeaveRequest>) -> Answer<v1::LeaveResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.leave(request.session.as_ref()).await?;
        Ok(Response::new(v1::LeaveResponse {}))
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Answer<v1::AttachResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.attach(request).await?))
    }

    async fn commit(&self, request: Request<v1::CommitRequest>) -> Answer<v1::CommitResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        let refused = broker.commit(request).await?;
        Ok(Response::new(v1::CommitResponse { refused }))
    }

    async fn get_positions(
        &self,
        request: Request<v1::GetPositionsRequest>,
    ) -> Answer<v1::GetPositionsResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let positions = broker.positions(&permit, request).await?;
        Ok(Response::new(v1::GetPositionsResponse { positions }))
    }

    async fn list_groups(
        &self,
        request: Request<v1::ListGroupsRequest>,
    ) -> Answer<v1::ListGroupsResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let groups = broker.list_groups(&permit, &request.stream).await?;
        Ok(Response::new(v1::ListGroupsResponse { groups }))
    }

    async fn describe_group(
        &self,
        request: Request<v1::DescribeGroupRequest>,
    ) -> Answer<v1::DescribeGroupResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.describe_group(&permit, request).await?))
    }

    async fn seek_group(
        &self,
        request: Request<v1::SeekGroupRequest>,
    ) -> Answer<v1::SeekGroupResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let positions = broker.seek_group(&permit, request).await?;
        Ok(Response::new(v1::SeekGroupResponse { positions }))
    }

    async fn delete_group(
        &self,
        request: Request<v1::DeleteGroupRequest>,
    ) -> Answer<v1::DeleteGroupResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.delete_group(request).await?;
        Ok(Response::new(v1::DeleteGroupResponse {}))
    }

    async fn checkpoint_group(
        &self,
        request: Request<v1::CheckpointGroupRequest>,
    ) -> Answer<v1::CheckpointGroupResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let checkpoint = broker.checkpoint_group(&permit, request).await?;
        Ok(Response::new(v1::CheckpointGroupResponse { checkpoint }))
    }

    async fn confirm_checkpoint(
        &self,
        request: Request<v1::ConfirmCheckpointRequest>,
    ) -> Answer<v1::ConfirmCheckpointResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.confirm_checkpoint(request).await?;
        Ok(Response::new(v1::ConfirmCheckpointResponse {}))
    }

    async fn list_checkpoints(
        &self,
        request: Request<v1::ListCheckpointsRequest>,
    ) -> Answer<v1::ListCheckpointsResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let checkpoints = broker.list_checkpoints(&permit, request).await?;
        Ok(Response::new(v1::ListCheckpointsResponse { checkpoints }))
    }

    async fn restore_group(&self, request: Request<v1::NamedCheckpoint>) -> Answer<v1::Checkpoint> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.restore_group(&permit, request).await?))
    }

    async fn delete_checkpoint(
        &self,
        request: Request<v1::NamedCheckpoint>,
    ) -> Answer<v1::DeleteCheckpointResponse> {
        let Admitted { broker, request, .. } = self.0.admit(request).await?;
        broker.delete_checkpoint(request).await?;
        Ok(Response::new(v1::DeleteCheckpointResponse {}))
    }
}
