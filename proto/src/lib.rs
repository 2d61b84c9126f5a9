//! Stamplog's gRPC definitions and record batch format.
