//! Passwords and tokens, and the hashes that stand for them. Making or checking a password's takes
//! tens of milliseconds, so never do that on a shard or the network's thread.

use std::ops::RangeInclusive;

use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use ring::digest::{SHA256, digest};

const PASSWORD_BYTES: RangeInclusive<usize> = 8..=1024;

/// Lets a scanner of source code know a token that has leaked.
const TOKEN_PREFIX: &str = "slt_";

/// The memory of one hash, with one pass over it. So large a block also goes straight back to the
/// system, where the allocator would keep a smaller one for each thread that has hashed.
const HASH_KIB: u32 = 46 << 10;

pub(crate) fn check_password(password: &str) -> Result<(), String> {
    if !PASSWORD_BYTES.contains(&password.len()) {
        let (least, most) = PASSWORD_BYTES.into_inner();
        return Err(format!("a password has {least} to {most} bytes"));
    }
    // SASL ends a password at a zero, and a line end is a file's, left there by mistake.
    match password.contains(char::is_control) {
        true => Err("a password cannot contain a line end or another control character".into()),
        false => Ok(()),
    }
}

/// As a PHC string, which has the salt and the cost.
pub(crate) fn hash_password(password: &str, salt: [u8; 16], is_cheap: bool) -> String {
    let kib = if is_cheap { Params::MIN_M_COST } else { HASH_KIB };
    let argon2 =
        Argon2::from(Params::new(kib, 1, 1, None).expect("they are within Argon2's limits"));
    let hash = argon2.hash_password_with_salt(password.as_bytes(), &salt);
    hash.expect("the salt has a valid length").to_string()
}

pub(crate) fn is_password(password: &str, hash: &str) -> bool {
    Argon2::default().verify_password(password.as_bytes(), hash).is_ok()
}

/// It needs no escaping in a connection string.
pub(crate) fn printable(random: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random)
}

pub(crate) fn token(entropy: &[u8; 32]) -> String {
    format!("{TOKEN_PREFIX}{}", printable(entropy))
}

/// A token cannot be guessed, so its hash need not be slow.
pub(crate) fn token_digest(token: &str) -> Bytes {
    Bytes::copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_salted_and_fits_only_its_password() {
        let hash = hash_password("correct horse", [1; 16], true);
        assert!(hash.starts_with("$argon2id$"), "{hash}");
        assert_ne!(hash, hash_password("correct horse", [2; 16], true));
        assert!(is_password("correct horse", &hash));
        assert!(!is_password("correct horsf", &hash));
        assert!(!is_password("correct horse", ""));
    }
}
