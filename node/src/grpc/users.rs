//! The API of users and tokens.

use std::sync::Arc;

use stamplog_proto::v1;
use stamplog_proto::v1::users_server::Users;
use tonic::{Request, Response, Status};

use super::{Admitted, Gate};

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Users for Service {
    async fn create_user(&self, request: Request<v1::CreateUserRequest>) -> Answer<v1::User> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.create_user(&permit, request).await?))
    }

    async fn alter_user(&self, request: Request<v1::AlterUserRequest>) -> Answer<v1::User> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.alter_user(&permit, request).await?))
    }

    async fn delete_user(
        &self,
        request: Request<v1::DeleteUserRequest>,
    ) -> Answer<v1::DeleteUserResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        broker.delete_user(&permit, request).await?;
        Ok(Response::new(v1::DeleteUserResponse {}))
    }

    async fn list_users(
        &self,
        request: Request<v1::ListUsersRequest>,
    ) -> Answer<v1::ListUsersResponse> {
        let Admitted { broker, permit, .. } = self.0.admit(request).await?;
        let users = broker.list_users(&permit).await?;
        Ok(Response::new(v1::ListUsersResponse { users }))
    }

    async fn describe_user(&self, request: Request<v1::DescribeUserRequest>) -> Answer<v1::User> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.describe_user(&permit, &request.user).await?))
    }

    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Answer<v1::CreateTokenResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        Ok(Response::new(broker.create_token(&permit, request).await?))
    }

    async fn list_tokens(
        &self,
        request: Request<v1::ListTokensRequest>,
    ) -> Answer<v1::ListTokensResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        let tokens = broker.list_tokens(&permit, &request.user).await?;
        Ok(Response::new(v1::ListTokensResponse { tokens }))
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Answer<v1::RevokeTokenResponse> {
        let Admitted { broker, request, permit, .. } = self.0.admit(request).await?;
        broker.revoke_token(&permit, request).await?;
        Ok(Response::new(v1::RevokeTokenResponse {}))
    }
}
