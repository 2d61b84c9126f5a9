//! The API of consumer groups and stored positions.

use std::sync::Arc;

use stamplog_proto::v1;
use stamplog_proto::v1::groups_server::Groups;
use tonic::{Request, Response, Status};

use super::Gate;

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Groups for Service {
    async fn join(&self, request: Request<v1::JoinRequest>) -> Answer<v1::JoinResponse> {
        Ok(Response::new(self.0.broker()?.join(request.into_inner()).await?))
    }

    async fn heartbeat(
        &self,
        request: Request<v1::HeartbeatRequest>,
    ) -> Answer<v1::HeartbeatResponse> {
        let assignment = self.0.broker()?.heartbeat(request.into_inner()).await?;
        Ok(Response::new(v1::HeartbeatResponse { assignment }))
    }

    async fn leave(&self, request: Request<v1::LeaveRequest>) -> Answer<v1::LeaveResponse> {
        self.0.broker()?.leave(request.get_ref().session.as_ref()).await?;
        Ok(Response::new(v1::LeaveResponse {}))
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Answer<v1::AttachResponse> {
        Ok(Response::new(self.0.broker()?.attach(request.into_inner()).await?))
    }

    async fn commit(&self, request: Request<v1::CommitRequest>) -> Answer<v1::CommitResponse> {
        let refused = self.0.broker()?.commit(request.into_inner()).await?;
        Ok(Response::new(v1::CommitResponse { refused }))
    }

    async fn get_positions(
        &self,
        request: Request<v1::GetPositionsRequest>,
    ) -> Answer<v1::GetPositionsResponse> {
        let positions = self.0.broker()?.positions(request.into_inner()).await?;
        Ok(Response::new(v1::GetPositionsResponse { positions }))
    }

    async fn list_groups(
        &self,
        request: Request<v1::ListGroupsRequest>,
    ) -> Answer<v1::ListGroupsResponse> {
        let groups = self.0.broker()?.list_groups(&request.get_ref().stream).await?;
        Ok(Response::new(v1::ListGroupsResponse { groups }))
    }

    async fn describe_group(
        &self,
        request: Request<v1::DescribeGroupRequest>,
    ) -> Answer<v1::DescribeGroupResponse> {
        Ok(Response::new(self.0.broker()?.describe_group(request.into_inner()).await?))
    }

    async fn seek_group(
        &self,
        request: Request<v1::SeekGroupRequest>,
    ) -> Answer<v1::SeekGroupResponse> {
        let positions = self.0.broker()?.seek_group(request.into_inner()).await?;
        Ok(Response::new(v1::SeekGroupResponse { positions }))
    }

    async fn delete_group(
        &self,
        request: Request<v1::DeleteGroupRequest>,
    ) -> Answer<v1::DeleteGroupResponse> {
        self.0.broker()?.delete_group(request.into_inner()).await?;
        Ok(Response::new(v1::DeleteGroupResponse {}))
    }

    async fn checkpoint_group(
        &self,
        request: Request<v1::CheckpointGroupRequest>,
    ) -> Answer<v1::CheckpointGroupResponse> {
        let checkpoint = self.0.broker()?.checkpoint_group(request.into_inner()).await?;
        Ok(Response::new(v1::CheckpointGroupResponse { checkpoint }))
    }

    async fn confirm_checkpoint(
        &self,
        request: Request<v1::ConfirmCheckpointRequest>,
    ) -> Answer<v1::ConfirmCheckpointResponse> {
        self.0.broker()?.confirm_checkpoint(request.into_inner()).await?;
        Ok(Response::new(v1::ConfirmCheckpointResponse {}))
    }

    async fn list_checkpoints(
        &self,
        request: Request<v1::ListCheckpointsRequest>,
    ) -> Answer<v1::ListCheckpointsResponse> {
        let checkpoints = self.0.broker()?.list_checkpoints(request.into_inner()).await?;
        Ok(Response::new(v1::ListCheckpointsResponse { checkpoints }))
    }

    async fn restore_group(&self, request: Request<v1::NamedCheckpoint>) -> Answer<v1::Checkpoint> {
        Ok(Response::new(self.0.broker()?.restore_group(request.into_inner()).await?))
    }

    async fn delete_checkpoint(
        &self,
        request: Request<v1::NamedCheckpoint>,
    ) -> Answer<v1::DeleteCheckpointResponse> {
        self.0.broker()?.delete_checkpoint(request.into_inner()).await?;
        Ok(Response::new(v1::DeleteCheckpointResponse {}))
    }
}
