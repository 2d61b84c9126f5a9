//! Logins, permissions, TLS and the proof that a peer belongs.

mod acls;
mod defaults;
mod first_admin;
pub(crate) mod grpc;
mod http;
mod listings;
mod logins;
mod peers;
mod quotas;
mod revocation;
mod secrets;
mod strangers;
mod support;
mod survival;
mod tls;
mod walk;
