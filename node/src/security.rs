//! The means of proving who is who: hashes, SCRAM and TLS. `broker::access` decides what they allow.

mod complaints;
pub(crate) mod credentials;
pub(crate) mod scram;
mod settings;
mod throttle;
mod tls;
pub(crate) mod trust;

pub(crate) use complaints::Complaints;
pub use settings::{Security, TlsFiles};
use stamplog_client::transport::Environment;
pub(crate) use throttle::Throttle;
pub(crate) use tls::{Protocol, Tls};
pub(crate) use trust::Trust;

pub(crate) fn random_bytes<const N: usize>(environment: &dyn Environment) -> [u8; N] {
    let mut bytes = [0; N];
    for chunk in bytes.chunks_mut(8) {
        chunk.copy_from_slice(&environment.random().to_le_bytes()[..chunk.len()]);
    }
    bytes
}
