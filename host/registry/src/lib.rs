//! Components in OCI registries, in the CNCF Wasm artifact layout, and their cosign signatures.

mod artifact;
mod credentials;
mod gate;
mod registry;
mod signature;

pub use artifact::Proof;
pub use credentials::from_docker_config;
pub use oci_client::Reference;
pub use oci_client::secrets::RegistryAuth as Credentials;
pub use registry::{Access, Registry, parse_reference};
pub use signature::PublicKey;

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}
