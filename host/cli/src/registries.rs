//! How OCI registries are reached, by the host and by the user's commands.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use wasmfleet_clusters::Egress;
use wasmfleet_registry::{Access, Credentials, Reference};

use crate::input;

#[derive(clap::Args)]
#[command(next_help_heading = "Registries")]
pub struct Registries {
    /// A CA, in PEM form, to trust for registries beside the system's
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<PathBuf>,
    /// A registry to speak plain HTTP to
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    allow_plain_http: Vec<String>,
}

impl Registries {
    pub fn within(&self, egress: Egress) -> Result<Access> {
        let mut access = Access::new(egress, self.allow_plain_http.clone());
        for path in &self.registry_ca {
            input::text(path)
                .and_then(|pem| access.trust(&pem))
                .with_context(|| format!("--registry-ca {}", path.display()))?;
        }
        Ok(access)
    }

    /// The egress rules guard the host against Modules. A user's own command goes where the user says.
    pub fn for_user(&self) -> Result<Access> {
        self.within(Egress::unrestricted())
    }
}

/// What `docker login` left, in the config file or with a credential helper.
pub fn credentials(reference: &Reference) -> Result<Credentials> {
    let registry = reference.registry();
    match docker_credential::get_credential(if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    }) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Credentials::Basic(user, password)),
        // The user name under which registries that issue such tokens take them as a password.
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(Credentials::Basic("00000000-0000-0000-0000-000000000000".into(), token))
        }
        Err(Failure::ConfigNotFound | Failure::NoCredentialConfigured) => Ok(Credentials::Anonymous),
        Err(Failure::ConfigReadError) if !has_config() => Ok(Credentials::Anonymous),
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(Credentials::Anonymous)
        }
        // The helper's output is not shown, since it could hold a secret.
        Err(Failure::HelperFailure { helper, .. }) => {
            bail!("Docker's credential helper {helper} failed for {registry}")
        }
        Err(other) => bail!("cannot get the credentials for {registry} from Docker's config: {other}"),
    }
}

fn has_config() -> bool {
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    folder.is_some_and(|folder| folder.join("config.json").exists())
}
