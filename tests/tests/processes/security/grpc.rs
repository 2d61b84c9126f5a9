//! A gRPC connection that calls any method by its name, with any login, and never tries again.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use base64::prelude::*;
use bytes::{Buf, BufMut, Bytes};
use hyper_util::rt::TokioIo;
use prost::Message;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_tests::{PATIENCE, Tls};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};

/// Keeps connections and the Rust client's tasks going while a test waits for something else.
pub(super) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[track_caller]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { timeout(PATIENCE, future).await }).expect("an answer in time")
}

/// It connects at its first call. Clones share the connection.
#[derive(Clone)]
pub(super) struct Grpc {
    channel: Channel,
    pub(super) authorization: Option<String>,
}

impl Grpc {
    pub(super) fn plain(address: &str) -> Grpc {
        Grpc::over(address, |socket| async { Ok(socket) })
    }

    pub(super) fn tls(address: &str, tls: &Tls) -> Grpc {
        let mut config = (*tls.0).clone();
        config.alpn_protocols = vec![b"h2".into()];
        let connector = TlsConnector::from(Arc::new(config));
        Grpc::over(address, move |socket| connector.connect(Ipv4Addr::LOCALHOST.into(), socket))
    }

    /// Speaks HTTP/2 on whatever `greet` makes of a new connection.
    pub(super) fn over<F, S>(
        address: &str,
        greet: impl Fn(TcpStream) -> F + Clone + Send + 'static,
    ) -> Grpc
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let _inside = RUNTIME.enter();
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        let address: SocketAddr = address.parse().unwrap();
        let connector = tower::service_fn(move |_| {
            let greet = greet.clone();
            async move {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                greet(socket).await.map(TokioIo::new)
            }
        });
        Grpc { channel: endpoint.connect_with_connector_lazy(connector), authorization: None }
    }

    /// The same connection with a login as in a connection string.
    pub(super) fn with(&self, login: &str) -> Grpc {
        let authorization = match login {
            "" => None,
            _ if login.contains(':') => Some(format!("Basic {}", BASE64_STANDARD.encode(login))),
            token => Some(format!("Bearer {token}")),
        };
        Grpc { channel: self.channel.clone(), authorization }
    }

    /// Sends one message to `/PACKAGE.SERVICE/METHOD`, and gives the first of the answer. On the
    /// wire, that is the same with and without streams.
    pub(super) async fn exchange(&self, path: &str, body: Bytes) -> Result<Bytes, Status> {
        let mut request = tonic::Request::new(tokio_stream::once(body));
        if let Some(value) = &self.authorization {
            request.metadata_mut().insert("authorization", value.parse().unwrap());
        }
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let mut answers = client.streaming(request, path.parse().unwrap(), Raw).await?.into_inner();
        Ok(answers.message().await?.unwrap_or_default())
    }

    /// Calls `SERVICE/METHOD` of the client API. A failure of the connection has no code.
    pub(super) async fn ask(&self, method: &str, request: &impl Message) -> Result<Bytes, Error> {
        let path = format!("/stamplog.v1.{method}");
        self.exchange(&path, request.encode_to_vec().into()).await.map_err(|status| {
            let foreign = || Error::new(ErrorCode::Unspecified, status.to_string());
            Error::from_status(&status).unwrap_or_else(foreign)
        })
    }

    #[track_caller]
    pub(super) fn try_call(&self, method: &str, request: &impl Message) -> Result<Bytes, Error> {
        block_on(self.ask(method, request))
    }

    #[track_caller]
    pub(super) fn call<A: Message + Default>(&self, method: &str, request: &impl Message) -> A {
        match self.try_call(method, request) {
            Ok(answer) => A::decode(answer).expect("the method's answer"),
            Err(error) => panic!("{method} failed: {error:?}"),
        }
    }

    /// For a call whose answer does not matter.
    #[track_caller]
    pub(super) fn run(&self, method: &str, request: &impl Message) {
        self.call::<()>(method, request);
    }

    /// `None` if the call succeeds.
    #[track_caller]
    pub(super) fn refusal(&self, method: &str, request: &impl Message) -> Option<ErrorCode> {
        self.try_call(method, request).err().map(|error| error.code())
    }
}

/// Leaves messages as bytes.
struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Raw;
    type Decoder = Raw;

    fn encoder(&mut self) -> Raw {
        Raw
    }

    fn decoder(&mut self) -> Raw {
        Raw
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
