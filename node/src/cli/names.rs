//! Names as arguments.

use stamplog_proto::name::{NameError, check_stream};

pub(super) fn parse_stream(text: &str) -> Result<String, NameError> {
    check_stream(text).map(|()| text.to_owned())
}
