//! The referrers API. oci-client reads only its first page, and takes most failures of its fallback for an empty list.

use http::{HeaderMap, StatusCode, header};
use oci_client::errors::{OciDistributionError, Result};
use reqwest::{Certificate, Client, Proxy, Url};
use serde::Deserialize;

use crate::gate::Gate;
use crate::registry::{READ_TIMEOUT, USER_AGENT};
use crate::{Access, Credentials, Reference};

pub(crate) const SIGSTORE_BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// What registries without the API answer. cosign takes the same three as its cue to use a tag.
const UNSUPPORTED: [StatusCode; 3] = [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST, StatusCode::NOT_ACCEPTABLE];
const MAX_PAGES: usize = 100;

#[derive(Deserialize)]
pub(crate) struct Index {
    manifests: Option<Vec<Referrer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Referrer {
    pub digest: String,
    artifact_type: Option<String>,
}

impl Index {
    pub fn into_referrers(self) -> Vec<Referrer> {
        self.manifests.unwrap_or_default()
    }
}

impl Referrer {
    pub fn is_bundle(&self) -> bool {
        self.artifact_type.as_ref().is_some_and(|name| name.starts_with(SIGSTORE_BUNDLE))
    }
}

fn failure(what: impl std::fmt::Display) -> OciDistributionError {
    OciDistributionError::GenericError(Some(format!("the referrers API {what}")))
}

/// The referrers from every page. None if the registry does not have the API.
pub(crate) async fn list(
    subject: &Reference,
    credentials: &Credentials,
    access: &Access,
    gate: &Gate,
) -> Result<Option<Vec<Referrer>>> {
    let client = client(access, gate).await?;
    let host = subject.resolve_registry();
    let scheme = if access.allows_plain_http(host) { "http" } else { "https" };
    let url =
        format!("{scheme}://{host}/v2/{}/referrers/{}", subject.repository(), subject.digest().unwrap_or_default());
    let mut url = Url::parse(&url).map_err(|error| failure(format!("has no valid address: {error}")))?;
    let mut referrers = Vec::new();
    for page in 0..MAX_PAGES {
        let request = client.get(url.clone()).header(header::ACCEPT, INDEX);
        let request = match credentials {
            Credentials::Anonymous => request,
            Credentials::Basic(user, password) => request.basic_auth(user, Some(password)),
            Credentials::Bearer(token) => request.bearer_auth(token),
        };
        let response = request.send().await?;
        match response.status() {
            StatusCode::OK => {}
            status if page == 0 && UNSUPPORTED.contains(&status) => return Ok(None),
            status => return Err(failure(format!("answers {status}"))),
        }
        let next = next_page(&url, response.headers())?;
        let index: Index = serde_json::from_slice(&response.bytes().await?).map_err(|_| failure("sends no index"))?;
        referrers.extend(index.into_referrers());
        let Some(next) = next else { return Ok(Some(referrers)) };
        url = next;
    }
    Err(failure(format!("has more than {MAX_PAGES} pages")))
}

async fn client(access: &Access, gate: &Gate) -> Result<Client> {
    let certificates = access.certificates.iter().map(|der| Certificate::from_der(der));
    let builder = Client::builder()
        .proxy(Proxy::all(&gate.url)?)
        .tls_certs_merge(certificates.collect::<reqwest::Result<Vec<_>>>()?)
        .connect_timeout(READ_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .user_agent(USER_AGENT);
    // Building the client blocks, since it reads the system's roots.
    Ok(tokio::task::spawn_blocking(|| builder.build()).await.map_err(|_| failure("has no client"))??)
}

fn next_page(current: &Url, headers: &HeaderMap) -> Result<Option<Url>> {
    let values = headers.get_all(header::LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let Some((target, _)) = links.find(|(_, parameters)| parameters.replace(['"', ' '], "").contains(";rel=next"))
    else {
        return Ok(None);
    };
    // The next page has to be on the same server, since the credentials go with the request.
    let next = current.join(target).ok().filter(|next| next.origin() == current.origin());
    next.map(Some).ok_or_else(|| failure("has its next page at another server"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_followed_only_on_the_same_server() {
        let next = |link: &str| {
            let headers = HeaderMap::from_iter([(header::LINK, link.parse().unwrap())]);
            next_page(&"https://r.test/v2/a".parse().unwrap(), &headers).ok().map(|url| url.map(String::from))
        };
        let second = Some(Some("https://r.test/v2/a?n=2".into()));
        assert_eq!(next(r#"</v2/a?n=0>; rel="prev", </v2/a?n=2>; rel="next""#), second);
        assert_eq!(next("<https://r.test/v2/a?n=2>;rel=next"), second);
        assert_eq!(next(r#"</v2/a?n=0>; rel="prev""#), Some(None));
        assert_eq!(next(r#"<https://other.test/v2/a>; rel="next""#), None);
    }
}
