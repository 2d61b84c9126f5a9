//! The headers around a message's body. Each encoder adds the length in front; each decoder takes
//! what follows it.

use bytes::Bytes;

use super::{Api, ApiVersionsRequest, Call, Field, Frame, Malformed, Reader, Request, Writer};

/// A request's header.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// What it asks for.
    pub api: &'static Api,
    /// The version of its body, and of its response.
    pub version: i16,
    /// Repeated in the response.
    pub correlation_id: i32,
    /// What the client calls itself. Any text, and empty if it is null.
    pub client_id: String,
}

/// Why a request cannot be served.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DecodeError {
    /// No such API is served.
    #[error("the API with the key {0} is not served")]
    UnknownApi(i16),
    /// The API is served, in other versions. The head has no client id.
    #[error("version {} of {} is not served, only {:?}", .0.version, .0.api.name, .0.api.versions)]
    Version(Head),
    /// The bytes are no such request.
    #[error("the request is malformed: {0}")]
    Malformed(#[from] Malformed),
}

/// Decodes a request. Bytes after its end are ignored, as Kafka ignores them.
pub fn decode_request(frame: Bytes) -> Result<(Head, Request), DecodeError> {
    let reader = &mut Reader::new(frame, 0, false);
    let (key, version) = (i16::read(reader)?, i16::read(reader)?);
    let api = Api::with_key(key).ok_or(DecodeError::UnknownApi(key))?;
    let correlation_id = i32::read(reader)?;
    let mut head = Head { api, version, correlation_id, client_id: String::new() };
    if !api.versions.contains(&version) {
        return Err(DecodeError::Version(head));
    }
    head.client_id = Option::read(reader)?.unwrap_or_default();
    (reader.version, reader.flexible) = (version, version >= api.flexible_from);
    reader.skip_tags()?;
    Ok((head, Request::read(api, reader)?))
}

/// Encodes the response to the request that had `head`.
pub fn encode_response(head: &Head, response: &impl Field) -> Frame {
    let mut writer = Writer::new(head.version, head.version >= head.api.flexible_from);
    head.correlation_id.write(&mut writer);
    if has_tags_in_response(head.api) {
        writer.no_tags();
    }
    response.write(&mut writer);
    writer.finish()
}

/// Encodes a request, as a client does.
pub fn encode_request<C: Call>(
    version: i16,
    correlation_id: i32,
    client_id: &str,
    request: &C,
) -> Frame {
    let mut writer = Writer::new(version, false);
    [C::API.key, version].iter().for_each(|number| number.write(&mut writer));
    correlation_id.write(&mut writer);
    client_id.to_owned().write(&mut writer);
    writer.flexible = version >= C::API.flexible_from;
    writer.no_tags();
    request.write(&mut writer);
    writer.finish()
}

/// Decodes the response to a `C`, as a client does. Gives its correlation id too.
pub fn decode_response<C: Call>(
    version: i16,
    frame: Bytes,
) -> Result<(i32, C::Response), Malformed> {
    let reader = &mut Reader::new(frame, version, version >= C::API.flexible_from);
    let correlation_id = i32::read(reader)?;
    if has_tags_in_response(C::API) {
        reader.skip_tags()?;
    }
    Ok((correlation_id, Field::read(reader)?))
}

/// A client must be able to read this one header before it knows any version.
fn has_tags_in_response(api: &Api) -> bool {
    api.key != ApiVersionsRequest::API.key
}
