//! One HTTP connection: its limits, who the client is, and what every answer carries.
//!
//! Paths hold secrets, so none is logged.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pepsi_pipeline::PublicUrl;
use pepsi_web::console::USER_PAGES_PATH;
use pepsi_web::page::{self, Refusal};
use pepsi_web::{Client, PathPrefix};
use tokio::time::{sleep, timeout};

use super::Shared;
use super::config::Listener;
use crate::limiter::Permit;
use crate::socket::Stream;

const MAX_HEADER_SIZE: usize = 32 << 10;

/// A handler may set one of these otherwise.
const SECURITY_FIELDS: &[(&str, &str)] = &[
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("x-robots-tag", "noindex, nofollow"),
];

const BUSY: Refusal =
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests at once. Try again shortly.");
const TOO_LARGE: Refusal =
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "That was too long. Go back and shorten it.");
const TOO_SLOW: Refusal =
    Refusal::new(StatusCode::REQUEST_TIMEOUT, "The request took too long to arrive.");

struct Connection {
    peer: Option<IpAddr>,
    listener: Arc<Listener>,
    shared: Arc<Shared>,
    _permit: Permit,
}

/// A client over the limits is hung up on, since a polite answer would cost a TLS handshake.
pub async fn serve(
    mut stream: Stream,
    peer: Option<IpAddr>,
    listener: Arc<Listener>,
    shared: Arc<Shared>,
) {
    let limits = listener.limits;
    let stop = shared.stop.clone();
    let client = peer.filter(|_| !listener.is_proxy(peer));
    let most = limits.max_connections.get();
    let most_each = limits.max_connections_per_client.get();
    let Ok(_permit) = shared.behind(&listener).connections.acquire(client, most, most_each) else {
        return;
    };
    if let Some(tls) = &listener.tls {
        let handshake = timeout(limits.request_timeout, tls.accept(stream));
        let Some(Ok(Ok((secure, _)))) = stop.run_until_cancelled(handshake).await else { return };
        stream = Box::new(secure);
    }

    let connection = Arc::new(Connection { peer, listener, shared, _permit });
    let service = service_fn(|request| {
        let connection = connection.clone();
        async move {
            let answer = connection.clone().answer(request).await;
            Ok::<_, Infallible>(connection.finish(answer.into_response()))
        }
    });
    let mut http = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.request_timeout)
            .max_buf_size(MAX_HEADER_SIZE)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        _ = &mut http => return,
        () = stop.cancelled() => {}
        () = sleep(limits.request_timeout) => {}
    }
    // It takes no further request, so that a busy client cannot keep its place for ever.
    http.as_mut().graceful_shutdown();
    let _ = timeout(limits.download_timeout, http).await;
}

impl Connection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Refusal> {
        let limits = self.listener.limits;
        let (mut head, body) = request.into_parts();
        let most = limits.max_connections_per_client.get();
        let acquire = |client| {
            self.shared.behind(&self.listener).forwarded.acquire(Some(client), usize::MAX, most)
        };
        let client = forwarded_client(&head.headers, self.peer, |hop| self.listener.is_proxy(hop));
        let permit = client.map(acquire).transpose().map_err(|_| BUSY)?;

        let limit = usize::try_from(limits.max_request_size.0).unwrap_or(usize::MAX);
        let body = timeout(limits.request_timeout, to_bytes(Body::new(body), limit)).await;
        let body = body.map_err(|_| TOO_SLOW)?.map_err(|_| TOO_LARGE)?;
        if let Some(uri) = without_prefix(&head.uri, self.prefix()) {
            head.uri = uri;
        }
        head.extensions.insert(PathPrefix(self.prefix().into()));
        head.extensions.insert(self.listener.mta_sts.clone());
        let is_forwarded_https = self.listener.is_proxy(self.peer)
            && head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let is_https = self.listener.tls.is_some() || is_forwarded_https;
        let is_proxied = self.listener.is_proxy(self.peer)
            || ["forwarded", "x-forwarded-for"].iter().any(|it| head.headers.contains_key(*it));
        head.extensions.insert(Client { address: client.or(self.peer), is_https, is_proxied });
        if let Some(options) = &self.listener.console {
            head.extensions.insert(options.clone());
        }
        let mut router = self.shared.behind(&self.listener).router.clone();
        // A password must not cross the Internet in the clear.
        if let Some(options) = self.listener.user_pages.as_ref().filter(|_| is_https) {
            let prefix = format!("{}{USER_PAGES_PATH}", self.prefix());
            if head.uri.path() == USER_PAGES_PATH {
                return Ok(Redirect::to(&format!("{prefix}/")).into_response());
            }
            if let Some(uri) = without_prefix(&head.uri, USER_PAGES_PATH) {
                head.uri = uri;
                head.extensions.insert(PathPrefix(prefix));
                head.extensions.insert(options.clone());
                router = self.shared.user_pages.clone();
            }
        }

        // In a task of its own, so that a client that hangs up cannot stop a handler halfway.
        let handler = self.shared.tasks.clone().spawn(async move {
            let _permit = permit;
            let router = TowerToHyperService::new(router);
            router.call(Request::from_parts(head, Body::from(body))).await
        });
        let Ok(response) = timeout(limits.request_timeout, handler).await??;
        Ok(response)
    }

    fn finish(&self, mut response: Response) -> Response {
        page::render(&mut response, self.prefix());
        let fields = response.headers_mut();
        for (name, value) in SECURITY_FIELDS {
            fields.entry(*name).or_insert(HeaderValue::from_static(value));
        }
        if self.listener.tls.is_some() {
            let a_year = HeaderValue::from_static("max-age=31536000");
            fields.insert("strict-transport-security", a_year);
        }
        response
    }

    fn prefix(&self) -> &str {
        self.listener.public_url.as_ref().map_or("", PublicUrl::prefix)
    }
}

/// The nearest hop that is no proxy of ours, if `peer` is one. What lies beyond it is hearsay.
fn forwarded_client(
    fields: &HeaderMap,
    peer: Option<IpAddr>,
    is_proxy: impl Fn(Option<IpAddr>) -> bool,
) -> Option<IpAddr> {
    let lists = fields.get_all("x-forwarded-for").iter().rev().filter(|_| is_proxy(peer));
    let hops = lists.flat_map(|list| list.to_str().unwrap_or_default().rsplit(','));
    let addresses = hops.map_while(|hop| hop.trim().parse::<IpAddr>().ok());
    addresses.map(|hop| hop.to_canonical()).find(|hop| !is_proxy(Some(*hop)))
}

/// `None` for a path that lacks the prefix, as when a proxy has taken it off.
fn without_prefix(uri: &Uri, prefix: &str) -> Option<Uri> {
    let rest = uri.path_and_query()?.as_str().strip_prefix(prefix)?;
    rest.starts_with('/').then(|| rest.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_proxy_names_the_client() {
        let client = |peer: &str, list| {
            let mut fields = HeaderMap::new();
            fields.insert("x-forwarded-for", HeaderValue::from_static(list));
            let is_proxy = |hop: Option<IpAddr>| hop.is_none_or(|hop| hop.is_loopback());
            forwarded_client(&fields, peer.parse().ok(), is_proxy).map(|ip| ip.to_string())
        };
        let chain = "198.51.100.1, 192.0.2.7, 127.0.0.2";
        assert_eq!(client("127.0.0.1", chain).as_deref(), Some("192.0.2.7"));
        assert_eq!(client("unix", chain).as_deref(), Some("192.0.2.7"));
        assert_eq!(client("192.0.2.9", chain), None);
        assert_eq!(client("127.0.0.1", "198.51.100.1, unknown"), None);
    }
}
