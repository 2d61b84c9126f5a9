//! The codec of all generated clients and servers.
//!
//! A large message is copied once on its way out, into a buffer reserved for its exact size, and
//! once on its way in (see [`crate::framing`]); its `bytes` fields are slices of that copy.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

/// Allocated for every call, so small. A larger one would not help large messages: once a slice
/// of the buffer is held elsewhere, the next message gets a new allocation anyway.
const INITIAL_BYTES: usize = 2 << 10;

/// Ready messages are gathered into one write up to this size. It is below the size of a full
/// batch, because gathering a second one would reallocate the buffer and copy the first again.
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
    U: Message + Default + Send + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(INITIAL_BYTES, GATHER_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(INITIAL_BYTES, GATHER_BYTES))
    }
}
