//! The server's side of SCRAM (RFC 5802), without channel binding. As in Kafka, a password is taken
//! as it is, not normalised.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use ring::{digest, hmac, pbkdf2};
use stamplog_proto::peer::ScramKeys;
use subtle::ConstantTimeEq;

/// The most that Kafka allows, and so the most that its clients are made for.
pub(crate) const ITERATIONS: u32 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn algorithm(self) -> &'static digest::Algorithm {
        self.algorithms().0.digest_algorithm()
    }

    fn sign(self, key: &[u8], text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), text.as_bytes())
    }

    fn keys(self, secret: &str, salt: &[u8], iterations: NonZeroU32) -> Bytes {
        let mut salted = vec![0; self.algorithm().output_len()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, secret.as_bytes(), &mut salted);
        let stored = digest::digest(self.algorithm(), self.sign(&salted, "Client Key").as_ref());
        [stored.as_ref(), self.sign(&salted, "Server Key").as_ref()].concat().into()
    }
}

/// Slow, like a password's hash.
pub(crate) fn keys(secret: &str, salt: &[u8], iterations: u32) -> ScramKeys {
    let iterations = iterations.try_into().expect("the catalog has no user without iterations");
    let [sha256, sha512] = [Hash::Sha256, Hash::Sha512].map(|it| it.keys(secret, salt, iterations));
    ScramKeys { sha256, sha512 }
}

/// A client's first message.
pub(crate) struct Greeting {
    pub(crate) user: String,
    header: String,
    bare: String,
    nonce: String,
}

impl Greeting {
    pub(crate) fn parse(message: &str) -> Result<Self, &'static str> {
        let mut fields = message.split(',');
        let mut next = || fields.next().unwrap_or_default();
        let (binding, acts_as) = (next(), next());
        let (Some(user), Some(nonce)) = (next().strip_prefix("n="), next().strip_prefix("r="))
        else {
            return Err("the first SCRAM message lacks a user or a nonce");
        };
        if !["n", "y"].contains(&binding) {
            return Err("SCRAM's channel binding is not offered");
        }
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(user) {
            return Err("a user cannot act as another");
        }
        let (header, bare) = message.split_at(binding.len() + acts_as.len() + 2);
        // No name here has a character that SCRAM escapes.
        Ok(Self {
            user: user.into(),
            header: header.into(),
            bare: bare.into(),
            nonce: nonce.into(),
        })
    }

    pub(crate) fn challenge(self, own_nonce: &str, salt: &[u8], iterations: u32) -> Challenge {
        let (salt, nonce) = (BASE64_STANDARD.encode(salt), &self.nonce);
        let message = format!("r={nonce}{own_nonce},s={salt},i={iterations}");
        Challenge { nonce: format!("{nonce}{own_nonce}"), message, greeting: self }
    }
}

/// The server's first message.
pub(crate) struct Challenge {
    pub(crate) message: String,
    greeting: Greeting,
    nonce: String,
}

impl Challenge {
    /// Reads the client's last message.
    pub(crate) fn proof(self, hash: Hash, message: &str) -> Result<Proof, &'static str> {
        let malformed = "the last SCRAM message does not answer this exchange";
        let (signed, proof) = message.rsplit_once(",p=").ok_or(malformed)?;
        let mut fields = signed.split(',');
        let mut next = |name| fields.next().and_then(|it| it.strip_prefix(name)).ok_or(malformed);
        let (header, nonce) = (next("c=")?, next("r=")?);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_ours =
            [Some(nonce), nonce.strip_prefix(&self.greeting.nonce)].contains(&Some(&self.nonce));
        let proof = BASE64_STANDARD.decode(proof).map_err(|_| malformed)?;
        let is_whole = proof.len() == hash.algorithm().output_len();
        if !is_ours || !is_whole || header != BASE64_STANDARD.encode(&self.greeting.header) {
            return Err(malformed);
        }
        let transcript = format!("{},{},{signed}", self.greeting.bare, self.message);
        Ok(Proof { user: self.greeting.user, hash, transcript, proof })
    }
}

/// A client's claim to know a secret of `user`.
pub(crate) struct Proof {
    pub(crate) user: String,
    hash: Hash,
    transcript: String,
    proof: Vec<u8>,
}

impl Proof {
    /// The server's last message, if these are the keys of the client's secret.
    pub(crate) fn verify(&self, keys: &ScramKeys) -> Option<String> {
        let Self { hash, transcript, proof, .. } = self;
        let both = if *hash == Hash::Sha256 { &keys.sha256 } else { &keys.sha512 };
        let (stored_key, server_key) = both.split_at_checked(proof.len())?;
        let signature = hash.sign(stored_key, transcript);
        let client_key: Vec<_> = proof.iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let fits = digest::digest(hash.algorithm(), &client_key).as_ref().ct_eq(stored_key);
        let answer = || format!("v={}", BASE64_STANDARD.encode(hash.sign(server_key, transcript)));
        bool::from(fits).then(answer)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    // The example of RFC 7677.
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const OWN_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                        p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn salt() -> Vec<u8> {
        BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap()
    }

    fn exchange(first: &str, last: &str, keys: &ScramKeys) -> Option<String> {
        let challenge = Greeting::parse(first).ok()?.challenge(OWN_NONCE, &salt(), 4096);
        challenge.proof(Hash::Sha256, last).ok()?.verify(keys)
    }

    #[test]
    fn the_standards_example_logs_in_with_its_password_alone() {
        let answer = exchange(FIRST, LAST, &keys("pencil", &salt(), 4096));
        assert_eq!(answer.unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(exchange(FIRST, LAST, &keys("pencik", &salt(), 4096)), None);
        assert_eq!(exchange(FIRST, LAST, &ScramKeys::default()), None);
    }

    #[test]
    fn a_damaged_message_is_refused_and_never_panics() {
        let keys = keys("pencil", &salt(), 4096);
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut pick = |count: usize| random.next_u64() as usize % count;
        for _ in 0..2000 {
            let mut messages = [FIRST, LAST].map(String::from);
            let message = &mut messages[pick(2)];
            let at = pick(message.len());
            let end = [at + 1, message.len()][pick(2)];
            message.replace_range(at..end, ["", ",", "=", "é", "a", "y"][pick(6)]);
            if messages != [FIRST, LAST] {
                assert_eq!(exchange(&messages[0], &messages[1], &keys), None, "{messages:?}");
            }
        }
    }
}
