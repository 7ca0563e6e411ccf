//! The routes, and the headers of every answer.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header};
use tokio::sync::Mutex;
use wasmfleet_clusters::Cluster;
use wasmfleet_engine::http::{Handler, Request, response};
use wasmfleet_fleet::Reader;

use crate::Options;
use crate::access::{Access, Admission};
use crate::pages::{self, Page};
use crate::params::Params;

const PLAIN: &str = "text/plain; charset=utf-8";
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Server {
    pub access: Access,
    cluster: Arc<Cluster>,
    options: Options,
    reader: Mutex<Reader>,
    hasher: RandomState,
}

impl Server {
    pub fn new(access: Access, cluster: Arc<Cluster>, options: Options) -> Self {
        let reader = Mutex::new(Reader::watching(cluster.clone(), options.namespace.clone()));
        Self { access, cluster, options, reader, hasher: RandomState::new() }
    }

    async fn route(&self, path: &str, request: &Request) -> Response<String> {
        let asset = |kind, text: &str| response(StatusCode::OK, kind, text.into());
        let params = Params::parse(request.uri().query().unwrap_or_default());
        let page = match path {
            "app.js" => return asset("text/javascript; charset=utf-8", include_str!("../assets/app.js")),
            "style.css" => return asset("text/css; charset=utf-8", include_str!("../assets/style.css")),
            "icon.svg" => return asset("image/svg+xml", include_str!("../assets/icon.svg")),
            "explain" => pages::explain::page(&self.cluster, &params).await,
            _ => self.live_page(path, &params).await,
        };
        let (status, body) = (page.status, page.render(&self.options));
        let tag = format!("\"{:x}\"", self.hasher.hash_one(&body));
        if request.headers().get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
            return response(StatusCode::NOT_MODIFIED, PLAIN, String::new());
        }
        let mut answer = response(status, "text/html; charset=utf-8", body);
        answer.headers_mut().extend(HeaderValue::try_from(tag).map(|tag| (header::ETAG, tag)));
        answer
    }

    async fn live_page(&self, path: &str, params: &Params) -> Page {
        let mut reader = self.reader.lock().await;
        let reading = reader.read();
        match path {
            "" => pages::fleet::page(reading, params).await,
            "placement" => pages::placement::page(reading, params).await,
            "member" => pages::member::page(reading, params).await,
            "modules" => pages::modules::page(reading).await,
            "module" => pages::module::page(reading, params).await,
            "services" => pages::services::page(reading, params).await,
            _ => Page::missing("page", path, String::new(), reading.finish()),
        }
    }
}

impl Handler for Server {
    async fn respond(&self, request: Request) -> Response<String> {
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let mut answer = match self.access.admit(host, request.uri().path()) {
            Admission::Refused(cause) => response(StatusCode::FORBIDDEN, PLAIN, cause.into()),
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                response(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "The dashboard is read-only.".into())
            }
            Admission::Redirect(path) => {
                let mut answer = response(StatusCode::SEE_OTHER, PLAIN, String::new());
                answer.headers_mut().extend(HeaderValue::try_from(path).map(|path| (header::LOCATION, path)));
                answer
            }
            Admission::Granted(path) => self.route(path, &request).await,
        };
        answer.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
        answer
    }
}
