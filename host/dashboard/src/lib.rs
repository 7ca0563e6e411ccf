//! A hub's fleet as read-only pages, served on loopback.
//!
//! Every page is rendered here, from watches. The script in `assets/` asks for the same address twice a second, and
//! patches what has changed into the page. So a page has one rendering, and works without the script.

mod access;
mod pages;
mod params;
mod server;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use wasmfleet_clusters::Cluster;

use crate::access::Access;
use crate::server::Server;

pub struct Options {
    /// With 0, the system picks one.
    pub port: u16,
    /// How the pages name the cluster.
    pub title: String,
    /// What to append to a command that a page suggests, so that it goes to the same cluster.
    pub target_flags: String,
    /// Namespaced kinds are read only there, if it is set.
    pub namespace: Option<String>,
}

pub struct Dashboard {
    listener: TcpListener,
    server: Server,
}

impl Dashboard {
    pub async fn bind(cluster: Arc<Cluster>, options: Options) -> Result<Self> {
        let port = options.port;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let access = Access::new(listener.local_addr()?.port())?;
        Ok(Self { listener, server: Server::new(access, cluster, options) })
    }

    /// It has the token in it.
    pub fn address(&self) -> String {
        self.server.access.address()
    }

    /// It redirects to [`Self::address`] once, within a minute. This is the one to pass to a program, whose arguments any user can see.
    pub fn single_use_address(&self) -> Result<String> {
        self.server.access.single_use_address()
    }

    pub async fn serve(self) {
        wasmfleet_engine::http::serve(self.listener, self.server).await;
    }
}
