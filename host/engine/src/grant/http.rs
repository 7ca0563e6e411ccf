//! Which HTTP requests a module may send.

use anyhow::{Context, ensure};
use wasmfleet_clusters::Error;
use wasmfleet_sandbox::HttpRequest;

use super::Grant;
use crate::api::{HttpRule, SecretKeyRef};
use crate::util::url::Url;

const MAX_RULES: usize = 64;
/// With these, servers and their proxies act on another method, host or path than the one that was checked.
const OVERRIDES: [&str; 8] = [
    "host",
    "forwarded",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub(crate) fn validate(rules: &[HttpRule]) -> anyhow::Result<()> {
    ensure!(rules.len() <= MAX_RULES, "there may be {MAX_RULES} http rules");
    for (index, rule) in rules.iter().enumerate() {
        rule.validate().with_context(|| format!("http[{index}]"))?;
    }
    Ok(())
}

impl Grant {
    pub fn with_http(self, rules: &[HttpRule]) -> anyhow::Result<Self> {
        validate(rules)?;
        Ok(Self { http: rules.to_vec(), ..self })
    }

    /// The first rule that covers the request.
    pub fn http_rule(&self, request: &HttpRequest) -> Result<&HttpRule, Error> {
        let url = Url::parse(&request.url).map_err(|cause| Error::Invalid(format!("the URL is refused: {cause}")))?;
        // Some servers take an underscore for a dash.
        let overrides = |name: &str| OVERRIDES.contains(&name.replace('_', "-").as_str());
        if let Some((name, _)) = request.headers.iter().find(|(name, _)| overrides(name)) {
            return Err(Error::Invalid(format!("the header {name} cannot be set, since it could lead outside a rule")));
        }
        let method = &request.method;
        let missing = || {
            Error::Denied(format!(
                "the Module's http rules do not allow this {method}; add {{urls: [\"{}\"], methods: [{method}]}} to spec.http",
                url.folder()
            ))
        };
        let rule = self.http.iter().find(|rule| rule.covers(method, &url)).ok_or_else(missing)?;
        if let Some(outer) = &self.within {
            let granted = &outer.http_rule(request)?.headers;
            let is_granted = |secret: &SecretKeyRef| granted.iter().any(|header| header.secret_key_ref == *secret);
            if let Some(secret) = rule.headers.iter().map(|header| &header.secret_key_ref).find(|it| !is_granted(it)) {
                return Err(Error::Denied(format!(
                    "the Module's http rules no longer allow it to send {secret} there"
                )));
            }
        }
        Ok(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Bound;

    fn rules(yaml: &str) -> Vec<HttpRule> {
        serde_saphyr::from_str(yaml).unwrap()
    }

    fn grant(yaml: &str) -> Grant {
        Grant::new(&[], &[], "home").unwrap().with_http(&rules(yaml)).unwrap()
    }

    fn request(method: &str, url: &str) -> HttpRequest {
        HttpRequest { method: method.into(), url: url.into(), headers: Vec::new(), body: Default::default() }
    }

    #[test]
    fn nothing_is_allowed_by_default_and_the_suggested_rule_allows_the_request() {
        let put = request("PUT", "https://a.test/v1/x?token=hunter2");
        let refusal = grant("[]").http_rule(&put).unwrap_err().to_string();
        assert!(!refusal.contains("hunter2"), "{refusal}");
        let suggested = &refusal[refusal.find('{').unwrap()..=refusal.find('}').unwrap()];
        let grant = grant(&format!("[{suggested}]"));
        assert!(grant.http_rule(&put).is_ok());
        assert!(grant.http_rule(&request("DELETE", &put.url)).is_err());
    }

    #[test]
    fn no_header_can_stand_in_for_the_method_the_host_or_the_path() {
        let grant = grant("[{urls: ['https://a.test/'], methods: [GET]}]");
        for name in ["x-http-method-override", "x_original_url", "host"] {
            let get = HttpRequest { headers: vec![(name.into(), "x".into())], ..request("GET", "https://a.test/") };
            assert!(matches!(grant.http_rule(&get), Err(Error::Invalid(cause)) if cause.contains(name)));
        }
    }

    #[test]
    fn after_a_rollback_a_request_and_its_credential_need_both_grants() {
        let plain = "[{urls: ['https://a.test/'], methods: [GET]}]";
        let with_token = plain.replace('}', ", headers: [{name: a, secretKeyRef: {namespace: a, name: b, key: c}}]}");
        let allows = |own: &str, rejected: &str| {
            let grant = grant(own).within(&Bound { http: rules(rejected), ..Bound::default() });
            grant.http_rule(&request("GET", "https://a.test/")).is_ok()
        };
        assert!(allows(&with_token, &with_token) && allows(plain, &with_token));
        assert!(!allows(plain, "[]") && !allows(&with_token, plain));
    }
}
