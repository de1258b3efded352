//! Converts networks to the elements of an interval set, whose intervals may not overlap or touch.

use ipnet::IpNet;

use super::ip_family::IpFamily;

#[derive(Debug, PartialEq, Eq)]
pub struct Bound {
    pub key: Vec<u8>,
    /// The key of an end is the first address after its interval.
    pub is_end: bool,
}

pub fn bounds(family: IpFamily, networks: &[IpNet]) -> Vec<Bound> {
    let mut ranges: Vec<(u128, u128)> = networks
        .iter()
        .filter(|network| IpFamily::of(network) == family)
        .map(|network| match network {
            IpNet::V4(network) => (
                network.network().to_bits().into(),
                network.broadcast().to_bits().into(),
            ),
            IpNet::V6(network) => (network.network().to_bits(), network.broadcast().to_bits()),
        })
        .collect();
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let joined = next.0 <= kept.1.saturating_add(1);
        if joined {
            kept.1 = kept.1.max(next.1);
        }
        joined
    });

    let unused = 16 - family.key().1 as usize;
    let highest = u128::MAX >> (8 * unused);
    let bound = |address: u128, is_end| Bound {
        key: address.to_be_bytes()[unused..].to_vec(),
        is_end,
    };
    ranges
        .into_iter()
        .flat_map(|(first, last)| {
            [
                Some(bound(first, false)),
                (last < highest).then(|| bound(last + 1, true)),
            ]
        })
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_exactly_the_addresses_of_its_networks() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            // The networks are confined to the top of the address space, where they often touch
            // each other and reach the last address.
            let networks: Vec<IpNet> = (0..random.usize(..6))
                .map(|_| {
                    IpNet::new([255, 255, 255, random.u8(..)].into(), random.u8(25..=32)).unwrap()
                })
                .collect();
            let bounds = bounds(IpFamily::V4, &networks);
            assert!(
                bounds.is_sorted_by(|a, b| a.key < b.key && a.is_end != b.is_end),
                "{networks:?}"
            );
            for address in (0..=255).map(|last| [255, 255, 255, last]) {
                let in_set = bounds
                    .iter()
                    .rfind(|bound| bound.key.as_slice() <= &address[..])
                    .is_some_and(|bound| !bound.is_end);
                let in_networks = networks
                    .iter()
                    .any(|network| network.contains(&std::net::IpAddr::from(address)));
                assert_eq!(in_set, in_networks, "{address:?} in {networks:?}");
            }
        }
    }

    #[test]
    fn the_whole_address_space_has_no_end() {
        let networks = [
            "::/0".parse().unwrap(),
            "fd00::1/128".parse().unwrap(),
            "10.0.0.0/8".parse().unwrap(),
        ];
        assert_eq!(
            bounds(IpFamily::V6, &networks),
            [Bound {
                key: vec![0; 16],
                is_end: false
            }]
        );
    }
}
