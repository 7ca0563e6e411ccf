use tokio::signal::unix::{Signal, SignalKind, signal};

/// The requests to stop. Once this exists, they no longer kill the process.
pub struct Stop([Signal; 3]);

impl Stop {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?]))
    }

    pub async fn requested(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
