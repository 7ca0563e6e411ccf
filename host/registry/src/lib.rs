//! Components in OCI registries, in the CNCF Wasm artifact layout, and their cosign signatures.

mod artifact;
mod credentials;
mod gate;
mod referrers;
mod registry;
mod signature;

pub use artifact::Proof;
pub use credentials::from_docker_config;
pub use oci_client::Reference;
pub use oci_client::secrets::RegistryAuth as Credentials;
pub use registry::{Access, Registry, parse_reference};
pub use signature::PublicKey;

/// Has to come before the first client of reqwest's is made.
pub fn use_ring() {
    #[allow(deprecated, reason = "ring is the provider that kube uses, and a second would add a C build")]
    let _installed_already = rustls::crypto::ring::default_provider().install_default();
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}
