//! Decides which HTTP messages a fault matches.

use anyhow::Context;
use faultline_proto::{HttpFault, HttpMatch, HttpResponse, Pair};
use http::header::{HeaderName, HeaderValue};
use wildmatch::WildMatch;

use super::edit::Edit;
use super::head::{Head, METHOD, Reply, TARGET, Target};
use super::tls::TlsInterceptor;

/// The kubelet's HTTP and gRPC probes have a `User-Agent` that starts with this.
const KUBELET: &[u8] = b"kube-probe/";

pub struct HttpRule {
    pub port: u16,
    pub on_response: bool,
    pub abort: bool,
    pub delay: u64,
    pub respond: Option<Reply>,
    pub edit: Edit,
    pub resets_existing: bool,
    pub tls: Option<TlsInterceptor>,
    when: HttpMatch,
    path: WildMatch,
}

fn has_all(head: &Head, wanted: &[Pair]) -> bool {
    // HTTP/2 carries the host outside the headers.
    let has = |name: &str, pair: &Pair| head.all(name).any(|value| value == pair.value.as_bytes());
    wanted.iter().all(|pair| {
        has(&pair.name, pair) || (pair.name.eq_ignore_ascii_case("host") && has(":authority", pair))
    })
}

/// Fails if a header could not be sent as it is.
pub fn check_headers(headers: &[Pair]) -> anyhow::Result<()> {
    for header in headers {
        header.name.parse::<HeaderName>()?;
        header.value.parse::<HeaderValue>()?;
    }
    Ok(())
}

fn reply(response: &HttpResponse) -> anyhow::Result<Reply> {
    check_headers(&response.headers)?;
    let mut head = Head::response(response.code.try_into()?);
    for header in &response.headers {
        head.append(&header.name, header.value.clone());
    }
    Ok(Reply::new(head, response.body.clone().into()))
}

impl HttpRule {
    pub fn new(fault: &HttpFault) -> anyhow::Result<Self> {
        let when = fault.when.clone().unwrap_or_default();
        let tls = fault.tls.as_ref().map(TlsInterceptor::new).transpose();
        Ok(Self {
            port: fault.port.try_into()?,
            on_response: fault.on_response,
            abort: fault.abort,
            delay: fault.delay,
            respond: fault.respond.as_ref().map(reply).transpose()?,
            edit: Edit::new(fault.edit.clone().unwrap_or_default())?,
            resets_existing: fault.reset_existing,
            tls: tls.context("cannot use the Secret in spec.tls")?,
            path: WildMatch::new(if when.path.is_empty() {
                "*"
            } else {
                &when.path
            }),
            when,
        })
    }

    /// Whether a request can match, going by its method and target alone.
    pub fn may_match(&self, request: &Head) -> bool {
        let path = match Target::of(request.get(TARGET)) {
            Target { path: [], .. } => b"/",
            Target { path, .. } => path,
        };
        self.path.matches(&String::from_utf8_lossy(path))
            && (self.when.method.is_empty() || request.get(METHOD) == self.when.method.as_bytes())
    }

    pub fn matches_request(&self, request: &Head) -> bool {
        let is_exempt =
            self.when.except_kubelet_probes && request.get("user-agent").starts_with(KUBELET);
        !is_exempt
            && self.may_match(request)
            && has_all(request, &self.when.request_headers)
            && fastrand::f64() < self.when.probability
    }

    /// Whether the fault applies to this response, given that its request matched.
    pub fn matches_response(&self, response: &Head) -> bool {
        self.on_response
            && !response.is_interim()
            && [0, response.status().into()].contains(&self.when.code)
            && has_all(response, &self.when.response_headers)
    }
}
