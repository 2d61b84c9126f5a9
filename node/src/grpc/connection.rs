//! Hands connections to tonic. A client's is metered, and ends when its time or its memory is up.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use stamplog_client::transport::Io;
use stamplog_client::transport::tls::SEND_BYTES;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep_until};
use tonic::transport::server::Connected;

use super::meter::Frames;
use super::visitor::Visitor;
use crate::door::Guest;
use crate::memory::{Lease, Side};

pub(super) struct Connection {
    io: Box<dyn Io>,
    /// `None` for a peer.
    client: Option<Client>,
}

struct Client {
    visitor: Arc<Visitor>,
    frames: Frames,
    deadline: Option<Pin<Box<Sleep>>>,
    needs_login: bool,
    /// What TLS has encrypted, and the socket does not take.
    unflushed: Lease,
    _seat: OwnedSemaphorePermit,
}

impl Connection {
    pub(super) fn of_peer(io: Box<dyn Io>) -> Self {
        Self { io, client: None }
    }

    pub(super) fn of_client(guest: Guest) -> Self {
        let Guest { io, account, deadline, needs_login, refusal, seat: _seat, .. } = guest;
        let (frames, unflushed) = (Frames::new(&account), account.lease(Side::Answers));
        let (visitor, deadline) =
            (Arc::new(Visitor::new(account, refusal)), Some(Box::pin(sleep_until(deadline))));
        Self {
            io,
            client: Some(Client { visitor, frames, deadline, needs_login, unflushed, _seat }),
        }
    }

    fn on_written(&self, written: io::Result<usize>) -> Poll<io::Result<usize>> {
        if let (Some(client), Ok(bytes)) = (&self.client, &written) {
            client.visitor.account.on_moved(Side::Answers, *bytes);
        }
        Poll::Ready(written)
    }

    fn check_open(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let Some(Client { visitor, frames, deadline, needs_login, .. }) = &mut self.client else {
            return Ok(());
        };
        deadline
            .take_if(|_| if *needs_login { visitor.has_logged_in() } else { frames.has_begun() });
        let is_late = deadline.as_mut().is_some_and(|it| it.as_mut().poll(cx).is_ready());
        match is_late || visitor.account.poll_closed(cx).is_ready() {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Option<Arc<Visitor>>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.client.as_ref().map(|client| client.visitor.clone())
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_open(cx)?;
        let Self { io, client } = &mut *self;
        let Some(Client { visitor, frames, .. }) = client else {
            return Pin::new(io).poll_read(cx, buf);
        };
        let (room, before) = (ready!(visitor.account.poll_room(cx)), buf.filled().len());
        if room >= buf.remaining() {
            ready!(Pin::new(io).poll_read(cx, buf))?;
        } else {
            let mut part = ReadBuf::new(buf.initialize_unfilled_to(room));
            ready!(Pin::new(io).poll_read(cx, &mut part))?;
            let read = part.filled().len();
            buf.advance(read);
        }
        let read = &buf.filled()[before..];
        visitor.account.on_moved(Side::Requests, read.len());
        Poll::Ready(frames.scan(read, |frame| visitor.on_data(frame)))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_open(cx)?;
        let written = ready!(Pin::new(&mut self.io).poll_write(cx, buf));
        self.on_written(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_open(cx)?;
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, bufs));
        self.on_written(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_open(cx)?;
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        if let Some(Client { unflushed, .. }) = &self.client {
            if flushed.is_pending() { unflushed.grow_to(SEND_BYTES) } else { unflushed.clear() }
        }
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_open(cx)?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
