//! The codec of all generated clients and servers.
//!
//! Nothing is decoded before it has passed [`crate::limits`].

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf};
use tonic_prost::{ProstDecoder, ProstEncoder};

use crate::limits::{self, Counted};

/// Allocated for every call, so small. A larger one would not help large messages: once a slice
/// of the buffer is held elsewhere, the next message gets a new allocation anyway.
const INITIAL_BYTES: usize = 2 << 10;

/// Ready messages are gathered into one write up to this size.
const GATHER_BYTES: usize = 64 << 10;

pub(crate) struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T, U> tonic::codec::Codec for Codec<T, U>
where
    T: Message + Send + 'static,
    U: Message + Counted + Default + Send + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Decoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(INITIAL_BYTES, GATHER_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(ProstDecoder::new(BufferSettings::new(INITIAL_BYTES, GATHER_BYTES)))
    }
}

pub(crate) struct Decoder<U>(ProstDecoder<U>);

impl<U: Message + Counted + Default> tonic::codec::Decoder for Decoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        assert_eq!(message.chunk().len(), message.remaining(), "tonic's buffer is in one piece");
        limits::check::<U>(message.chunk())?;
        self.0.decode(message)
    }

    fn buffer_settings(&self) -> BufferSettings {
        self.0.buffer_settings()
    }
}
