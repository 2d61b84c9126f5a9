//! The Rust client of Stamplog.
