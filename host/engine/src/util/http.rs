//! The HTTP server behind the probes, the metrics and the webhooks.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub type Request = http::Request<hyper::body::Incoming>;

pub trait Handler: Send + Sync + 'static {
    /// A connection is closed once it has taken this long to send its next request's headers.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

    /// None serves plain HTTP. An error drops the connection.
    fn tls(&self) -> io::Result<Option<Arc<ServerConfig>>> {
        Ok(None)
    }

    fn respond(&self, request: Request) -> impl Future<Output = Response<String>> + Send;
}

/// `:PORT` means every interface, with IPv6 where the machine has it.
pub async fn bind(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind(format!("[::]{address}")).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind(format!("0.0.0.0{address}")).await,
    }
}

pub async fn serve(listener: TcpListener, handler: impl Handler) {
    let handler = Arc::new(handler);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_connection(stream, handler.clone()))),
            // The process is most likely out of file descriptors, and trying again at once would only spin.
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn serve_connection(stream: TcpStream, handler: Arc<impl Handler>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match handler.tls()? {
        None => serve_requests(stream, &*handler).await,
        Some(tls) => {
            let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await??;
            serve_requests(stream, &*handler).await
        }
    }
}

async fn serve_requests<H: Handler>(stream: impl AsyncRead + AsyncWrite + Unpin, handler: &H) -> io::Result<()> {
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(handler.respond(request).await) });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(H::IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

pub fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
