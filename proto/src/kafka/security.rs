//! The messages of logins and of access control lists.

use bytes::Bytes;

use super::Code;

/// The pattern type of a whole name, and the only one of version 0.
const LITERAL: i8 = 3;

messages! {
    struct SaslHandshakeRequest { mechanism: String }
    struct SaslHandshakeResponse { error_code: Code, mechanisms: Vec<String> }

    struct SaslAuthenticateRequest { bytes: Bytes }
    struct SaslAuthenticateResponse {
        error_code: Code,
        error_message: Option<String>,
        bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }

    struct Acl {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
    /// It is also the whole request of DescribeAcls.
    struct AclFilter {
        resource_type: i8,
        resource_name: Option<String>,
        pattern_type: i8 [1..] = LITERAL,
        principal: Option<String>,
        host: Option<String>,
        operation: i8,
        permission_type: i8,
    }

    struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        resources: Vec<AclResource>,
    }
    struct AclResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = LITERAL,
        acls: Vec<AclEntry>,
    }
    struct AclEntry { principal: String, host: String, operation: i8, permission_type: i8 }

    struct CreateAclsRequest { acls: Vec<Acl> }
    struct CreateAclsResponse { throttle_time_ms: i32, results: Vec<CreatedAcl> }
    struct CreatedAcl { error_code: Code, error_message: Option<String> }

    struct DeleteAclsRequest { filters: Vec<AclFilter> }
    struct DeleteAclsResponse { throttle_time_ms: i32, results: Vec<DeletedAcls> }
    struct DeletedAcls { error_code: Code, error_message: Option<String>, acls: Vec<DeletedAcl> }
    struct DeletedAcl {
        error_code: Code,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = LITERAL,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}

/// The body of DescribeAcls.
pub type DescribeAclsRequest = AclFilter;
