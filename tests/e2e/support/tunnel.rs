//! A loopback proxy of the kind that firewalls make people use. It speaks HTTP CONNECT and SOCKS5 on one port.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

pub struct Tunnel {
    pub address: SocketAddr,
    greetings: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl Tunnel {
    /// Lets only those through whose CONNECT request, or SOCKS5 `user:password`, contains `password`.
    pub async fn start(password: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, greetings) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let shared = greetings.clone();
        let server = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            loop {
                connections.spawn(serve(listener.accept().await.unwrap().0, password, shared.clone()));
            }
        });
        Self { address, greetings, _server: AbortOnDropHandle::new(server) }
    }

    pub fn greetings(&self) -> String {
        self.greetings.lock().join("\n")
    }
}

async fn serve(mut client: TcpStream, password: &str, greetings: Arc<Mutex<Vec<String>>>) -> std::io::Result<()> {
    let admits = |greeting: &str| {
        greetings.lock().push(greeting.into());
        greeting.contains(password)
    };
    let (target, welcome): (SocketAddr, &[u8]) = match client.read_u8().await? {
        5 => {
            counted(&mut client).await?;
            client.write_all(&[5, 2]).await?;
            client.read_u8().await?;
            if !admits(&format!("SOCKS5 {}:{}", counted(&mut client).await?, counted(&mut client).await?)) {
                return client.write_all(&[1, 1]).await;
            }
            client.write_all(&[1, 0]).await?;
            assert_eq!(client.read_u32().await?, 0x0501_0001, "a connection to an IPv4 address");
            (
                (Ipv4Addr::from(client.read_u32().await?), client.read_u16().await?).into(),
                &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0],
            )
        }
        first => {
            let mut head = String::from(char::from(first));
            while !head.ends_with("\r\n\r\n") {
                head.push(client.read_u8().await?.into());
            }
            if !admits(&head) {
                return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
            }
            (head.split(' ').nth(1).unwrap().parse().unwrap(), b"HTTP/1.1 200 OK\r\n\r\n")
        }
    };
    assert!(target.ip().is_loopback());
    let mut server = TcpStream::connect(target).await?;
    client.write_all(welcome).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn counted(stream: &mut TcpStream) -> std::io::Result<String> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
