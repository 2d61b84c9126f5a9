//! Stamplog's files: logs, journals and the data directory.
