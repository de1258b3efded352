//! An HTTP client that connects only to addresses that the guard allows, even after a redirect.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::header::{HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::network::Network;
use super::tls;
use crate::runtime::resolver::look_up;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_BYTES: usize = 1 << 20;

pub const UNRESOLVED: &str = "its host name does not resolve";

const USER_AGENT_VALUE: &str = concat!("faultline/", env!("CARGO_PKG_VERSION"));

pub struct Request {
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub reads_body: bool,
    /// The client to use in place of the one that trusts the public CAs.
    pub tls: Option<TlsConnector>,
}

/// One namespace's shares of what requests use.
pub struct Limits {
    pub lookups: Arc<Semaphore>,
    /// A permit for each byte of the bodies that are being read.
    pub body_bytes: Arc<Semaphore>,
}

pub struct Response {
    pub status: StatusCode,
    location: Option<String>,
    /// The first MiB of the body, or nothing if the request did not ask to read the body.
    pub body: Vec<u8>,
}

/// Sends the request and follows redirects. An error never quotes anything that a server sent,
/// because errors appear in statuses.
pub async fn fetch(
    mut request: Request,
    network: &dyn Network,
    limits: &Limits,
    allows: impl Fn(IpAddr) -> bool,
) -> Result<Response, String> {
    for redirects in 0..=MAX_REDIRECTS {
        let response = match connect_and_send(&request, network, limits, &allows).await {
            Err(why) if redirects > 0 && why == UNRESOLVED => {
                return Err("it redirects to a host name that does not resolve".into());
            }
            sent => sent?,
        };
        let Some(location) = response
            .location
            .as_ref()
            .filter(|_| response.status.is_redirection())
        else {
            return Ok(response);
        };
        let url = request
            .url
            .join(location)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("it redirects to no HTTP URL")?;
        // The headers may hold credentials, so they are not sent to another origin.
        if url.origin() != request.url.origin() {
            request.headers.clear();
        }
        if ![
            StatusCode::TEMPORARY_REDIRECT,
            StatusCode::PERMANENT_REDIRECT,
        ]
        .contains(&response.status)
        {
            request.method = Method::GET;
            request.body = Bytes::new();
        }
        request.url = url;
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times"))
}

async fn connect_and_send(
    request: &Request,
    network: &dyn Network,
    limits: &Limits,
    allows: impl Fn(IpAddr) -> bool,
) -> Result<Response, String> {
    let host = request
        .url
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_owned();
    let found = if let Ok(address) = host.parse() {
        vec![address]
    } else {
        let permit = limits.lookups.clone().acquire_owned().await.ok();
        look_up(host.clone(), permit)
            .await
            .map_err(|_| UNRESOLVED)?
    };
    let port = request.url.port_or_known_default().unwrap_or(80);
    let addresses: Vec<SocketAddr> = found.into_iter().map(|ip| (ip, port).into()).collect();
    if !addresses.iter().all(|address| allows(address.ip())) {
        return Err("it leads to a loopback or link-local address, \
                    which safety.allowLocalProbes would allow"
            .into());
    }
    let stream = network
        .connect(addresses)
        .await
        .map_err(|error| format!("cannot connect: {}", error.kind()))?;
    if request.url.scheme() == "http" {
        return send(request, limits, stream).await;
    }
    let (client, name) = (request.tls.as_ref().or(tls::PUBLIC.as_ref()))
        .zip(host.try_into().ok())
        .ok_or("its host is no name that TLS can check")?;
    send(
        request,
        limits,
        client
            .connect(name, stream)
            .await
            .map_err(|error| tls::explain(&error))?,
    )
    .await
}

async fn send(
    request: &Request,
    limits: &Limits,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<Response, String> {
    const PROTOCOL_ERROR: &str = "the server broke off, or does not speak HTTP";
    const OVER_SHARE: &str = "its namespace's probes are already reading 16 MiB of bodies";
    let builder = http::Request::builder()
        .method(&request.method)
        .uri(&request.url[Position::BeforePath..Position::AfterQuery]);
    let mut outgoing = builder
        .header(
            HOST,
            &request.url[Position::BeforeHost..Position::AfterPort],
        )
        .header(USER_AGENT, USER_AGENT_VALUE)
        .body(Full::new(request.body.clone()))
        .map_err(|_| "its URL is invalid")?;
    outgoing.headers_mut().extend(request.headers.clone());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(|_| PROTOCOL_ERROR)?;
    let exchange = async {
        let (head, mut frames) = sender
            .send_request(outgoing)
            .await
            .map_err(|_| PROTOCOL_ERROR)?
            .into_parts();
        let mut body = Vec::new();
        let mut permits = limits
            .body_bytes
            .try_acquire_many(0)
            .map_err(|_| OVER_SHARE)?;
        while request.reads_body
            && body.len() < MAX_BODY_BYTES
            && let Some(frame) = frames.frame().await
        {
            let data = frame
                .map_err(|_| PROTOCOL_ERROR)?
                .into_data()
                .unwrap_or_default();
            let length = data.len().try_into().unwrap_or(u32::MAX);
            permits.merge(
                limits
                    .body_bytes
                    .try_acquire_many(length)
                    .map_err(|_| OVER_SHARE)?,
            );
            body.extend(data);
        }
        body.truncate(MAX_BODY_BYTES);
        let location = head
            .headers
            .get(LOCATION)
            .and_then(|location| location.to_str().ok())
            .map(str::to_owned);
        Ok::<_, String>(Response {
            status: head.status,
            location,
            body,
        })
    };
    // The connection may end before its last bytes have been read, so its end is not a result.
    let drive_connection = async {
        _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        response = exchange => response,
        never = drive_connection => never,
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use axum::Router;
    use axum::body::Body;
    use axum::response::Redirect;
    use axum::routing::get;
    use tokio::net::TcpListener;

    use super::*;
    use crate::probes::TcpNetwork;

    async fn serve(ip: &str, routes: Router) -> String {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        url
    }

    async fn fetch(request: Request, allows: impl Fn(IpAddr) -> bool) -> Result<Response, String> {
        let limits = Limits {
            lookups: Semaphore::new(1).into(),
            body_bytes: Semaphore::new(2 * MAX_BODY_BYTES).into(),
        };
        super::fetch(request, &TcpNetwork, &limits, allows).await
    }

    fn request(url: &str) -> Request {
        let headers =
            HeaderMap::from_iter([(http::header::AUTHORIZATION, "secret".parse().unwrap())]);
        Request {
            url: url.parse().unwrap(),
            method: Method::GET,
            headers,
            body: Bytes::new(),
            reads_body: true,
            tls: None,
        }
    }

    #[tokio::test]
    async fn a_redirect_is_guarded_too_and_carries_no_header_to_another_server() {
        static VISITS: AtomicUsize = AtomicUsize::new(0);
        let echo_authorization = async |headers: HeaderMap| {
            VISITS.fetch_add(1, Ordering::Relaxed);
            headers.contains_key("authorization").to_string()
        };
        let inner = serve(
            "127.0.0.2",
            Router::new().route("/", get(echo_authorization)),
        )
        .await;
        let redirect = Redirect::temporary(&inner);
        let outer = serve(
            "127.0.0.1",
            Router::new().route("/", get(async move || redirect)),
        )
        .await;

        let refused = fetch(request(&outer), |address| {
            address == IpAddr::from([127, 0, 0, 1])
        })
        .await;
        assert!(refused.err().unwrap().contains("safety.allowLocalProbes"));
        assert_eq!(VISITS.load(Ordering::Relaxed), 0);
        assert_eq!(
            fetch(request(&outer), |_| true).await.unwrap().body,
            b"false"
        );
        assert_eq!(
            fetch(request(&inner), |_| true).await.unwrap().body,
            b"true"
        );
    }

    #[tokio::test]
    async fn an_endless_body_and_an_endless_redirect_are_cut_off() {
        let endless = async || {
            Body::from_stream(futures::stream::repeat(Ok::<_, Infallible>(
                Bytes::from_static(&[0; 4096]),
            )))
        };
        let routes = Router::new()
            .route("/", get(endless))
            .route("/loop", get(async || Redirect::to("/loop")));
        let url = serve("127.0.0.1", routes).await;
        assert_eq!(
            fetch(request(&url), |_| true).await.unwrap().body.len(),
            MAX_BODY_BYTES
        );
        assert_eq!(
            fetch(request(&(url + "loop")), |_| true)
                .await
                .err()
                .unwrap(),
            "it redirects more than 10 times"
        );
    }
}
