//! Kafka's choice of a partition for a key.

/// The partition of a key in a fixed topic: the same as Kafka's Java client chooses, so that both can share a topic.
///
/// # Panics
///
/// If `partitions` is 0.
pub fn partition_for_key(key: &[u8], partitions: u32) -> u32 {
    hash(key) % partitions
}

/// A number below [`SPACE`](super::SPACE).
pub fn hash(key: &[u8]) -> u32 {
    murmur2(key) % super::SPACE
}

/// MurmurHash2, 32 bits, with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let scramble = |value: u32| value.wrapping_mul(0x5bd1_e995);

    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = scramble(u32::from_le_bytes(*word));
        scramble(hash) ^ scramble(word ^ (word >> 24))
    });
    if !tail.is_empty() {
        hash = scramble(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = scramble(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes, and the partitions out of 12, are those of kafka-python 3.0.13.
    #[test]
    fn keys_land_where_kafka_puts_them() {
        let known: [(&[u8], u32, u32); 9] = [
            (b"", 0x106e_08d9, 9),
            (b"a", 0xa2d0_b27c, 4),
            (b"21", 0xc5f2_f8ec, 0),
            (b"abc", 0x1c94_221b, 3),
            (b"abcd", 0xb11a_b5f4, 8),
            (b"foobar", 0xd0e4_7bbe, 6),
            (b"customer-1234", 0x8831_3183, 3),
            (b"\xff\xfe\x80", 0xf66b_8283, 3),
            (b"\x80\x81\x82\x83\x84", 0x9cb8_9e59, 9),
        ];
        for (key, hash, partition) in known {
            assert_eq!((murmur2(key), partition_for_key(key, 12)), (hash, partition), "{key:?}");
        }
    }
}
