//! Which of the pod's interfaces a fault's rules apply to, and in which direction.

use faultline_ledger::Error;
use faultline_proto::{NetworkFault, Rule};

use super::stage::{InterfaceDirectionId, Stage};
use crate::kernel::links::Link;
use crate::kernel::tc::filters::Direction;

#[derive(Debug)]
pub struct InterfaceDirection<'a> {
    pub direction: Direction,
    pub link: &'a Link,
    pub rules: Vec<&'a Rule>,
}

impl InterfaceDirection<'_> {
    pub fn id(&self) -> InterfaceDirectionId {
        InterfaceDirectionId {
            direction: self.direction,
            link: self.link.index,
        }
    }
}

pub fn select<'a>(
    fault: &'a NetworkFault,
    links: &'a [Link],
) -> Result<Vec<InterfaceDirection<'a>>, Error> {
    let links: Vec<&Link> = links
        .iter()
        .filter(|link| Stage::of_link(&link.name).is_none())
        .collect();
    let is_named = |link: &Link, rule: &Rule| link.name.to_bytes() == rule.device.as_bytes();
    let mut rules = fault.egress.iter().chain(&fault.ingress);
    if let Some(rule) =
        rules.find(|rule| !rule.device.is_empty() && !links.iter().any(|link| is_named(link, rule)))
    {
        let names: Vec<_> = links
            .iter()
            .map(|link| link.name.to_string_lossy())
            .collect();
        return Err(Error::Unsupported(format!(
            "the pod has no interface {:?}; it has {}",
            rule.device,
            names.join(", ")
        )));
    }

    // A link with no address only carries another link's traffic, and a tunnel's traffic also
    // crosses an Ethernet link. Selecting those links too would impair a packet twice.
    let in_use = |link: &Link| link.up && !link.loopback && !link.addresses.is_empty();
    let has_ethernet = links.iter().any(|link| in_use(link) && link.ethernet);
    let is_default = |link: &Link| in_use(link) && link.ethernet == has_ethernet;

    let mut interfaces = Vec::new();
    for (direction, rules) in [
        (Direction::Egress, &fault.egress),
        (Direction::Ingress, &fault.ingress),
    ] {
        for &link in &links {
            let applies = |rule: &&Rule| {
                if rule.device.is_empty() {
                    is_default(link)
                } else {
                    is_named(link, rule)
                }
            };
            let rules: Vec<&Rule> = rules.iter().filter(applies).collect();
            if rules.iter().any(|rule| !rule.spare) {
                interfaces.push(InterfaceDirection {
                    direction,
                    link,
                    rules,
                });
            }
        }
    }
    if interfaces.is_empty() {
        return Err(Error::Unsupported(
            "the pod has no network interface with an address".into(),
        ));
    }
    Ok(interfaces)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn link(name: &CStr) -> Link {
        let addresses = vec![[10, 0, 0, 1].into()];
        Link {
            name: name.into(),
            up: true,
            ethernet: true,
            addresses,
            ..Link::default()
        }
    }

    fn chosen(device: &str, links: &[Link]) -> Result<Vec<String>, String> {
        let fault = NetworkFault {
            egress: vec![Rule {
                device: device.into(),
                ..Rule::default()
            }],
            ..NetworkFault::default()
        };
        let interfaces = select(&fault, links).map_err(|error| error.to_string())?;
        Ok(interfaces
            .iter()
            .map(|interface| interface.link.name.to_string_lossy().into_owned())
            .collect())
    }

    #[test]
    fn finds_the_interfaces_that_carry_each_packet_once() {
        let links = [
            Link {
                loopback: true,
                ethernet: false,
                ..link(c"lo")
            },
            link(c"ens5"),
            link(c"net1"),
            Link {
                addresses: vec![],
                ..link(c"bridge-port")
            },
            Link {
                up: false,
                ..link(c"down0")
            },
            Link {
                ethernet: false,
                ..link(c"wg0")
            },
            link(c"flt0001o2t"),
        ];
        assert_eq!(chosen("", &links).unwrap(), ["ens5", "net1"]);
        assert_eq!(chosen("wg0", &links).unwrap(), ["wg0"]);
        assert_eq!(chosen("", &links[3..]).unwrap(), ["wg0"]);
    }

    #[test]
    fn a_missing_interface_is_an_error_that_lists_the_real_ones() {
        let links = [link(c"eth0"), link(c"net1")];
        assert_eq!(
            chosen("sig1", &links).unwrap_err(),
            r#"the pod has no interface "sig1"; it has eth0, net1"#
        );
        assert_eq!(
            chosen("", &[]).unwrap_err(),
            "the pod has no network interface with an address"
        );
    }
}
