//! A certificate authority. All that its signatures say of it follows from its key, so its
//! certificate is never parsed, only tried.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;

use super::DAY;
use super::folder::{Pair, Paths};
use super::host::Host;
use crate::cli::failure::{Failure, Result};

/// Far beyond any host's certificate, since replacing a CA means reaching every client.
const CA_DAYS: u32 = 30 * 365;
/// For hosts whose clocks are behind this one's.
const BACKDATING: Duration = Duration::from_secs(60 * 60);
/// RFC 5280's limit. Verifiers go by the alternative names.
const MAX_COMMON_NAME_BYTES: usize = 64;

pub(super) struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// Times here count from 1970.
    pub(super) fn generate(now: Duration) -> Result<(Authority, Pair)> {
        let key = new_key()?;
        let mut params = ca_params(&key);
        set_validity(&mut params, now..now + DAY * CA_DAYS);
        let pair = Pair {
            cert: params.self_signed(&key).map_err(unmade)?.pem(),
            key: key.serialize_pem(),
        };
        Ok((Authority(Issuer::new(params, key)), pair))
    }

    /// `None` if neither of its files is there.
    pub(super) fn read(paths: &Paths) -> Result<Option<Authority>> {
        let (cert_name, key_name) = (paths.cert.display(), paths.key.display());
        let half = |found, missing| {
            Failure::failed(format!(
                "there is {found} but no {missing}; put that back, or name an empty folder for a \
                 new CA, which all nodes and clients must then be given"
            ))
        };
        let (cert, key) = match (read_if_there(&paths.cert)?, read_if_there(&paths.key)?) {
            (None, None) => return Ok(None),
            (Some(_), None) => return Err(half(&cert_name, &key_name)),
            (None, Some(_)) => return Err(half(&key_name, &cert_name)),
            (Some(cert), Some(key)) => (cert, key),
        };
        let key = str::from_utf8(&key).ok().and_then(|key| KeyPair::from_pem(key).ok());
        match key.map(|key| Authority(Issuer::new(ca_params(&key), key))) {
            Some(authority) if authority.is_trusted_by(&cert)? => Ok(Some(authority)),
            _ => Err(Failure::failed(format!(
                "{cert_name} and {key_name} are not a CA that `stamplog certs` has made, or do not \
                 belong together; sign with the tool that made them, or name an empty folder for \
                 a new CA"
            ))),
        }
    }

    /// A new key, and a certificate for it that serves a node as a server and as a client.
    pub(super) fn issue(&self, host: &Host, validity: Range<Duration>) -> Result<Pair> {
        let mut params = host_params(host.names())?;
        set_validity(&mut params, validity);
        let (cert, key) = self.sign(&params)?;
        Ok(Pair { cert: cert.pem(), key: key.serialize_pem() })
    }

    fn sign(&self, params: &CertificateParams) -> Result<(Certificate, KeyPair)> {
        let key = new_key()?;
        Ok((params.signed_by(&key, &self.0).map_err(unmade)?, key))
    }

    /// Whether a node with these certificates as its `tls-ca` accepts what this signs.
    fn is_trusted_by(&self, pem: &[u8]) -> Result<bool> {
        let (trial, _) = self.sign(&host_params(&["trial".into()])?)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).map_while(Result::ok));
        let provider = stamplog_client::transport::tls::provider();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
        Ok(verifier
            .is_ok_and(|it| it.verify_client_cert(trial.der(), &[], UnixTime::now()).is_ok()))
    }
}

/// A change to the name or the key identifier would disown every CA that was made before it.
fn ca_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    // Two CAs of one name confuse some verifiers while one replaces the other.
    let id: String = params.key_identifier(key)[..4].iter().map(|it| format!("{it:02x}")).collect();
    params.distinguished_name.push(DnType::CommonName, format!("Stamplog CA {id}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn host_params(names: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(unmade)?;
    let name = names.iter().find(|name| name.len() <= MAX_COMMON_NAME_BYTES);
    params
        .distinguished_name
        .push(DnType::CommonName, name.map_or("Stamplog node", String::as_str));
    // With `NoCa`, rcgen would leave out the subject's key identifier.
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

fn set_validity(params: &mut CertificateParams, validity: Range<Duration>) {
    let epoch = date_time_ymd(1970, 1, 1);
    params.not_before = epoch + validity.start.saturating_sub(BACKDATING);
    params.not_after = epoch + validity.end;
}

fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(unmade)
}

fn unmade(error: rcgen::Error) -> Failure {
    Failure::failed(format!("cannot make a certificate: {error}"))
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        // A link to a volume that is not mounted must not be replaced by a new CA.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(Failure::failed(format!(
            "cannot read {}: {error}; run this where the CA can be read",
            path.display()
        ))),
    }
}
