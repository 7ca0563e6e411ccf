//! A guest's stdout and stderr, as lines of the host's log.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::abi::Level;
use crate::{Host, async_trait};

const MAX_LINE_BYTES: usize = 4096;
const KEPT_TAIL: usize = 16 << 10;
/// A guest is told to write `KEPT_TAIL` at most, and nothing can interrupt a write.
const MAX_WRITE_BYTES: usize = 256 << 10;
const MAX_CAUSE_BYTES: usize = 1000;

#[derive(Clone)]
pub(crate) struct Output {
    host: Arc<dyn Host>,
    stream: &'static str,
    text: Arc<Mutex<Text>>,
}

#[derive(Default)]
struct Text {
    line: Vec<u8>,
    tail: String,
}

impl Output {
    pub fn new(host: Arc<dyn Host>, stream: &'static str) -> Self {
        Self { host, stream, text: Arc::default() }
    }

    fn push(&self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        for piece in bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(MAX_LINE_BYTES)) {
            let mut text = self.text.lock();
            text.line.extend_from_slice(piece);
            let complete = piece.ends_with(b"\n") || text.line.len() >= MAX_LINE_BYTES;
            drop(text);
            if complete {
                self.flush_line();
            }
        }
    }

    pub fn flush_line(&self) {
        let mut text = self.text.lock();
        let line = std::mem::take(&mut text.line);
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        if line.is_empty() {
            return;
        }
        self.host.log(Level::Info, &line, &[("stream".into(), self.stream.into())]);
        text.tail.extend([&*line, "\n"]);
        let excess = text.tail.floor_char_boundary(text.tail.len().saturating_sub(KEPT_TAIL));
        text.tail.drain(..excess);
    }

    /// Go and Rust begin a crash with a line about a panic. Python and JavaScript end theirs with the exception.
    pub fn last_words(&self) -> Option<String> {
        let tail = &self.text.lock().tail;
        let start = match tail.find("panic") {
            Some(panic) => tail[..panic].rfind('\n').map_or(0, |newline| newline + 1),
            None => tail.ceil_char_boundary(tail.len().saturating_sub(MAX_CAUSE_BYTES)),
        };
        Some(tail[start..].trim().to_owned()).filter(|words| !words.is_empty())
    }
}

pub(crate) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_CAUSE_BYTES)]
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default hands bytes to a task, which would lose those written just before a trap.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.push(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(KEPT_TAIL)
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Output {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
