//! Kafka's logins, written from RFC 4616 and RFC 5802 and not from the node's code.

use base64::prelude::*;
use ring::{digest, hmac, pbkdf2};
use stamplog_proto::kafka::{Code, SaslAuthenticateRequest, SaslHandshakeRequest};

use crate::Kafka;

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    /// All that a node serves.
    pub const ALL: [Mechanism; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// Its name on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

/// The ways in which clients differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// Handshake version 1, and then SaslAuthenticate requests.
    Usual,
    /// Handshake version 0, and then frames without a header.
    Bare,
    /// As librdkafka before 2.6.1, which puts its nonce once more before the combined one.
    RepeatedNonce,
}

/// Why a login failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The node said so, with this message.
    Told(Code, String),
    /// The node hung up.
    Closed,
}

/// One attempt to log in.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Login<'a> {
    pub mechanism: Mechanism,
    pub manner: Manner,
    pub user: &'a str,
    /// A password or a token.
    pub secret: &'a str,
}

impl<'a> Login<'a> {
    /// In the usual manner.
    pub fn new(mechanism: Mechanism, user: &'a str, secret: &'a str) -> Self {
        Login { mechanism, manner: Manner::Usual, user, secret }
    }

    /// Logs `kafka` in. With SCRAM, it asserts that the node knows the secret too.
    #[track_caller]
    pub fn run(&self, kafka: &mut Kafka) -> Result<(), Refusal> {
        let handshake = SaslHandshakeRequest { mechanism: self.mechanism.name().into() };
        let sent = kafka.send(i16::from(self.manner != Manner::Bare), &handshake);
        match kafka.try_receive(sent).ok_or(Refusal::Closed)?.error_code {
            Code::NONE => {}
            code => return Err(Refusal::Told(code, String::new())),
        }
        match self.mechanism {
            Mechanism::Plain => {
                self.exchange(kafka, format!("\0{}\0{}", self.user, self.secret)).map(drop)
            }
            Mechanism::ScramSha256 => {
                self.scram(kafka, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256)
            }
            Mechanism::ScramSha512 => {
                self.scram(kafka, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512)
            }
        }
    }

    fn scram(
        &self,
        kafka: &mut Kafka,
        mac: hmac::Algorithm,
        stretch: pbkdf2::Algorithm,
    ) -> Result<(), Refusal> {
        let own_nonce = format!("{:032x}", rand::random::<u128>());
        let first = format!("n={},r={own_nonce}", self.user);
        let challenge = self.exchange(kafka, format!("n,,{first}"))?;
        let field = |name| challenge.split(',').find_map(|it| it.strip_prefix(name)).expect(name);
        let nonce = field("r=");
        assert!(nonce.starts_with(&own_nonce) && nonce != own_nonce, "{challenge}");
        let salt = BASE64_STANDARD.decode(field("s=")).expect("a salt in base64");
        let iterations = field("i=").parse().expect("a count of iterations");

        let hash = mac.digest_algorithm();
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(stretch, iterations, &salt, self.secret.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let repeated = if self.manner == Manner::RepeatedNonce { &own_nonce } else { "" };
        let last = format!("c=biws,r={repeated}{nonce}");
        let transcript = format!("{first},{challenge},{last}");
        let key = sign(&salted, "Client Key");
        let mask = sign(digest::digest(hash, key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();

        let answer = self.exchange(kafka, format!("{last},p={}", BASE64_STANDARD.encode(proof)))?;
        let signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        assert_eq!(answer, format!("v={}", BASE64_STANDARD.encode(signature)));
        Ok(())
    }

    fn exchange(&self, kafka: &mut Kafka, message: String) -> Result<String, Refusal> {
        let answer = if self.manner == Manner::Bare {
            kafka.write(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
            kafka.read_frame().ok_or(Refusal::Closed)?
        } else {
            let sent = kafka.send(2, &SaslAuthenticateRequest { bytes: message.into() });
            let answer = kafka.try_receive(sent).ok_or(Refusal::Closed)?;
            if answer.error_code != Code::NONE {
                let message = answer.error_message.unwrap_or_default();
                return Err(Refusal::Told(answer.error_code, message));
            }
            answer.bytes.into()
        };
        Ok(String::from_utf8(answer).expect("an answer in UTF-8"))
    }
}
