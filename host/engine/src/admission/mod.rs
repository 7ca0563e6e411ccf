//! The point `admission`: the webhook server, its certificate, and the configurations that lead to it.

mod certificate;
mod configuration;
mod registration;
mod review;
mod server;

pub(crate) use self::registration::Webhooks;
pub(crate) use self::server::WebhookServer;
