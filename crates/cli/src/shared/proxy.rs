//! Chooses the proxy that kubectl would, where kube's rules differ.

use std::env;
use std::net::IpAddr;

use kube::Config;

/// Respells the proxy variables that kubectl accepts and kube refuses. kube reads them itself, and
/// fails on them before its choice can be changed.
///
/// # Safety
/// No other thread may be running.
#[allow(unsafe_code, reason = "kube takes these only from the environment")]
pub unsafe fn tidy_environment() {
    let tidy = |name: &str, respell: fn(&str) -> String| {
        if let Ok(value) = env::var(name) {
            // SAFETY: the caller has no other thread that could read the environment.
            unsafe { env::set_var(name, respell(&value)) };
        }
    };
    tidy("HTTPS_PROXY", with_scheme);
    tidy("https_proxy", with_scheme);
    tidy("NO_PROXY", without_blanks);
    tidy("no_proxy", without_blanks);
}

fn with_scheme(proxy: &str) -> String {
    if proxy.is_empty() || proxy.contains("://") {
        proxy.into()
    } else {
        format!("http://{proxy}")
    }
}

fn without_blanks(list: &str) -> String {
    let entries = list
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty());
    let entries: Vec<&str> = entries.collect();
    if entries.contains(&"*") {
        "*".into()
    } else {
        entries.join(",")
    }
}

/// The kubeconfig's `proxy-url` always applies. `HTTPS_PROXY` applies only to an HTTPS server on
/// another machine.
pub fn choose(config: &mut Config, proxy_url: Option<&str>) -> anyhow::Result<()> {
    let host = config.cluster_url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    let no_proxy = env::var("NO_PROXY")
        .or(env::var("no_proxy"))
        .unwrap_or_default();
    let is_exempt = names_with_port(
        &no_proxy,
        host,
        config.cluster_url.port_u16().unwrap_or(443),
    );
    if let Some(url) = proxy_url {
        config.proxy_url = Some(url.parse()?);
    } else if is_local || is_exempt || config.cluster_url.scheme_str() == Some("http") {
        config.proxy_url = None;
    }
    Ok(())
}

/// Whether `NO_PROXY` has this host or its domain with this port. kube reads only entries with no port.
fn names_with_port(no_proxy: &str, host: &str, port: u16) -> bool {
    let port = format!(":{port}");
    let mut names = no_proxy
        .split(',')
        .filter_map(|entry| entry.strip_suffix(&port));
    names.any(|name| {
        name == host || host.ends_with(&format!(".{}", name.trim_start_matches(['*', '.'])))
    })
}

/// Names the proxy for an error message, without its password.
pub fn describe(config: &Config) -> String {
    config.proxy_url.as_ref().map_or_else(String::new, |url| {
        let authority = url
            .authority()
            .map(http::uri::Authority::as_str)
            .unwrap_or_default();
        match authority.rsplit_once('@') {
            Some((_, address))
                if url
                    .scheme_str()
                    .is_some_and(|name| name.starts_with("socks")) =>
            {
                format!(" through the SOCKS proxy {address}, to which faultline cannot log in")
            }
            Some((_, address)) => format!(" through the proxy {address}"),
            None => format!(" through the proxy {authority}"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_respelt_without_a_change_of_meaning() {
        assert_eq!(with_scheme("proxy:3128/"), "http://proxy:3128/");
        assert_eq!(with_scheme("socks5://proxy"), "socks5://proxy");
        assert_eq!(with_scheme(""), "");
        assert_eq!(without_blanks(" .corp, ,10.0.0.0/8,"), ".corp,10.0.0.0/8");
        assert_eq!(without_blanks("localhost,*"), "*");
    }

    #[test]
    fn an_exemption_with_a_port_covers_that_port_alone() {
        for (list, host, is_named) in [
            ("other,10.0.0.1:6443", "10.0.0.1", true),
            ("10.0.0.1:443", "10.0.0.1", false),
            ("[fd00::1]:6443", "[fd00::1]", true),
            ("corp:6443", "api.corp", true),
            (".corp:6443", "api.corp", true),
            ("corp:6443", "megacorp", false),
        ] {
            assert_eq!(names_with_port(list, host, 6443), is_named, "{list}");
        }
    }

    #[test]
    fn only_the_kubeconfigs_own_proxy_applies_to_a_local_server() {
        for (server, own, route) in [
            ("https://10.0.0.1", None, " through the proxy env:1"),
            ("https://127.0.0.2:6443", None, ""),
            ("https://[::1]:6443", None, ""),
            ("https://localhost", None, ""),
            ("http://10.0.0.1", None, ""),
            (
                "https://localhost",
                Some("http://me:secret@own:2"),
                " through the proxy own:2",
            ),
        ] {
            let mut config = Config::new(server.parse().unwrap());
            config.proxy_url = "http://env:1".parse().ok();
            choose(&mut config, own).unwrap();
            assert_eq!(describe(&config), route, "{server}");
        }
    }
}
