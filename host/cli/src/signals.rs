use tokio::signal::unix::{Signal, SignalKind, signal};

/// The requests to stop. Once this exists, they no longer kill the process.
pub struct Stop(Vec<Signal>);

impl Stop {
    /// SIGHUP is left alone, so that `nohup` works.
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// For a command that has to clean up when its terminal closes.
    pub fn and_on_hangup(mut self) -> std::io::Result<Self> {
        self.0.push(signal(SignalKind::hangup())?);
        Ok(self)
    }

    pub async fn requested(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
