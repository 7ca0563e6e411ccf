//! A guest's HTTP requests: grant, probation, credentials, service.
//!
//! A call keeps its slot while it waits. So a slow service is asked no more than `limits.concurrency` things at once,
//! and instances cannot pile up in the memory that other modules need.

mod credentials;
pub(super) mod dry_run;

use std::time::Duration;

use http::{HeaderValue, header};
use wasmfleet_clusters::{Error, Result, ServiceRequest};
use wasmfleet_sandbox::{HttpBody, HttpRequest, HttpResponse, Withheld, headers_of};

use self::credentials::Credentials;
use super::effects::Outgoing;
use super::{CallContext, GuestCall};
use crate::api::{HttpRule, StepKind};
use crate::context::GuestRequest;

const MAX_TIME: Duration = Duration::from_secs(30);

impl GuestCall {
    pub(super) async fn send_request(
        &self,
        request: HttpRequest,
        timeout: Option<Duration>,
    ) -> Result<Result<HttpResponse>, Withheld> {
        let context = &self.context;
        if let Some(notes) = context.effects.notes() {
            notes.saw_request(&request);
        }
        let rule = match self.admit_request(&request).await {
            Ok(rule) => rule,
            Err(error) => return Ok(noted(context, &request, Err(error))),
        };
        let timeout = timeout.map_or(MAX_TIME, |timeout| timeout.min(MAX_TIME));
        let exchange = {
            let context = context.clone();
            let origin = self.origin().ok().cloned();
            let request = request.clone();
            let rule = rule.clone();
            async move {
                // Every replica answers reviews, so only a reconcile needs to lead.
                let is_fenced = origin.is_some() && request.has_effects();
                let send = Box::pin(send(&context, &rule, &request, timeout, is_fenced));
                let sender = origin.as_ref().map(|origin| (&context.controller(origin).primary, &origin.key));
                let answer = context.module.interceptor.send(GuestRequest { request: &request, sender, send }).await;
                noted(&context, &request, answer)
            }
        };
        let is_withdrawn = context.revision.bounded.as_ref().is_some_and(|own| own.grant.http_rule(&request).is_err());
        let outgoing = Outgoing {
            request: &request,
            rule,
            is_withdrawn,
            tasks: self.writes.tasks(),
            allowance: &context.allowance,
        };
        let answer = context.effects.send(outgoing, exchange).await?;
        if context.ongoing_probation().is_some() {
            self.writes.guard().note_exchange(&request, rule, &answer);
        }
        Ok(answer)
    }

    async fn admit_request(&self, request: &HttpRequest) -> Result<&HttpRule> {
        let context = &self.context;
        context.allowance.http_request()?;
        context.allowance.check_kept()?;
        let rule = context.revision.grant.http_rule(request)?;
        // A POST may be a question, as to an image scanner.
        if self.reviews_dry_run && request.has_effects() && request.method != "POST" {
            return Err(Error::Denied(format!("the review is of a dry run, so it cannot send a {}", request.method)));
        }
        let Ok(origin) = self.origin() else { return Ok(rule) };
        let deleted = dry_run::deleted_by(request);
        if deleted.is_some() {
            context.effects.confirm_reads(&context.module, &context.reads).await?;
        }
        if request.has_effects()
            && let Some(probation) = context.ongoing_probation()
        {
            Box::pin(self.writes.guard().admit(context, probation, origin, deleted)).await?;
        }
        Ok(rule)
    }
}

fn noted(context: &CallContext, request: &HttpRequest, answer: Result<HttpResponse>) -> Result<HttpResponse> {
    let Some(notes) = context.effects.notes() else { return answer };
    let what = if request.has_effects() { StepKind::Wrote } else { StepKind::Read };
    match &answer {
        Ok(response) => {
            notes.saw_response(response);
            notes.add(what, || format!("{request}: HTTP {}", response.status));
        }
        Err(error) => notes.add(what, || format!("{request} failed: {error}")),
    }
    answer
}

async fn send(
    context: &CallContext,
    rule: &HttpRule,
    request: &HttpRequest,
    timeout: Duration,
    is_fenced: bool,
) -> Result<HttpResponse> {
    let mut credentials = Credentials::default();
    for header in &rule.headers {
        credentials.add(header, &context.secret(&header.secret_key_ref.to_key()).await?)?;
    }
    let ca = match &rule.ca_secret_key_ref {
        Some(secret) => Some(context.secret(&secret.to_key()).await?),
        None => rule.ca.clone().map(String::into_bytes),
    };

    let mut outgoing = http::Request::builder().method(request.method.as_str()).uri(&request.url);
    for (name, value) in &request.headers {
        outgoing = outgoing.header(name, value);
    }
    let outgoing = outgoing.body(request.body.0.clone().into());
    let mut outgoing = outgoing.map_err(|error| Error::Invalid(format!("the request is not valid HTTP: {error}")))?;
    credentials.apply(outgoing.headers_mut());
    // Some servers insist on the length of an empty body too.
    if !request.body.0.is_empty() || matches!(request.method.as_str(), "POST" | "PUT" | "PATCH") {
        outgoing.headers_mut().insert(header::CONTENT_LENGTH, HeaderValue::from(request.body.0.len()));
    }

    let services = context.module.host.clusters.services();
    let (head, body) = services.send(ServiceRequest { request: outgoing, ca, timeout, is_fenced }).await?.into_parts();
    let mut response =
        HttpResponse { status: head.status.as_u16(), headers: headers_of(&head.headers), body: HttpBody(body.into()) };
    credentials.redact(&mut response).map(|()| response)
}
