//! The protocol's numbers, each with its own type so that they cannot be mixed up.

use std::fmt;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl $name {
            /// The number after this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A server process.
    NodeId(u32)
}
number! {
    /// A period with at most one primary.
    View(u64)
}
number! {
    /// An entry's place in a log. The first entry is 1; 0 is the head of an empty log.
    OpNumber(u64)
}
number! {
    /// A record's place in a partition, from 0. One entry spans many offsets.
    Offset(u64)
}
number! {
    /// Which of a node's data directories is meant: 1 for the first, one more after each wipe.
    Incarnation(u64)
}
number! {
    /// Ties a completion to the output that asked for it. Never reused by a running replica.
    WriteId(u64)
}
number! {
    /// The driver's name for a request to confirm the primary. It only rises.
    Ticket(u64)
}
