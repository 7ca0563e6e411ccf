//! `wasi:http`'s outgoing requests, handed to the [`Host`] whole and one at a time.
//!
//! wasmtime would send each from a task of its own. Here that task only passes it to the call's own future, so that
//! no request starts after its call has ended, and a trap cannot send half a body.

mod message;

use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tokio::sync::{mpsc, oneshot};
use wasmtime_wasi_http::{RequestOptions, WasiBody, WasiHttpCtx, WasiHttpHooks};

pub use self::message::{Headers, HttpBody, HttpRequest, HttpResponse, headers_of};
use crate::Host;
use crate::abi::Error;
use crate::limits::Budget;

const MAX_URL_BYTES: usize = 8 << 10;
const MAX_HEADER_BYTES: usize = 32 << 10;
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_QUEUED: usize = 64;
/// Each unfinished body can have two such chunks in the host's memory.
const CHUNK_BYTES: usize = 16 << 10;

/// The host will not send this request, and the call ends there. It holds the request's method and URL.
#[derive(Debug, thiserror::Error)]
#[error("a dry run ends at {0}, which it does not send")]
pub struct Withheld(pub String);

type Answer = Result<HttpResponse, Error>;
type Transfer = Box<dyn Future<Output = wasmtime_wasi_http::Result<()>> + Send>;

struct Queued {
    request: http::Request<WasiBody>,
    timeout: Option<Duration>,
    answer: oneshot::Sender<Answer>,
}

/// The guest's side, which lives in its store.
pub(crate) struct Outbox {
    pub context: WasiHttpCtx,
    pub hooks: Hooks,
}

pub(crate) struct Hooks(mpsc::Sender<Queued>);

/// The host's side.
pub(crate) struct Dispatcher {
    queue: mpsc::Receiver<Queued>,
    /// Bodies count for the whole call, since a guest can leave any number of them unread.
    bodies: Budget,
    pub waiting_since: Option<Instant>,
}

pub(crate) fn channel(bodies: Budget) -> (Outbox, Dispatcher) {
    let (sender, queue) = mpsc::channel(MAX_QUEUED);
    let mut context = WasiHttpCtx::new();
    context.set_field_size_limit(MAX_HEADER_BYTES);
    (Outbox { context, hooks: Hooks(sender) }, Dispatcher { queue, bodies, waiting_since: None })
}

impl WasiHttpHooks for Hooks {
    /// The client writes it from the URL.
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Transfer,
    ) -> Box<dyn Future<Output = wasmtime_wasi_http::Result<(http::Response<WasiBody>, Transfer)>> + Send> {
        let (answer, answered) = oneshot::channel();
        let timeout = options.and_then(|options| options.first_byte_timeout);
        // A request that finds no room is dropped, and its sender with it.
        drop(self.0.try_send(Queued { request, timeout, answer }));
        Box::new(async move {
            let is_full = |_| Err(Error::Invalid(format!("{MAX_QUEUED} HTTP requests may be under way at most")));
            let response = answered.await.unwrap_or_else(is_full).and_then(to_wasi).map_err(error_code)?;
            Ok((response, Box::new(async { Ok(()) }) as Transfer))
        })
    }
}

impl Dispatcher {
    /// Returns only to end the call.
    pub async fn serve(&mut self, host: &dyn Host) -> wasmtime::Error {
        while let Some(queued) = self.queue.recv().await {
            if let Err(error) = Box::pin(self.dispatch(host, queued)).await {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn dispatch(&mut self, host: &dyn Host, Queued { request, timeout, answer }: Queued) -> wasmtime::Result<()> {
        let result = match from_wasi(request).await {
            // The guest has given the request up.
            _ if answer.is_closed() => return Ok(()),
            Ok(request) => {
                self.bodies.spend(request.body.0.len())?;
                self.waiting_since = Some(Instant::now());
                let result = host.send(request, timeout).await?;
                self.waiting_since = None;
                result
            }
            Err(error) => Err(error),
        };
        if let Ok(response) = &result {
            let headers: usize = response.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
            self.bodies.spend(headers + response.body.0.len())?;
        }
        drop(answer.send(result));
        Ok(())
    }
}

async fn from_wasi(request: http::Request<WasiBody>) -> Result<HttpRequest, Error> {
    let (head, body) = request.into_parts();
    let url = head.uri.to_string();
    if url.len() > MAX_URL_BYTES {
        return Err(Error::Invalid(format!("a URL may have {MAX_URL_BYTES} bytes at most")));
    }
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() {
            Error::Invalid(format!("a request's body may have {} MiB at most", MAX_REQUEST_BYTES >> 20))
        } else {
            Error::Invalid("the request's body was not finished".into())
        }
    })?;
    // A guest's map of headers has no order that a replay could rely on.
    let mut headers = headers_of(&head.headers);
    headers.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(HttpRequest { method: head.method.to_string(), url, headers, body: HttpBody(body.to_bytes().into()) })
}

fn to_wasi(HttpResponse { status, headers, body }: HttpResponse) -> Result<http::Response<WasiBody>, Error> {
    let mut response = http::Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(name, value);
    }
    let body = Full::new(Bytes::from(body.0)).map_err(|never| match never {}).boxed_unsync();
    response.body(body).map_err(|error| Error::Other(format!("the answer is not valid HTTP: {error}")))
}

/// Of `wasi:http`'s errors only this one has room for a cause. It begins with the case of the WIT's `error`.
fn error_code(error: Error) -> wasmtime_wasi_http::Error {
    let (case, cause) = match error {
        Error::Denied(cause) => ("denied", cause),
        Error::NotSynced(cause) => ("not-synced", cause),
        Error::BadConnection(cause) => ("bad-connection", cause),
        Error::Unreachable(cause) => ("unreachable", cause),
        Error::Invalid(cause) => ("invalid", cause),
        Error::Api(refusal) => ("other", refusal.message),
        Error::Refused(cause) | Error::PolicyFailed(cause) | Error::UnknownKind(cause) | Error::Other(cause) => {
            ("other", cause)
        }
    };
    wasmtime_wasi_http::Error::InternalError(Some(format!("{case}: {cause}")))
}
