//! A gRPC connection at the level of HTTP/2, where a request can be half sent and an answer unread.

use anyhow::{Result, bail};
use bytes::Bytes;
use h2::SendStream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use percent_encoding::percent_decode;
use prost::Message;
use stamplog_proto::v1::ListStreamsRequest;
use tokio::io::{self, AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::Target;

const LARGEST_WINDOW: u32 = i32::MAX as u32;

/// One connection, which ends when this is dropped.
pub struct GrpcLink {
    requests: SendRequest<Bytes>,
    driver: AbortOnDropHandle<()>,
    address: String,
    token: Option<String>,
}

/// The start of a message that claims to be `length` bytes long.
pub fn message_head(length: usize) -> Bytes {
    [&[0][..], &(length as u32).to_be_bytes()].concat().into()
}

fn framed(message: &impl Message) -> Bytes {
    [&message_head(message.encoded_len())[..], &message.encode_to_vec()].concat().into()
}

impl GrpcLink {
    /// A connection whose calls have no credentials.
    pub async fn connect(target: &Target) -> Result<GrpcLink> {
        GrpcLink::over(target, dial(target).await?, &Builder::new()).await
    }

    /// A connection that has made a call with the token.
    pub async fn login(target: &Target) -> Result<GrpcLink> {
        let link = GrpcLink::connect(target).await?.with_token(target);
        link.call::<()>("Stamplog/ListStreams", &ListStreamsRequest {}).await?;
        Ok(link)
    }

    /// A connection that invites answers of any size, and never reads its socket.
    pub(crate) async fn deaf(target: &Target) -> Result<GrpcLink> {
        let (_, output) = dial(target).await?.into_split();
        let silence = StreamReader::new(tokio_stream::pending::<io::Result<Bytes>>());
        let mut builder = Builder::new();
        builder.initial_window_size(LARGEST_WINDOW).initial_connection_window_size(LARGEST_WINDOW);
        Ok(GrpcLink::over(target, io::join(silence, output), &builder).await?.with_token(target))
    }

    async fn over(
        target: &Target,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        builder: &Builder,
    ) -> Result<GrpcLink> {
        let (requests, connection) = builder.handshake(io).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        Ok(GrpcLink { requests, driver, address: target.grpc.clone(), token: None })
    }

    fn with_token(self, target: &Target) -> GrpcLink {
        GrpcLink { token: Some(target.token.clone()), ..self }
    }

    /// Starts a call of `SERVICE/METHOD`, and sends these pieces as the node takes them.
    pub async fn begin(
        &self,
        method: &str,
        pieces: impl IntoIterator<Item = Bytes>,
    ) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        let package = if method.contains('.') { "" } else { "stamplog.v1." };
        let mut request = http::Request::post(format!("http://{}/{package}{method}", self.address))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut requests = self.requests.clone().ready().await?;
        let (answer, mut body) = requests.send_request(request.body(())?, false)?;
        for piece in pieces {
            body.send_data(piece, false)?;
        }
        Ok((answer, body))
    }

    /// Sends a whole request. Its answer waits for as long as the result is held.
    pub async fn send(&self, method: &str, request: &impl Message) -> Result<ResponseFuture> {
        let (answer, mut body) = self.begin(method, []).await?;
        body.send_data(framed(request), true)?;
        Ok(answer)
    }

    /// Asks, and waits for the only message of the answer.
    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<A> {
        let answer = GrpcLink::receive(self.send(method, request).await?).await?;
        Ok(A::decode(answer.get(5..).unwrap_or_default())?)
    }

    /// Reads an answer to its end. A refusal is an error that starts with `status NUMBER`.
    pub async fn receive(answer: ResponseFuture) -> Result<Vec<u8>> {
        let (head, mut body) = answer.await?.into_parts();
        let mut bytes = Vec::new();
        while let Some(piece) = body.data().await.transpose()? {
            body.flow_control().release_capacity(piece.len())?;
            bytes.extend_from_slice(&piece);
        }
        let has_status = head.headers.contains_key("grpc-status");
        let fields =
            if has_status { head.headers } else { body.trailers().await?.unwrap_or_default() };
        let text = |name| {
            let value = fields.get(name).map_or(&[][..], |value| value.as_bytes());
            percent_decode(value).decode_utf8_lossy()
        };
        match &*text("grpc-status") {
            "0" => Ok(bytes),
            status => bail!("status {status}: {}", text("grpc-message")),
        }
    }

    /// Whether the connection has ended. A deaf one finds out only by sending.
    pub fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    /// Waits until the node hangs up.
    pub async fn closed(mut self) {
        let _ = (&mut self.driver).await;
    }
}

async fn dial(target: &Target) -> Result<TcpStream> {
    let socket = TcpStream::connect(&target.grpc).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
