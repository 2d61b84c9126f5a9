//! The types of fields, and the macro that makes messages of them.

use bytes::{Buf, BufMut, Bytes};

use super::{Malformed, Reader, Writer};

/// A message, or a part of one.
pub trait Field: Sized {
    /// Takes one from the front of `reader`.
    fn read(reader: &mut Reader) -> Result<Self, Malformed>;

    /// Adds it to `writer`.
    fn write(&self, writer: &mut Writer);

    /// A random one, with only the fields that `version` has.
    #[cfg(test)]
    fn sample(version: i16, random: &mut dyn FnMut() -> u64) -> Self;
}

/// Declares structs. A field that only some versions have lists them, as in `[3..]`. In the
/// others it has its default, which follows an `=` unless it is that of its type.
macro_rules! messages {
    ($(
        $(#[$about:meta])*
        struct $name:ident {
            $(
                $(#[$about_field:meta])*
                $field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?
            ),* $(,)?
        }
    )*) => {$(
        $(#[$about])*
        #[allow(missing_docs)]
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$about_field])* pub $field: $type,)*
        }

        #[allow(clippy::derivable_impls)]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@default $($default)?),)* }
            }
        }

        #[allow(unused_mut, unused_variables)]
        impl $crate::kafka::Field for $name {
            fn read(reader: &mut $crate::kafka::Reader) -> Result<Self, $crate::kafka::Malformed> {
                let mut message = Self::default();
                $(if messages!(@has reader.version $(, $versions)?) {
                    message.$field = $crate::kafka::Field::read(reader)?;
                })*
                reader.skip_tags()?;
                Ok(message)
            }

            fn write(&self, writer: &mut $crate::kafka::Writer) {
                $(if messages!(@has writer.version $(, $versions)?) {
                    $crate::kafka::Field::write(&self.$field, writer);
                })*
                writer.no_tags();
            }

            #[cfg(test)]
            fn sample(version: i16, random: &mut dyn FnMut() -> u64) -> Self {
                let mut message = Self::default();
                $(if messages!(@has version $(, $versions)?) {
                    message.$field = $crate::kafka::Field::sample(version, random);
                })*
                message
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@has $version:expr) => { true };
    (@has $version:expr, $versions:expr) => { ($versions).contains(&$version) };
}

macro_rules! numbers {
    ($($type:ty, $get:ident, $put:ident;)*) => {$(
        impl Field for $type {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                Ok(reader.input.$get()?)
            }

            fn write(&self, writer: &mut Writer) {
                writer.tail.$put(*self);
            }

            #[cfg(test)]
            fn sample(_: i16, random: &mut dyn FnMut() -> u64) -> Self {
                random() as Self
            }
        }
    )*};
}

numbers! {
    i8, try_get_i8, put_i8;
    i16, try_get_i16, put_i16;
    i32, try_get_i32, put_i32;
    i64, try_get_i64, put_i64;
    u128, try_get_u128, put_u128;
}

impl Field for bool {
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(i8::read(reader)? != 0)
    }

    fn write(&self, writer: &mut Writer) {
        i8::from(*self).write(writer);
    }

    #[cfg(test)]
    fn sample(_: i16, random: &mut dyn FnMut() -> u64) -> Self {
        random().is_multiple_of(2)
    }
}

/// What follows its length, and so can be null.
trait Counted: Sized {
    const IS_SHORT: bool = false;

    fn read_body(length: usize, reader: &mut Reader) -> Result<Self, Malformed>;

    fn write_counted(&self, writer: &mut Writer);

    #[cfg(test)]
    fn sample_body(version: i16, random: &mut dyn FnMut() -> u64) -> Self;
}

macro_rules! counted {
    ($($(for $item:ident)? [$type:ty]),*) => {$(
        impl$(<$item: Field>)? Field for $type {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                Option::<Self>::read(reader)?.ok_or(Malformed::Null)
            }

            fn write(&self, writer: &mut Writer) {
                self.write_counted(writer);
            }

            #[cfg(test)]
            fn sample(version: i16, random: &mut dyn FnMut() -> u64) -> Self {
                Self::sample_body(version, random)
            }
        }

        impl$(<$item: Field>)? Field for Option<$type> {
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                let length = reader.length(<$type>::IS_SHORT)?;
                length.map(|length| <$type>::read_body(length, reader)).transpose()
            }

            fn write(&self, writer: &mut Writer) {
                match self {
                    Some(value) => value.write_counted(writer),
                    None => writer.length(None, <$type>::IS_SHORT),
                }
            }

            /// Never null, which some fields may be only in some versions.
            #[cfg(test)]
            fn sample(version: i16, random: &mut dyn FnMut() -> u64) -> Self {
                Some(<$type>::sample_body(version, random))
            }
        }
    )*};
}

counted!([String], [Bytes], [Records], for T [Vec<T>]);

const MAX_STRING_BYTES: usize = i16::MAX as usize;

impl Counted for String {
    const IS_SHORT: bool = true;

    /// As in Kafka, what is not UTF-8 is replaced.
    fn read_body(length: usize, reader: &mut Reader) -> Result<Self, Malformed> {
        if length > MAX_STRING_BYTES {
            return Err(Malformed::Length);
        }
        Ok(String::from_utf8_lossy(&reader.take(length)?).into_owned())
    }

    /// One that is too long for the protocol is cut.
    fn write_counted(&self, writer: &mut Writer) {
        let text = &self[..self.floor_char_boundary(MAX_STRING_BYTES)];
        writer.length(Some(text.len()), true);
        writer.tail.put_slice(text.as_bytes());
    }

    #[cfg(test)]
    fn sample_body(_: i16, random: &mut dyn FnMut() -> u64) -> Self {
        "é".repeat([0, 1, 3, 100][random() as usize % 4])
    }
}

impl Counted for Bytes {
    fn read_body(length: usize, reader: &mut Reader) -> Result<Self, Malformed> {
        reader.take(length)
    }

    fn write_counted(&self, writer: &mut Writer) {
        writer.length(Some(self.len()), false);
        writer.put(self);
    }

    #[cfg(test)]
    fn sample_body(_: i16, random: &mut dyn FnMut() -> u64) -> Self {
        vec![random() as u8; [0, 1, 200, 5000][random() as usize % 4]].into()
    }
}

/// Record batches, in pieces that are written one after another. What is read is one piece.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records(pub Vec<Bytes>);

impl Counted for Records {
    fn read_body(length: usize, reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self(vec![reader.take(length)?]))
    }

    fn write_counted(&self, writer: &mut Writer) {
        writer.length(Some(self.0.iter().map(Bytes::len).sum()), false);
        self.0.iter().for_each(|piece| writer.put(piece));
    }

    #[cfg(test)]
    fn sample_body(version: i16, random: &mut dyn FnMut() -> u64) -> Self {
        Self(vec![Bytes::sample_body(version, random)])
    }
}

impl<T: Field> Counted for Vec<T> {
    fn read_body(length: usize, reader: &mut Reader) -> Result<Self, Malformed> {
        reader.count_elements(length)?;
        // It grows only as elements turn out to be there.
        let mut items = Vec::with_capacity(length.min(8));
        for _ in 0..length {
            items.push(T::read(reader)?);
        }
        Ok(items)
    }

    fn write_counted(&self, writer: &mut Writer) {
        writer.length(Some(self.len()), false);
        self.iter().for_each(|item| item.write(writer));
    }

    #[cfg(test)]
    fn sample_body(version: i16, random: &mut dyn FnMut() -> u64) -> Self {
        (0..random() % 3).map(|_| T::sample(version, random)).collect()
    }
}
