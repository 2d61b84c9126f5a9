//! DescribeAcls, CreateAcls and DeleteAcls. An ACL is a permission of a user, in its home stream.

mod binding;

use std::collections::BTreeMap;

use stamplog_proto::kafka::{
    Acl, AclEntry, AclFilter, AclResource, Code, CreateAclsRequest, CreateAclsResponse, CreatedAcl,
    DeleteAclsRequest, DeleteAclsResponse, DeletedAcl, DeletedAcls, DescribeAclsResponse, Head,
};
use stamplog_proto::v1::{AlterUserRequest, Error, ErrorCode, Permission, Right};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::Session;
use super::items::{each, each_by};
use super::verdict::{Refusal, deadline, verdict};
use crate::broker::persist;

/// The ACLs that a filter matches, with their permissions, by user.
type Matches = Vec<(String, Vec<(Acl, Permission)>)>;

impl Session {
    pub(super) async fn describe_acls(&self, _: &Head, filter: AclFilter) -> DescribeAclsResponse {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        let found = self.find_acls(&filter, deadline(0)).await.map(|matches| {
            for (acl, _) in matches.into_iter().flat_map(|(_, acls)| acls) {
                let Acl { principal, host, operation, permission_type, .. } = acl;
                let entries =
                    grouped.entry((acl.resource_type, acl.resource_name, acl.pattern_type));
                entries.or_default().push(AclEntry { principal, host, operation, permission_type });
            }
        });
        let resource = |((resource_type, resource_name, pattern_type), acls)| AclResource {
            resource_type,
            resource_name,
            pattern_type,
            acls,
        };
        let ((error_code, error_message), resources) =
            (verdict(found), grouped.into_iter().map(resource).collect());
        DescribeAclsResponse { throttle_time_ms: 0, error_code, error_message, resources }
    }

    pub(super) async fn create_acls(
        &self,
        _: &Head,
        request: CreateAclsRequest,
    ) -> CreateAclsResponse {
        let deadline = deadline(0);
        let create = |acl: Acl| async move {
            let (error_code, error_message) = verdict(self.create_acl(&acl, deadline).await);
            CreatedAcl { error_code, error_message }
        };
        CreateAclsResponse { throttle_time_ms: 0, results: each(request.acls, create).await }
    }

    async fn create_acl(&self, acl: &Acl, deadline: Instant) -> Result<(), Refusal> {
        self.check_cluster(Right::Manage).map_err(refuse)?;
        let (permit, invalid) =
            (self.permit(), |why: &str| Refusal(Code::INVALID_REQUEST, why.into()));
        let name = binding::user(acl).map_err(invalid)?;
        let user =
            persist(deadline, || self.broker.describe_user(&permit, name)).await.map_err(refuse)?;
        let grant = vec![binding::permission(acl, &user.home_stream).map_err(invalid)?];
        self.alter_user(AlterUserRequest { user: user.name, grant, ..Default::default() }, deadline)
            .await
    }

    pub(super) async fn delete_acls(
        &self,
        _: &Head,
        request: DeleteAclsRequest,
    ) -> DeleteAclsResponse {
        let deadline = deadline(0);
        let delete = |filter: AclFilter| async move {
            let mut acls = Vec::new();
            let (error_code, error_message) =
                verdict(self.delete_matches(&filter, &mut acls, deadline).await);
            DeletedAcls { error_code, error_message, acls }
        };
        // In turn, since two filters may match the same ACL.
        DeleteAclsResponse {
            throttle_time_ms: 0,
            results: each_by(1, request.filters, delete).await,
        }
    }

    async fn delete_matches(
        &self,
        filter: &AclFilter,
        deleted: &mut Vec<DeletedAcl>,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        for (user, matches) in self.find_acls(filter, deadline).await? {
            let (acls, revoke): (Vec<_>, _) = matches.into_iter().unzip();
            let request = AlterUserRequest { user, revoke, ..Default::default() };
            let (error_code, error_message) = verdict(self.alter_user(request, deadline).await);
            deleted.extend(acls.into_iter().map(|acl| DeletedAcl {
                error_code,
                error_message: error_message.clone(),
                resource_type: acl.resource_type,
                resource_name: acl.resource_name,
                pattern_type: acl.pattern_type,
                principal: acl.principal,
                host: acl.host,
                operation: acl.operation,
                permission_type: acl.permission_type,
            }));
        }
        Ok(())
    }

    async fn find_acls(&self, filter: &AclFilter, deadline: Instant) -> Result<Matches, Refusal> {
        self.check_cluster(Right::Manage).map_err(refuse)?;
        let (mut found, permit) = (Vec::new(), self.permit());
        for user in persist(deadline, || self.broker.list_users(&permit)).await.map_err(refuse)? {
            consume_budget().await;
            let acls = user
                .permissions
                .iter()
                .filter_map(|it| Some((binding::acl(&user, it)?, it.clone())));
            let acls: Vec<_> = acls.filter(|(acl, _)| binding::matches(filter, acl)).collect();
            if !acls.is_empty() {
                found.push((user.name, acls));
            }
        }
        Ok(found)
    }

    async fn alter_user(
        &self,
        request: AlterUserRequest,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let request = AlterUserRequest { request_id: self.broker.new_request_id(), ..request };
        let permit = self.permit();
        persist(deadline, || self.broker.alter_user(&permit, request.clone()))
            .await
            .map(drop)
            .map_err(refuse)
    }
}

fn refuse(error: Error) -> Refusal {
    match error.code() {
        ErrorCode::PermissionDenied => Refusal(Code::CLUSTER_AUTHORIZATION_FAILED, error.message),
        ErrorCode::UnknownUser => Refusal(
            Code::INVALID_REQUEST,
            format!("{}; create it with `stamplog user create`", error.message),
        ),
        _ => error.into(),
    }
}
