//! Chooses what impairs a fault's packets: nftables alone, netem or the relay.

use faultline_ledger::Error;
use faultline_proto::Impairment;

use super::features::{Feature, Features};
use super::netem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BackendPreference {
    Auto,
    Netem,
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    Netem,
    Relay,
}

/// Returns the probability of loss if nftables can apply the impairment with no shaper. That is so
/// for a total loss, and for an uncorrelated loss with nothing else.
pub fn plain_loss(impairment: &Impairment) -> Option<f64> {
    let loss = impairment.loss?;
    let alone = *impairment
        == Impairment {
            loss: Some(loss),
            ..Impairment::default()
        };
    (loss.probability >= 1.0 || (alone && loss.correlation == 0.0)).then_some(loss.probability)
}

/// Returns the back end to use, and a caveat if that back end cannot do exactly what is asked.
pub fn choose(
    preference: BackendPreference,
    features: Features,
    impairment: &Impairment,
) -> Result<(Backend, String), Error> {
    let qdisc = if impairment.bandwidth.is_some() {
        Feature::Tbf
    } else {
        Feature::Netem
    };
    let limitation = netem::limitation(impairment);
    let netem = || {
        features
            .require(qdisc)
            .map(|()| (Backend::Netem, limitation.unwrap_or_default().to_owned()))
    };
    let relay = || {
        features
            .require(Feature::Tap)
            .map(|()| (Backend::Relay, String::new()))
    };
    match preference {
        BackendPreference::Netem => netem(),
        BackendPreference::Relay => relay(),
        // A kernel with tbf but no netem uses the relay for everything, so that one node does not
        // mix the behaviours of two back ends.
        BackendPreference::Auto
            if features.has(Feature::Netem) && features.has(qdisc) && limitation.is_none() =>
        {
            netem()
        }
        BackendPreference::Auto => relay().or_else(|_| netem()).map_err(|_| {
            Error::Unsupported(format!(
                "the kernel lacks both {} and {}",
                qdisc.describe(),
                Feature::Tap.describe()
            ))
        }),
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::{Bandwidth, Chance, Delay};

    use super::{Feature as F, *};

    #[test]
    fn picks_the_back_end_that_is_exact() {
        let delay = Impairment {
            delay: Some(Delay::default()),
            ..Impairment::default()
        };
        let bursts = Impairment {
            duplicate: Some(Chance {
                probability: 0.1,
                correlation: 0.5,
            }),
            ..Impairment::default()
        };
        let corrupt = Impairment {
            corrupt: Some(Chance {
                probability: 0.1,
                correlation: 0.0,
            }),
            ..Impairment::default()
        };
        let bandwidth = Impairment {
            bandwidth: Some(Bandwidth::default()),
            ..Impairment::default()
        };
        let all = &[F::Netem, F::Tbf, F::Tap][..];
        for (preference, features, impairment, backend, falls_short) in [
            (BackendPreference::Auto, all, delay, Backend::Netem, false),
            (
                BackendPreference::Auto,
                all,
                bandwidth,
                Backend::Netem,
                false,
            ),
            (BackendPreference::Auto, all, bursts, Backend::Relay, false),
            (BackendPreference::Auto, all, corrupt, Backend::Relay, false),
            (
                BackendPreference::Auto,
                &[F::Tap, F::Tbf],
                bandwidth,
                Backend::Relay,
                false,
            ),
            (
                BackendPreference::Auto,
                &[F::Tbf],
                bandwidth,
                Backend::Netem,
                false,
            ),
            (
                BackendPreference::Auto,
                &[F::Netem],
                bursts,
                Backend::Netem,
                true,
            ),
            (BackendPreference::Netem, all, bursts, Backend::Netem, true),
            (BackendPreference::Relay, all, delay, Backend::Relay, false),
        ] {
            let (chosen, caveat) =
                choose(preference, features.iter().copied().collect(), &impairment).unwrap();
            assert_eq!(
                (chosen, !caveat.is_empty()),
                (backend, falls_short),
                "{preference:?} {features:?} {impairment:?}"
            );
        }
    }

    #[test]
    fn names_what_the_kernel_lacks() {
        let error = |preference| {
            choose(preference, Features::from_iter([]), &Impairment::default())
                .unwrap_err()
                .to_string()
        };
        assert!(
            error(BackendPreference::Auto).contains("CONFIG_NET_SCH_NETEM")
                && error(BackendPreference::Auto).contains("CONFIG_TUN")
        );
        assert!(error(BackendPreference::Relay).contains("CONFIG_TUN"));
    }
}
