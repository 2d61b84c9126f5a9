//! The beginning of a connection: its versions, and SASL.

use std::sync::Arc;

use stamplog_proto::kafka::{
    self, ApiVersionsRequest, Call, Code, DecodeError, Frame, Head, Request,
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
    encode_response,
};
use stamplog_proto::v1::{Error, ErrorCode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frames::{self, Closing, FIRST_BYTES, Lengths, Received};
use super::{Session, metadata};
use crate::broker::{Broker, Caller, Credentials};
use crate::memory::{Account, Side};
use crate::security::scram::{Greeting, Hash};

const MECHANISMS: [(&str, Option<Hash>); 3] =
    [("PLAIN", None), ("SCRAM-SHA-256", Some(Hash::Sha256)), ("SCRAM-SHA-512", Some(Hash::Sha512))];

/// Far above any name and password, and within what a connection may hold uncharged.
const MAX_MESSAGE_BYTES: usize = FIRST_BYTES / 4;

pub(super) struct Lobby<'a, T> {
    pub(super) broker: &'a Broker,
    pub(super) account: &'a Arc<Account>,
    pub(super) io: &'a mut T,
}

/// After version 0 of the handshake, SASL's messages have a length and nothing else. Otherwise each
/// is in a request, whose head this has while it is unanswered.
enum Framing {
    Bare,
    Requests(Option<Head>),
}

impl<T: AsyncRead + AsyncWrite + Unpin> Lobby<'_, T> {
    /// Where no login is needed, any other request ends this, and is given back.
    pub(super) async fn log_in(mut self) -> Result<(Caller, Option<Received>), Closing> {
        let config = self.broker.config();
        let is_needed = Broker::check_anonymous(config).is_err();
        let lengths = if is_needed { Lengths::BEFORE_LOGIN } else { Lengths::of(config) };
        loop {
            let received = frames::receive(self.io, self.account, lengths).await?;
            if ![ApiVersionsRequest::API, SaslHandshakeRequest::API].contains(&received.api) {
                let refusal = Closing::NoLogin(received.api.name);
                return if is_needed {
                    Err(refusal)
                } else {
                    Ok((Caller::Anonymous, Some(received)))
                };
            }
            match kafka::decode_request(received.frame) {
                Ok((head, Request::SaslHandshake(it))) => {
                    return Ok((self.authenticate(&head, &it.mechanism).await?, None));
                }
                Ok((head, _)) => {
                    self.send(encode_response(&head, &metadata::api_versions())).await?
                }
                Err(error) => self.send(downgrade(error)?).await?,
            }
        }
    }

    async fn authenticate(&mut self, head: &Head, mechanism: &str) -> Result<Caller, Closing> {
        let chosen = MECHANISMS.iter().find(|(name, _)| *name == mechanism);
        let error_code = chosen.map_or(Code::UNSUPPORTED_SASL_MECHANISM, |_| Code::NONE);
        self.send(encode_response(head, &handshake(error_code))).await?;
        let unknown =
            || Closing::Access("it asked for a SASL mechanism that is not offered".into());
        let &(_, hash) = chosen.ok_or_else(unknown)?;

        let mut framing = if head.version == 0 { Framing::Bare } else { Framing::Requests(None) };
        let (from, first) = (self.account.from, self.receive(&mut framing).await?);
        let verdict = match (hash, Greeting::parse(&first)) {
            (None, _) => {
                async { Ok((self.broker.log_in(from, &plain(&first)?).await?, String::new())) }
                    .await
            }
            (Some(_), Err(flaw)) => Err(malformed(flaw)),
            (Some(hash), Ok(greeting)) => {
                let challenge = self.broker.challenge(greeting).await?;
                self.reply(&mut framing, Ok(challenge.message.clone())).await?;
                match challenge.proof(hash, &self.receive(&mut framing).await?) {
                    Ok(proof) => self.broker.log_in_by_proof(from, proof).await,
                    Err(flaw) => Err(malformed(flaw)),
                }
            }
        };
        match verdict {
            Ok((caller, last)) => self.reply(&mut framing, Ok(last)).await.map(|()| caller),
            Err(error) => {
                // A client gives up at this answer, and tries again if the connection only closes.
                if error.code() == ErrorCode::Unauthenticated {
                    self.reply(&mut framing, Err(&error.message)).await?;
                }
                Err(error.into())
            }
        }
    }

    async fn receive(&mut self, framing: &mut Framing) -> Result<String, Closing> {
        let bytes = match framing {
            Framing::Bare => {
                let mut bytes =
                    vec![0; frames::within(self.io.read_i32().await?, MAX_MESSAGE_BYTES)?];
                self.io.read_exact(&mut bytes).await?;
                bytes.into()
            }
            Framing::Requests(unanswered) => {
                let received =
                    frames::receive(self.io, self.account, Lengths::BEFORE_LOGIN).await?;
                match kafka::decode_request(received.frame)? {
                    (head, Request::SaslAuthenticate(it)) => {
                        *unanswered = Some(head);
                        it.bytes
                    }
                    _ => return Err(Closing::NoLogin(received.api.name)),
                }
            }
        };
        // What is not text, or is too long, fails as an empty message does.
        let text = str::from_utf8(&bytes).ok().filter(|it| it.len() <= MAX_MESSAGE_BYTES);
        Ok(text.unwrap_or_default().to_owned())
    }

    async fn reply(
        &mut self,
        framing: &mut Framing,
        message: Result<String, &str>,
    ) -> Result<(), Closing> {
        match (framing, message) {
            (Framing::Requests(head), message) => {
                let response = match message {
                    Ok(text) => {
                        SaslAuthenticateResponse { bytes: text.into(), ..Default::default() }
                    }
                    Err(why) => refusal(Code::SASL_AUTHENTICATION_FAILED, why),
                };
                self.send(encode_response(&head.take().expect("each has one reply"), &response))
                    .await
            }
            (Framing::Bare, Ok(text)) => {
                let length = (text.len() as u32).to_be_bytes();
                self.io.write_all(&[&length, text.as_bytes()].concat()).await?;
                Ok(self.io.flush().await?)
            }
            (Framing::Bare, Err(_)) => Ok(()),
        }
    }

    async fn send(&mut self, answer: Frame) -> Result<(), Closing> {
        let is_sent = frames::send(self.io, answer, &self.account.lease(Side::Answers)).await?;
        is_sent.then_some(()).ok_or_else(|| Closing::Broken(std::io::ErrorKind::BrokenPipe.into()))
    }
}

/// The answer to a request that cannot be decoded, if it has one.
pub(super) fn downgrade(error: DecodeError) -> Result<Frame, Closing> {
    match error {
        DecodeError::Version(head) if head.api == ApiVersionsRequest::API => {
            Ok(encode_response(&Head { version: 0, ..head }, &metadata::downgrade()))
        }
        error => Err(error.into()),
    }
}

/// RFC 4616.
fn plain(message: &str) -> Result<Credentials, Error> {
    match message.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [acts_as, user, secret] if acts_as.is_empty() || acts_as == user => {
            Ok(Credentials { user: Some(user.into()), secret: secret.into() })
        }
        [_, _, _] => Err(malformed("a user cannot act as another")),
        _ => Err(malformed("the PLAIN message lacks a user or a password")),
    }
}

fn malformed(flaw: &str) -> Error {
    Error::new(ErrorCode::Unauthenticated, flaw)
}

fn handshake(error_code: Code) -> SaslHandshakeResponse {
    SaslHandshakeResponse { error_code, mechanisms: MECHANISMS.map(|(name, _)| name.into()).into() }
}

fn refusal(error_code: Code, why: &str) -> SaslAuthenticateResponse {
    let error_message = Some(format!("Authentication failed: {why}"));
    SaslAuthenticateResponse { error_code, error_message, ..Default::default() }
}

/// A login has no lifetime, so no client needs to repeat one.
impl Session {
    pub(super) async fn sasl_handshake(
        &self,
        _: &Head,
        _: SaslHandshakeRequest,
    ) -> SaslHandshakeResponse {
        handshake(Code::ILLEGAL_SASL_STATE)
    }

    pub(super) async fn sasl_authenticate(
        &self,
        _: &Head,
        _: SaslAuthenticateRequest,
    ) -> SaslAuthenticateResponse {
        refusal(Code::ILLEGAL_SASL_STATE, "a login comes once, before all other requests")
    }
}
