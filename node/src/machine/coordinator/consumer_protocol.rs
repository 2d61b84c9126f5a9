//! The subscriptions and assignments of Kafka's protocol type `consumer`.
//!
//! Every version of them begins like version 0, and only that much is read. Nothing obliges a
//! client to send what can be read, so no rebalance depends on it.

use bytes::{Buf, BufMut, Bytes};

pub(crate) const TYPE: &str = "consumer";

/// A subscription or an assignment that names more counts as unreadable.
pub(super) const MAX_TOPICS: usize = 10_000;

const NO_USER_DATA: i32 = -1;

/// The topics of a subscription.
pub(crate) fn subscription(mut bytes: &[u8]) -> Option<Vec<&str>> {
    bytes.try_get_i16().ok()?;
    array(&mut bytes, MAX_TOPICS, string)
}

/// The topics and partitions of an assignment.
pub(crate) fn assignment(mut bytes: &[u8]) -> Option<Vec<(&str, Vec<u32>)>> {
    bytes.try_get_i16().ok()?;
    array(&mut bytes, MAX_TOPICS, |bytes| {
        Some((string(bytes)?, array(bytes, usize::MAX, |it| it.try_get_u32().ok())?))
    })
}

/// Grows with what is there, whatever length is claimed.
fn array<'a, T>(
    bytes: &mut &'a [u8],
    most: usize,
    item: impl Fn(&mut &'a [u8]) -> Option<T>,
) -> Option<Vec<T>> {
    let count = Some(bytes.try_get_i32().ok()?.max(0) as usize).filter(|&count| count <= most)?;
    (0..count).map(|_| item(bytes)).collect()
}

fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u16().ok()?.into();
    str::from_utf8(bytes.split_off(..length)?).ok()
}

pub(crate) fn write_subscription(topics: &[&str]) -> Bytes {
    write(topics, |out, topic| put_string(out, topic))
}

pub(crate) fn write_assignment(topics: &[(&str, Vec<u32>)]) -> Bytes {
    write(topics, |out, (topic, partitions)| {
        put_string(out, topic);
        out.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|&partition| out.put_u32(partition));
    })
}

fn write<T>(topics: &[T], put: impl Fn(&mut Vec<u8>, &T)) -> Bytes {
    let mut out = vec![0, 0];
    out.put_u32(topics.len() as u32);
    topics.iter().for_each(|topic| put(&mut out, topic));
    out.put_i32(NO_USER_DATA);
    out.into()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_kafkas_and_a_later_version_is_read_too() {
        let bytes = b"\0\0\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\0\0\0\0\x07\xff\xff\xff\xff";
        assert_eq!(write_assignment(&[("t", vec![0, 7])]), bytes[..]);
        assert_eq!(assignment(bytes), Some(vec![("t", vec![0, 7])]));
        let later = [&[0, 3], &write_subscription(&["a", "bc"])[2..], b"more"].concat();
        assert_eq!(subscription(&later), Some(vec!["a", "bc"]));
    }

    #[test]
    fn what_is_cut_short_or_claims_too_much_is_unreadable() {
        let bytes = write_assignment(&[("a", vec![1]), ("b", vec![2, 3])]);
        (0..bytes.len() - 4).for_each(|end| assert_eq!(assignment(&bytes[..end]), None));
        assert_eq!(subscription(b"\0\0\x7f\xff\xff\xff\0\x01a"), None);
        assert_eq!(subscription(b"\0\0\0\0\0\x01\xff\xffa"), None);
    }

    #[test]
    fn what_names_too_many_topics_is_unreadable() {
        for (count, is_read) in [(MAX_TOPICS, true), (MAX_TOPICS + 1, false)] {
            assert_eq!(subscription(&write_subscription(&vec!["t"; count])).is_some(), is_read);
            let assigned = write_assignment(&vec![("t", vec![]); count]);
            assert_eq!(assignment(&assigned).is_some(), is_read);
        }
    }
}
