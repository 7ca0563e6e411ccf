//! The connections to one API server that share its address and credentials.
//!
//! A server limits the streams of an HTTP/2 connection, and the client library queues what is past that limit. A watch
//! would wait there for ever, so watches are spread over lanes, which are connections of their own.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use http::Version;
use parking_lot::Mutex;
use tower::BoxError;

use super::Endpoint;
use super::tls::Identity;
use super::transport::{self, Client, Purpose};
use crate::Egress;

/// An API server allows 100 by default, and RFC 9113 advises no fewer.
const WATCHES_PER_LANE: usize = 90;
/// A watch that is among so few has gone unanswered for another reason.
const MIN_WATCHES_PER_LANE: usize = 8;

pub(super) struct Session {
    pub requests: Client,
    pub endpoint: Endpoint,
    /// The client certificate of its connections. When a plugin gives another, they cannot be used any more.
    pub identity: Option<Identity>,
    egress: Egress,
    lanes: Mutex<Vec<Weak<Lane>>>,
    watches_per_lane: AtomicUsize,
    is_http2: AtomicBool,
}

/// Each watch holds its lane, whose connection closes with the last.
pub(crate) struct Lane {
    pub(super) client: Client,
}

impl Session {
    pub fn new(endpoint: Endpoint, identity: Option<Identity>, egress: Egress) -> Result<Self, BoxError> {
        Ok(Self {
            requests: client(&endpoint, identity.as_ref(), &egress, Purpose::Requests)?,
            endpoint,
            identity,
            egress,
            lanes: Mutex::default(),
            watches_per_lane: WATCHES_PER_LANE.into(),
            is_http2: false.into(),
        })
    }

    pub fn note_version(&self, version: Version) {
        self.is_http2.store(version == Version::HTTP_2, Ordering::Relaxed);
    }

    /// The first lane with room, or a new one.
    pub fn lane(&self) -> Result<Arc<Lane>, BoxError> {
        let mut lanes = self.lanes.lock();
        lanes.retain(|lane| lane.strong_count() > 0);
        let most = self.watches_per_lane.load(Ordering::Relaxed);
        if let Some(lane) = lanes.iter().filter(|lane| lane.strong_count() < most).find_map(Weak::upgrade) {
            return Ok(lane);
        }
        let purpose = Purpose::Watches { is_http2: self.is_http2.load(Ordering::Relaxed) };
        let lane = Arc::new(Lane { client: client(&self.endpoint, self.identity.as_ref(), &self.egress, purpose)? });
        lanes.push(Arc::downgrade(&lane));
        Ok(lane)
    }

    /// For a watch that got no answer at this place in its lane, as where a server allows fewer streams than usual.
    pub fn shorten_lanes(&self, place: usize) {
        if place > MIN_WATCHES_PER_LANE {
            self.watches_per_lane.fetch_min(place - 1, Ordering::Relaxed);
        }
    }
}

fn client(
    endpoint: &Endpoint,
    identity: Option<&Identity>,
    egress: &Egress,
    purpose: Purpose,
) -> Result<Client, BoxError> {
    transport::client(&endpoint.config, identity, endpoint.proxy_headers.clone(), egress, purpose)
}
