//! A loopback relay of TCP connections to an API server. Unlike the proxy, it leaves TLS and HTTP/2 to both ends.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::host::file;

/// What silences it, and its task.
type Connection = (CancellationToken, AbortOnDropHandle<()>);

pub struct Relay {
    pub kubeconfig: String,
    connections: Arc<Mutex<Vec<Connection>>>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(kubeconfig: &str) -> Self {
        let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, server) = (listener.local_addr().unwrap(), &mut config["clusters"][0]["cluster"]["server"]);
        let target = server.as_str().unwrap().replace("https://", "");
        *server = format!("https://{address}").into();
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let shared = connections.clone();
        let accept = async move {
            loop {
                let (client, silence) = (listener.accept().await.unwrap().0, CancellationToken::new());
                let task = tokio::spawn(relay(client, TcpStream::connect(&target).await.unwrap(), silence.clone()));
                shared.lock().push((silence, AbortOnDropHandle::new(task)));
            }
        };
        let kubeconfig = file(&format!("relay-{}.kubeconfig", address.port()), config.to_string());
        Self { kubeconfig, connections, _server: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }

    pub fn accepted(&self) -> usize {
        self.connections.lock().len()
    }

    /// The open connections after the first `spared` pass nothing from now on, and are not closed.
    pub fn silence(&self, spared: usize) {
        self.connections.lock().iter().skip(spared).for_each(|(silence, _)| silence.cancel());
    }

    /// How many of those the client has yet to close.
    pub fn silent(&self) -> usize {
        self.connections.lock().iter().filter(|(silence, task)| silence.is_cancelled() && !task.is_finished()).count()
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, silence: CancellationToken) {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    if silence.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server)).await.is_none() {
        let _closed = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
    }
}
