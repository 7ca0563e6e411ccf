//! Reads that go to the API server.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, header};
use serde::Deserialize;

use crate::connection::{Connection, Request};
use crate::json::Members;
use crate::resource::with_query;
use crate::{Cluster, Error, Object, ObjectKey, Resource, Result};

const MAX_PAGE_ITEMS: usize = 500;
/// A longer page is dropped and asked for with fewer items, so that a list of large objects takes little memory.
const MAX_PAGE_BYTES: usize = 2 << 20;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Position {
    pub resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<Members<'a>>>,
}

impl<'a> Page<'a> {
    fn parse(body: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(body).map_err(|error| Error::malformed("list", &error))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Whole,
    /// Items need only have their metadata. A server that cannot leave out the rest sends it.
    Metadata,
}

pub(crate) struct Listing<'a> {
    pub path: String,
    pub labels: Option<&'a str>,
    pub fields: Option<&'a str>,
    pub form: Form,
    pub request_timeout: Duration,
}

impl Listing<'_> {
    /// Every item of a consistent list, converted page by page, and the list's `resourceVersion`.
    pub async fn run<T>(
        &self,
        connection: &Arc<Connection>,
        mut convert: impl FnMut(&Members) -> Result<T>,
    ) -> Result<(Vec<T>, String)> {
        let mut items = Vec::new();
        let mut next = String::new();
        let mut limit = Some(MAX_PAGE_ITEMS);
        loop {
            let body = match self.page(connection, limit, &next).await {
                // The first page's version has been compacted, and another paged list would take as long.
                Err(error) if error.code() == Some(410) && !next.is_empty() && limit.is_some() => {
                    items = Vec::new();
                    next = String::new();
                    limit = None;
                    continue;
                }
                body => body?,
            };
            if let Some(asked) = limit {
                limit = Some(next_limit(asked, body.len()));
                if is_cut(asked, body.len()) {
                    continue;
                }
            }
            let page = Page::parse(&body)?;
            for item in page.items.iter().flatten() {
                items.push(convert(item)?);
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok((items, page.metadata.resource_version));
            }
        }
    }

    /// The `resourceVersion` that a list would have now.
    pub async fn version(&self, connection: &Arc<Connection>) -> Result<String> {
        Ok(Page::parse(&self.page(connection, Some(1), "").await?)?.metadata.resource_version)
    }

    async fn page(&self, connection: &Arc<Connection>, limit: Option<usize>, next: &str) -> Result<Bytes> {
        let limit_text = limit.map(|limit| limit.to_string());
        let query = [
            ("limit", limit_text.as_deref()),
            ("continue", Some(next)),
            ("labelSelector", self.labels),
            ("fieldSelector", self.fields),
        ];
        let mut request = Request::get(with_query(&self.path, query), 4 * self.request_timeout);
        request.cut_at = limit.filter(|limit| *limit > 1).map(|_| MAX_PAGE_BYTES);
        if self.form == Form::Metadata {
            request.headers.insert(header::ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        }
        Ok(connection.call(request).await?.into_body())
    }
}

fn is_cut(limit: usize, bytes: usize) -> bool {
    limit > 1 && bytes >= MAX_PAGE_BYTES
}

/// After a page of so many bytes. It aims at three quarters of the most, since objects vary.
fn next_limit(limit: usize, bytes: usize) -> usize {
    let fitting = if is_cut(limit, bytes) { limit / 8 } else { limit * (MAX_PAGE_BYTES / 4 * 3) / bytes.max(1) };
    fitting.clamp(1, MAX_PAGE_ITEMS.min(2 * limit))
}

impl Cluster {
    /// None only when the server says that this very object does not exist. A bare 404 may come from a proxy, or
    /// mean that the kind has gone, so it is an error.
    pub async fn get_live(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        subresource: Option<&str>,
    ) -> Result<Option<String>> {
        let path = resource.path(key.namespace(), Some(key.name()), subresource)?;
        match self.connection.call(Request::get(path, self.settings.request_timeout)).await {
            Ok(response) => Ok(Some(String::from_utf8_lossy(response.body()).trim_end().to_owned())),
            Err(Error::Api(refusal)) if refusal.code == 404 && names_an_object(refusal.details.as_deref()) => {
                // A subresource that the kind lacks gets the same answer as a missing object.
                match subresource {
                    Some(name) if Box::pin(self.get_live(resource, key, None)).await?.is_some() => {
                        Err(Error::Invalid(format!("{} has no subresource {name}", resource.kind)))
                    }
                    _ => Ok(None),
                }
            }
            Err(error) => Err(self.explain(resource, error).await),
        }
    }

    /// In key order, with `managedFields`.
    pub async fn list_live(
        &self,
        resource: &Resource,
        namespace: Option<&str>,
        labels: &str,
        fields: Option<&str>,
    ) -> Result<Vec<Object>> {
        let path = resource.path(namespace, None, None)?;
        let request_timeout = self.settings.request_timeout;
        let listing = Listing { path, labels: Some(labels), fields, form: Form::Whole, request_timeout };
        let mut objects = match listing.run(&self.connection, |item| Object::whole(item, &resource.kind)).await {
            Ok((objects, _)) => objects,
            Err(error) => return Err(self.explain(resource, error).await),
        };
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    /// Whether the kind has an object in any namespace.
    pub async fn has_any(&self, resource: &Resource) -> Result<bool> {
        let (path, request_timeout) = (resource.path(None, None, None)?, self.settings.request_timeout);
        let listing = Listing { path, labels: None, fields: None, form: Form::Metadata, request_timeout };
        let body = listing.page(&self.connection, Some(1), "").await?;
        let Page { metadata, items } = Page::parse(&body)?;
        Ok(items.is_some_and(|items| !items.is_empty()) || !metadata.r#continue.is_empty())
    }

    /// The status and body of a GET on a path that is no resource.
    pub async fn probe(&self, path: &str, timeout: Duration) -> Result<(u16, String)> {
        let response = self.connection.probe(path.to_owned(), timeout).await?;
        Ok((response.status().as_u16(), String::from_utf8_lossy(response.body()).into_owned()))
    }

    /// Turns a 404 that names no object into what a fresh discovery says of the kind, so that no caller takes it
    /// for the absence of an object.
    pub(crate) async fn explain(&self, resource: &Resource, error: Error) -> Error {
        match &error {
            Error::Api(refusal) if refusal.code == 404 && !names_an_object(refusal.details.as_deref()) => {
                let unexplained = format!("{} answered 404 for a path of {}", self.connection.name, resource.kind);
                self.resolve_afresh(&resource.kind).await.err().unwrap_or(Error::Other(unexplained))
            }
            _ => error,
        }
    }
}

pub(crate) fn names_an_object(details: Option<&str>) -> bool {
    let details = details.and_then(|details| serde_json::from_str::<serde_json::Value>(details).ok());
    details.is_some_and(|details| details["name"].is_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_shrink_until_they_fit_and_grow_back_when_objects_are_small_again() {
        let limits = |from: usize, object_bytes: usize| {
            let next = |limit: &usize| Some(next_limit(*limit, limit * object_bytes));
            std::iter::successors(Some(from), next).take(5).collect::<Vec<_>>()
        };
        assert_eq!(limits(500, 3000), [500; 5]);
        assert_eq!(limits(500, 200_000), [500, 62, 7, 7, 7]);
        assert_eq!(limits(500, 3 << 20), [500, 62, 7, 1, 1]);
        assert_eq!(limits(62, 100), [62, 124, 248, 496, 500]);
        assert!(!is_cut(1, 3 << 20));
    }
}
