//! What each kind of fault needs of the kernel. Injection asks here, and so do the metrics that
//! `faultline doctor` reads, so the two cannot disagree.

use clap::ValueEnum;
use faultline_ledger::Error;
use faultline_proto::{Bandwidth, Impairment};

use super::backend::{self, BackendPreference};
use super::features::{Feature, Features};

/// A node's kernel, and how the daemon was told to use it.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub features: Features,
    pub preference: BackendPreference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Capability {
    NetworkChaos,
    Shaping,
    Bandwidth,
    IncomingShaping,
    ExactShaping,
    Reject,
    Proxies,
    ClientAddresses,
    ConnectionReset,
    Meshes,
    AmbientPorts,
    EndWithDaemon,
}

impl Capability {
    /// Whether most users would count the node as broken without it.
    pub fn is_essential(self) -> bool {
        matches!(self, Self::NetworkChaos | Self::Shaping)
    }

    fn consequence(self) -> &'static str {
        match self {
            Self::NetworkChaos => "no NetworkChaos works",
            Self::Shaping => "nothing can be delayed or shaped",
            Self::Bandwidth => "bandwidth cannot be limited",
            Self::IncomingShaping => "incoming packets can be dropped but not shaped",
            Self::ExactShaping => "jitter, correlation and corruption are less exact",
            Self::Reject => "partitions cannot reject",
            Self::Proxies => "DNSChaos and HTTPChaos do not work",
            Self::ClientAddresses => "under HTTPChaos, a server does not see its client's address",
            Self::ConnectionReset => "HTTPChaos cannot reset existing connections",
            Self::Meshes => "a service mesh is not noticed, so faults on its ports can miss",
            Self::AmbientPorts => "ports and Services are missed under Istio's ambient mode",
            Self::EndWithDaemon => "a killed daemon's faults can last until their lease ends",
        }
    }
}

impl Kernel {
    /// The error says what does not work, and which option the kernel lacks.
    pub fn require(self, capability: Capability) -> Result<(), Error> {
        self.check(capability).map_err(|missing| {
            Error::Unsupported(format!("{}: {missing}", capability.consequence()))
        })
    }

    fn check(self, capability: Capability) -> Result<(), Error> {
        use Feature as F;
        let Self {
            features,
            preference,
        } = self;
        let all = |needed: &[F]| {
            needed
                .iter()
                .try_for_each(|feature| features.require(*feature))
        };
        let shapes = |bandwidth| {
            let impairment = Impairment {
                bandwidth,
                ..Impairment::default()
            };
            backend::choose(preference, features, &impairment).map(drop)
        };
        match capability {
            Capability::NetworkChaos if features.has(F::EgressHook) => all(&[F::Nftables]),
            Capability::NetworkChaos => all(&[F::Nftables, F::BpfFilter]),
            Capability::Shaping => shapes(None),
            Capability::Bandwidth => shapes(Some(Bandwidth::default())),
            Capability::IncomingShaping => all(&[F::Redirect]),
            Capability::ExactShaping => all(&[F::Tap]),
            Capability::Reject => all(&[F::Reject]),
            Capability::Proxies => all(&[F::Nftables, F::Nat]),
            Capability::ClientAddresses => all(&[F::Conntrack]),
            Capability::ConnectionReset => all(&[F::SocketReset]),
            Capability::Meshes => all(&[F::SocketList]),
            // A table that outlived the daemon would let the segments that it takes leave the pod.
            Capability::AmbientPorts => all(&[F::Tap, F::Conntrack, F::OwnedTables]),
            Capability::EndWithDaemon => all(&[F::OwnedTables]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Capability as C, Feature as F, *};

    #[test]
    fn a_missing_feature_matters_only_if_nothing_stands_in_for_it() {
        for (missing, lost) in [
            (&[][..], &[][..]),
            (&[F::Netem, F::Tbf, F::BpfFilter], &[]),
            (&[F::NetdevTables, F::EgressHook], &[]),
            (&[F::EgressHook, F::BpfFilter], &[C::NetworkChaos]),
            (&[F::Redirect], &[C::IncomingShaping]),
            (&[F::Tap], &[C::ExactShaping, C::AmbientPorts]),
            (
                &[F::Tap, F::Netem],
                &[C::Shaping, C::ExactShaping, C::AmbientPorts],
            ),
            (&[F::Nat], &[C::Proxies]),
        ] {
            let features = F::value_variants().iter().copied();
            let kernel = Kernel {
                features: features
                    .filter(|feature| !missing.contains(feature))
                    .collect(),
                preference: BackendPreference::Auto,
            };
            let mut found = C::value_variants().to_vec();
            found.retain(|capability| kernel.require(*capability).is_err());
            assert_eq!(found, lost, "{missing:?}");
        }
    }
}
