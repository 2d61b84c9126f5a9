//! Runs real Stamplog nodes and clients under simulated faults.
