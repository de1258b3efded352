//! An entry of `externalTargets`.

use std::net::IpAddr;
use std::num::NonZeroU16;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::inline_schema::schema;
use crate::schema::{rule, unless_stored};

const ADVICE: &str = "must be an address, a CIDR or a host name, with an optional port \
    and no scheme or path, such as 192.0.2.0/24, db.example.com:5432 or [2001:db8::1]:443";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Network(IpNet),
    /// A host name, in lower case and with no trailing dot.
    Host(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct External {
    pub address: Address,
    /// A TCP port.
    pub port: Option<u16>,
}

schema!(External, {
    "type": "string",
    "maxLength": 260,
    "x-kubernetes-validations": [{
        "rule": concat!(
            r"self.matches('^([-\\w.]+|[0-9a-fA-F:.]+(/[0-9]+)?|\\[[0-9a-fA-F:./]+\\])",
            "(:[0-9]+)?$')",
        ),
        "message": ADVICE,
    }],
});

/// The rules for a list of entries. An entry's own rule checks only its shape, and a rule that
/// spares stored values cannot go on the items of a list.
pub(crate) fn external_rules() -> [Value; 2] {
    let ipv4 = r"(N\.){3}N".replace('N', r"(25[0-5]|2[0-4]\d|[01]?\d?\d)");
    let ipv6 = r"(H:){7}H|((H:){6}|(H(:H)*)?::(H:)*)\d+(\.\d+){3}|(H(:H)*)?::(H(:H)*)?"
        .replace('H', r"\w{1,4}");
    let network = format!(r"{ipv4}(/(3[0-2]|[0-2]?\d))?|({ipv6})(/(12[0-8]|1[01]\d|0?\d?\d))?");
    let host = r"([-\w]{1,63}\.)*\d*[-a-zA-Z_][-\w]*\.?";
    let port = r":0*([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])$";
    [
        format!(r"self.all(t, t.matches(r'^(\[?({network})\]?|{host})(:\d+)?$'))"),
        format!(r"self.all(t, !t.matches(r'(^[^:]*|[\]/]\d*):\d+$') || t.matches(r'{port}'))"),
    ]
    .map(|holds| unless_stored(rule(holds, &format!("each {ADVICE}"))))
}

impl TryFrom<String> for External {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // The whole text is tried as an address first, because the last group of a bare IPv6
        // address is not a port.
        if let Some(address) = address(&text) {
            return Ok(Self {
                address,
                port: None,
            });
        }
        let (host, port) = (text.rsplit_once(':'))
            .filter(|(_, port)| !port.starts_with('+'))
            .ok_or(ADVICE)?;
        let port = port.parse::<NonZeroU16>().map_err(|_| ADVICE)?;
        Ok(Self {
            address: address(host).ok_or(ADVICE)?,
            port: Some(port.get()),
        })
    }
}

fn address(text: &str) -> Option<Address> {
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(text);
    if let Ok(network) = bare
        .parse::<IpAddr>()
        .map(|ip| ip.to_canonical().into())
        .or_else(|_| bare.parse::<IpNet>())
    {
        return Some(Address::Network(network.trunc()));
    }
    let host = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // A mistyped address, such as 10.0.0.256, is not a name.
    let ends_in_number = host
        .rsplit('.')
        .next()
        .is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    (host.split('.').all(is_label) && !ends_in_number).then_some(Address::Host(host))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::property_testing::{TEXT_CASES, config, text_from};

    fn read(text: &str) -> Option<(String, Option<u16>)> {
        let External { address, port } = text.to_owned().try_into().ok()?;
        match address {
            Address::Network(network) => Some((network.to_string(), port)),
            Address::Host(host) => Some((host, port)),
        }
    }

    #[test]
    fn reads_addresses_networks_and_names_with_ports() {
        for (text, address, port) in [
            ("192.0.2.1", "192.0.2.1/32", None),
            ("192.0.2.9/24:22", "192.0.2.0/24", Some(22)),
            ("2001:db8::1:80", "2001:db8::1:80/128", None),
            ("[2001:db8::1]:80", "2001:db8::1/128", Some(80)),
            ("2001:db8::/32:443", "2001:db8::/32", Some(443)),
            ("::ffff:192.0.2.1", "192.0.2.1/32", None),
            ("DB.Example.com.:5432", "db.example.com", Some(5432)),
        ] {
            assert_eq!(read(text), Some((address.to_owned(), port)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in [
            "",
            "10.0.0.256",
            "10.0.0",
            "10.0.0.0/33",
            "db:0",
            "db:65536",
            "https://db",
            "db/x",
            "a..b",
            "$(id)",
            "[db]",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    const PIECES: &[&str] = &["1", "10.0.0.", "a", ".", ":", "::", "/", "[", "]", "é"];

    proptest! {
        #![proptest_config(config(TEXT_CASES))]

        #[test]
        fn whatever_is_read_reads_back_the_same(text in text_from(PIECES)) {
            if let Some((address, _)) = read(&text) {
                prop_assert_eq!(read(&address), Some((address.clone(), None)));
            }
        }
    }

    proptest! {
        #![proptest_config(config(1000))]

        #[test]
        fn any_socket_address_is_read_with_its_port(ip: IpAddr, port in 1..=u16::MAX) {
            let text = std::net::SocketAddr::new(ip, port).to_string();
            let network = IpNet::from(ip.to_canonical()).to_string();
            prop_assert_eq!(read(&text), Some((network, Some(port))));
        }
    }
}
