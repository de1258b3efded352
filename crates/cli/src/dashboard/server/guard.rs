//! Decides which requests come from the user's own dashboard.
//!
//! Other users of the machine can reach the port, and any page in the browser can send to it.
//!
//! - The token keeps both out. It is in the path, because a cookie would also be sent to every
//!   other port of 127.0.0.1.
//! - The check of `Host` stops a page whose own name has been pointed at 127.0.0.1.
//! - The check of `Origin` stops a page that has learned the token.

use std::cell::Cell;

use anyhow::anyhow;
use http::Method;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use subtle::ConstantTimeEq;

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

#[derive(Debug, PartialEq)]
pub enum Admission<'a> {
    /// The path after the token.
    Path(&'a str),
    /// The browser that the dashboard has opened is to be given the token.
    Launch,
    Refused(&'static str),
}

pub struct Guard {
    token: String,
    /// Works once. Other users can read the browser's command line, so the token must stay off it.
    launch_token: String,
    is_launched: Cell<bool>,
}

fn random_token() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    getrandom::getrandom(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

impl Guard {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            token: random_token()?,
            launch_token: random_token()?,
            is_launched: Cell::new(false),
        })
    }

    pub fn base(&self) -> String {
        format!("/{}/", self.token)
    }

    pub fn launch_path(&self) -> String {
        format!("/{}", self.launch_token)
    }

    pub fn admit<'a>(&self, request: &'a Parts) -> Admission<'a> {
        let header = |name| {
            request
                .headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = header(HOST).unwrap_or_default();
        // Any port will do, so that `ssh -L` can forward from another.
        if !host
            .parse::<Authority>()
            .is_ok_and(|host| LOOPBACK_NAMES.contains(&host.host()))
        {
            return Admission::Refused("The dashboard answers only as 127.0.0.1 or localhost.");
        }
        // Browsers leave the origin out of a GET from the same origin, and out of nothing else here.
        let is_own = header(ORIGIN).map_or(request.method == Method::GET, |origin| {
            origin.strip_prefix("http://") == Some(host)
        });
        if !is_own {
            return Admission::Refused("The dashboard takes requests only from its own pages.");
        }
        let path = request.uri.path().trim_start_matches('/');
        let (given, rest) = path.split_once('/').unwrap_or((path, ""));
        let is = |token: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
        if is(&self.token) {
            Admission::Path(rest)
        } else if is(&self.launch_token) && !self.is_launched.replace(true) {
            Admission::Launch
        } else {
            Admission::Refused(
                "Open the URL that faultline dashboard has printed. Each start has a new one.",
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(method: &str, path: &str, host: &str, origin: &str) -> Parts {
        let mut request = http::Request::builder().method(method).uri(path);
        for (name, value) in [(HOST, host), (ORIGIN, origin)] {
            if !value.is_empty() {
                request = request.header(name, value);
            }
        }
        request.body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_request_needs_the_token_a_loopback_host_and_its_own_origin() {
        let guard = Guard::new().unwrap();
        let path = format!("{}halt", guard.base());
        let cut = format!("/{}/halt", &guard.token[..31]);
        let foreign = format!("{}halt", Guard::new().unwrap().base());
        for (method, path, host, origin, is_admitted) in [
            ("GET", &*path, "127.0.0.1:1", "", true),
            ("POST", &path, "localhost:2", "http://localhost:2", true),
            ("POST", &path, "127.0.0.1:1", "", false),
            ("POST", &path, "127.0.0.1:1", "null", false),
            ("POST", &path, "127.0.0.1:1", "http://127.0.0.1:2", false),
            ("GET", &path, "127.0.0.1:1", "http://other.test", false),
            ("POST", &path, "other.test:1", "http://other.test:1", false),
            ("GET", &path, "127.0.0.1.other.test", "", false),
            ("GET", &path, "", "", false),
            ("GET", "/halt", "127.0.0.1:1", "", false),
            ("GET", "//halt", "127.0.0.1:1", "", false),
            ("GET", &cut, "127.0.0.1:1", "", false),
            ("GET", &foreign, "127.0.0.1:1", "", false),
        ] {
            let request = request(method, path, host, origin);
            let found = guard.admit(&request) == Admission::Path("halt");
            assert_eq!(found, is_admitted, "{method} {path} {host} {origin}");
        }
    }

    #[test]
    fn the_browsers_command_line_opens_the_dashboard_only_once() {
        let guard = Guard::new().unwrap();
        let launch = request("GET", &guard.launch_path(), "127.0.0.1:1", "");
        assert_eq!(guard.admit(&launch), Admission::Launch);
        assert!(matches!(guard.admit(&launch), Admission::Refused(_)));
    }
}
