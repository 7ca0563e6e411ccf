//! Finds the secrets in HTTP messages. Nothing marks them as a Secret's kind does, so it goes by their names.

use serde_json::Value;
use wasmfleet_sandbox::{Headers, HttpBody, HttpRequest, HttpResponse};

use super::{Mask, each_string};

/// How such a name ends, in lower case and with only its letters.
const ENDINGS: [&str; 16] = [
    "authorization",
    "auth",
    "cookie",
    "token",
    "secret",
    "secretid",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "signature",
    "jwt",
    "apikey",
    "accesskey",
    "privatekey",
    "secretkey",
];

fn is_secret(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    let singular = letters.strip_suffix('s').unwrap_or(&letters);
    matches!(singular, "sig" | "key") || ENDINGS.iter().any(|ending| singular.ends_with(ending))
}

impl Mask {
    pub fn learn_request(&mut self, request: &HttpRequest) {
        self.learn_url(&request.url);
        self.learn_message(&request.headers, &request.body);
    }

    pub fn learn_response(&mut self, response: &HttpResponse) {
        self.learn_message(&response.headers, &response.body);
    }

    fn learn_message(&mut self, headers: &Headers, body: &HttpBody) {
        for (name, value) in headers {
            if name == "location" {
                self.learn_url(value);
            } else if is_secret(name) || name.ends_with("-auth-key") {
                self.learn_value(value);
                // A scheme such as Bearer comes before the token.
                if let Some((_, token)) = value.split_once(' ').filter(|_| name == "authorization") {
                    self.learn_value(token);
                }
            }
        }
        let Some(text) = body.text() else { return };
        self.learn(text);
        match serde_json::from_str(text) {
            Ok(mut json) => self.learn_members(&mut json),
            Err(_) if text.contains(char::is_whitespace) => {}
            Err(_) => self.learn_form(text),
        }
    }

    fn learn_url(&mut self, url: &str) {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        self.learn_form(query);
        let authority = address.split('/').nth(2).unwrap_or_default();
        if let Some((login, _)) = authority.rsplit_once('@') {
            self.learn_value(login);
        }
    }

    /// Each value is learnt as it is written, and decoded.
    fn learn_form(&mut self, form: &str) {
        for pair in form.split('&') {
            if let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next()
                && is_secret(&name)
            {
                self.learn_value(&value);
                self.learn_value(pair.split_once('=').unwrap_or_default().1);
            }
        }
    }

    fn learn_members(&mut self, json: &mut Value) {
        match json {
            Value::Object(members) => {
                // Vault answers with a lease, and with its secrets under `data` by any name.
                let is_leased = members.contains_key("lease_duration");
                for (name, member) in members {
                    // In JSON a plain `key` is mostly half of a label or a tag.
                    if (is_secret(name) && !matches!(name.as_str(), "key" | "keys")) || (is_leased && name == "data") {
                        each_string(member, &mut |text| self.learn_value(text));
                    } else {
                        self.learn_members(member);
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.learn_members(item)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_masked_by_their_names_in_every_part_of_an_exchange_and_the_rest_stays() {
        let mut mask = Mask::default();
        let headers = [("authorization", "Bearer hunter1"), ("x-api-key", "hunter2"), ("accept", "text/plain")];
        mask.learn_request(&HttpRequest {
            method: "POST".into(),
            url: "https://me:hunter3@a.test/v1?access_token=hunter%2B4&page=second".into(),
            headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
            body: HttpBody("grant_type=client_credentials&client_secret=hunter5".into()),
        });
        for body in [
            json!({"items": [{"dbPassword": "hunter6", "key": "colour"}], "token_type": "Bearer"}),
            json!({"lease_duration": 0, "data": {"data": {"dsn": "hunter7"}}}),
        ] {
            mask.learn_response(&HttpResponse {
                status: 200,
                headers: vec![],
                body: HttpBody(body.to_string().into()),
            });
        }
        let masked = mask.text("hunter1 hunter2 me:hunter3 hunter%2B4 hunter+4 hunter5 hunter6 hunter7");
        assert!(!masked.contains("hunter"), "{masked}");
        let harmless = "text/plain second client_credentials colour Bearer a.test";
        assert_eq!(mask.text(harmless), harmless);
    }
}
