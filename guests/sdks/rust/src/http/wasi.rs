//! One whole exchange through `wasi:http`.

use super::Request;
use crate::HostError;
use crate::http_bindings::wasi::http::outgoing_handler;
use crate::http_bindings::wasi::http::types::{
    ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, RequestOptions, Scheme,
};
use crate::http_bindings::wasi::io::streams::StreamError;

const WRITE_BYTES: usize = 4096;
const READ_BYTES: u64 = 64 << 10;

/// The status, the headers and the body.
type Answer = (u16, Vec<(String, String)>, Vec<u8>);

pub(super) fn send(request: &Request) -> Result<Answer, HostError> {
    let outgoing = head(request)?;
    let body = outgoing.body().expect("it is taken once");
    let options = RequestOptions::new();
    let timeout = request.timeout.map(|timeout| timeout.as_nanos().try_into().unwrap_or(u64::MAX));
    options.set_first_byte_timeout(timeout).expect("the host has timeouts");
    let pending = outgoing_handler::handle(outgoing, Some(options)).map_err(failure)?;

    let stream = body.write().expect("it is taken once");
    let written = request.body.chunks(WRITE_BYTES).try_for_each(|chunk| stream.blocking_write_and_flush(chunk));
    drop(stream);
    // If the host has stopped reading, its answer says why.
    match written {
        Ok(()) => OutgoingBody::finish(body, None).map_err(failure)?,
        Err(_) => drop(body),
    }
    pending.subscribe().block();
    read(&pending.get().and_then(Result::ok).expect("it is ready, and taken once").map_err(failure)?)
}

fn head(request: &Request) -> Result<OutgoingRequest, HostError> {
    let headers = Fields::new();
    for (name, value) in &request.headers {
        let refused = |_| HostError::Invalid(format!("the header {name} cannot be set, or has a control character"));
        headers.append(name, value.as_bytes()).map_err(refused)?;
    }
    let bad_url = |()| HostError::Invalid("the URL must be like https://example.com/a%20b".into());
    let (scheme, authority, path) = split(&request.url).ok_or(()).map_err(bad_url)?;
    let outgoing = OutgoingRequest::new(headers);
    let method = Method::Other(request.method.clone());
    outgoing.set_method(&method).map_err(|()| HostError::Invalid("that is no method".into()))?;
    outgoing.set_scheme(Some(&scheme)).map_err(bad_url)?;
    outgoing.set_authority(Some(authority)).map_err(bad_url)?;
    outgoing.set_path_with_query(Some(&path)).map_err(bad_url)?;
    Ok(outgoing)
}

/// Nothing is normalised, so that the host judges the URL as the guest wrote it.
fn split(url: &str) -> Option<(Scheme, &str, String)> {
    let (scheme, rest) = match url.split('#').next()?.split_once("://")? {
        ("https", rest) => (Scheme::Https, rest),
        ("http", rest) => (Scheme::Http, rest),
        _ => return None,
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some((scheme, authority, format!("/{}", path.strip_prefix('/').unwrap_or(path))))
}

fn read(response: &IncomingResponse) -> Result<Answer, HostError> {
    let text = |(name, value): (String, Vec<u8>)| (name, String::from_utf8_lossy(&value).into());
    let headers = response.headers().entries().into_iter().map(text).collect();
    let body = response.consume().expect("it is taken once");
    let stream = body.stream().expect("it is taken once");
    let mut bytes = Vec::new();
    loop {
        match stream.blocking_read(READ_BYTES) {
            Ok(chunk) => bytes.extend(chunk),
            Err(StreamError::Closed) => return Ok((response.status(), headers, bytes)),
            Err(StreamError::LastOperationFailed(_)) => {
                return Err(HostError::Unreachable("the answer broke off".into()));
            }
        }
    }
}

fn failure(code: ErrorCode) -> HostError {
    let ErrorCode::InternalError(Some(text)) = &code else {
        return HostError::Invalid(format!("the request is not valid HTTP: {code:?}"));
    };
    let (case, cause) = text.split_once(": ").unwrap_or(("other", text));
    let error = match case {
        "denied" => HostError::Denied,
        "not-synced" => HostError::NotSynced,
        "bad-connection" => HostError::BadConnection,
        "unreachable" => HostError::Unreachable,
        "invalid" => HostError::Invalid,
        _ => HostError::Other,
    };
    error(cause.into())
}
