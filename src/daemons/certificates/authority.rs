//! Rotates the certificate authorities (CAs) and issues certificates, with no I/O.
//!
//! The controller and the daemons trust the previous, the current and the next CA, and the current
//! CA signs. They can therefore load a rotation in any order, however long the kubelet takes to
//! deliver it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use chrono::{DateTime, Datelike};
use faultline_api::values::Time;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

const DAY: i64 = 24 * 60 * 60;
const ROTATE_AFTER: Duration = Duration::from_hours(30 * 24);
const VALID_DAYS: i64 = 90;
/// The Secret's key for the time of the last rotation. Removing the key rotates the CAs at once.
const ROTATED_AT: &str = "rotated-at";
const TRUSTED: [&str; 3] = ["previous.crt", "ca.crt", "next.crt"];

/// The contents of a Secret or a folder, by file name.
pub type Files = BTreeMap<String, String>;

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "Faultline CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Returns the CA files that should replace `stored`, or `None` if no rotation is due.
pub fn rotate(stored: &Files, now: Time) -> anyhow::Result<Option<Files>> {
    let pair = |name: &str| {
        let key = stored
            .get(&format!("{name}.key"))
            .filter(|key| KeyPair::from_pem(key).is_ok())?;
        Some((stored.get(&format!("{name}.crt"))?.clone(), key.clone()))
    };
    let rotated_at = stored
        .get(ROTATED_AT)
        .and_then(|time| Time::try_from(time.clone()).ok());
    if pair("ca").is_some() && rotated_at.is_some_and(|time| now.since(time) < ROTATE_AFTER) {
        return Ok(None);
    }
    let generate = || -> anyhow::Result<(String, String)> {
        let key = KeyPair::generate()?;
        Ok((ca_params().self_signed(&key)?.pem(), key.serialize_pem()))
    };
    let (ca_crt, ca_key) = pair("next").map_or_else(generate, Ok)?;
    let (next_crt, next_key) = generate()?;
    let previous = pair("ca").map(|(certificate, _)| ("previous.crt", certificate));
    let files = [
        ("ca.crt", ca_crt),
        ("ca.key", ca_key),
        ("next.crt", next_crt),
        ("next.key", next_key),
        (ROTATED_AT, now.to_string()),
    ];
    Ok(Some(
        files
            .into_iter()
            .chain(previous)
            .map(|(name, text)| (name.to_owned(), text))
            .collect(),
    ))
}

/// Returns the certificates of all trusted CAs as one PEM text.
pub fn bundle(authorities: &Files) -> String {
    TRUSTED
        .iter()
        .filter_map(|name| authorities.get(*name))
        .map(String::as_str)
        .collect()
}

/// Issues `tls.crt` and `tls.key` for one purpose, along with a `ca.crt` that holds every trusted
/// CA.
pub fn issue(
    authorities: &Files,
    name: &str,
    purpose: ExtendedKeyUsagePurpose,
    now: Time,
) -> anyhow::Result<Files> {
    let date = |days: i64| -> anyhow::Result<_> {
        let date = DateTime::from_timestamp(now.second() + days * DAY, 0)
            .context("the clock is out of range")?;
        Ok(rcgen::date_time_ymd(
            date.year(),
            date.month().try_into()?,
            date.day().try_into()?,
        ))
    };
    let mut params = CertificateParams::new([name.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.extended_key_usages = vec![purpose];
    // The certificate is valid from yesterday, because a node's clock may be behind.
    params.not_before = date(-1)?;
    params.not_after = date(VALID_DAYS)?;
    let issuer = Issuer::new(
        ca_params(),
        KeyPair::from_pem(authorities.get("ca.key").context("there is no ca.key")?)?,
    );
    let key = KeyPair::generate()?;
    let files = [
        ("ca.crt", bundle(authorities)),
        ("tls.crt", params.signed_by(&key, &issuer)?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    Ok(files
        .into_iter()
        .map(|(name, text)| (name.to_owned(), text))
        .collect())
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;

    use super::*;

    #[test]
    fn neighbouring_generations_trust_each_other_and_older_ones_are_dropped() {
        let mut generations = vec![rotate(&Files::new(), at(0)).unwrap().unwrap()];
        assert_eq!(rotate(&generations[0], at(29 * DAY)).unwrap(), None);
        for month in 1..3 {
            generations.push(
                rotate(generations.last().unwrap(), at(month * 30 * DAY))
                    .unwrap()
                    .unwrap(),
            );
        }
        for (truster, trusting) in generations.iter().enumerate() {
            for (signer, signing) in generations.iter().enumerate() {
                assert_eq!(
                    bundle(trusting).contains(&signing["ca.crt"]),
                    truster.abs_diff(signer) <= 1
                );
            }
        }
    }

    #[test]
    fn a_damaged_authority_is_replaced() {
        let mut stored = rotate(&Files::new(), at(0)).unwrap().unwrap();
        stored.insert("ca.key".into(), "damaged".into());
        let repaired = rotate(&stored, at(1)).unwrap().unwrap();
        assert_eq!(
            (&repaired["ca.crt"], repaired.get("previous.crt")),
            (&stored["next.crt"], None)
        );
    }
}
