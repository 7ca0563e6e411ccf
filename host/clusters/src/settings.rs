use std::time::Duration;

use crate::{Egress, Fence, Traffic};

/// What all of a host's clusters share.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The longest wait for the answer to one request. A write gets two and a half times as long, and a page of a
    /// list four times.
    pub request_timeout: Duration,
    /// How long a cached read waits for its watch to fill.
    pub sync_timeout: Duration,
    /// How long the server keeps a watch open. One that outlasts this by a quarter has gone silent.
    pub watch_timeout: Duration,
    /// How long a watch outlives its last reader.
    pub watch_linger: Duration,
    pub discovery_period: Duration,
    pub egress: Egress,
    pub fence: Fence,
    pub traffic: Traffic,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(15),
            sync_timeout: Duration::from_secs(10),
            watch_timeout: Duration::from_secs(60),
            watch_linger: Duration::from_secs(300),
            discovery_period: Duration::from_secs(30),
            egress: Egress::default(),
            fence: Fence::default(),
            traffic: Traffic::default(),
        }
    }
}
