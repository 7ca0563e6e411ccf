//! Connecting to a name that has several addresses, of which some may drop packets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpStream;

/// How long an address has to itself before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// The first connection that is made, or else the first failure.
pub(super) async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = None;
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        tokio::select! {
            result = attempts.next() => match result {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = failure.or(Some(error)),
                None => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            },
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn bound() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket
    }

    #[tokio::test]
    async fn an_address_that_drops_packets_or_refuses_does_not_hold_up_the_next() {
        // Linux drops what comes to a listener whose queue is full.
        let full = bound().listen(0).unwrap();
        let closed = bound();
        let _queued = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();
        let working = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [full.local_addr(), closed.local_addr(), working.local_addr()].map(Result::unwrap);

        let stream = tokio::time::timeout(Duration::from_secs(30), first_to_answer(addresses.into())).await;
        assert_eq!(stream.expect("it waits for the first").unwrap().peer_addr().unwrap(), addresses[2]);
        assert_eq!(first_to_answer(vec![addresses[1]]).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
