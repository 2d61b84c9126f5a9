//! Tests on real Stamplog processes, and benchmarks.
