//! Rotates the certificate authorities (CAs) and issues certificates, with no I/O.
//!
//! The controller and the daemons trust the previous, the current and the next CA, and the current
//! CA signs. They can therefore load a rotation in any order, however long the kubelet takes to
//! deliver it.

use std::time::Duration;

use anyhow::Context;
use chrono::{DateTime, Datelike};
use faultline_api::values::Time;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::validity::{self, Files};

const DAY: i64 = 24 * 60 * 60;
const ROTATE_AFTER: Duration = Duration::from_hours(30 * 24);
const VALID_DAYS: i64 = 90;
/// The Secret's key for the time of the last rotation. Removing the key rotates the CAs at once.
const ROTATED_AT: &str = "rotated-at";
const TRUSTED: [&str; 3] = ["previous.crt", "ca.crt", "next.crt"];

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
        let certificate = stored.get(&format!("{name}.crt"))?.clone();
        let key = stored.get(&format!("{name}.key"))?.clone();
        can_sign(&certificate, &key, now).then_some((certificate, key))
    };
    let rotated_at = stored
        .get(ROTATED_AT)
        .and_then(|time| Time::try_from(time.clone()).ok());
    // A time far in the future would put the rotation off until the certificates had expired.
    let is_recent = |time: Time| now.since(time).max(time.since(now)) < ROTATE_AFTER;
    if pair("ca").is_some() && rotated_at.is_some_and(is_recent) && pair("next").is_some() {
        return Ok(None);
    }
    let generate = || -> anyhow::Result<(String, String)> {
        let key = KeyPair::generate()?;
        Ok((ca_params().self_signed(&key)?.pem(), key.serialize_pem()))
    };
    // If only the next CA is damaged, the current one goes on signing, since every daemon trusts
    // it.
    let (signer, previous) = match (pair("ca"), pair("next")) {
        (current, Some(next)) => (next, current.map(|(certificate, _)| certificate)),
        (Some(current), None) => (current, stored.get("previous.crt").cloned()),
        (None, None) => (generate()?, None),
    };
    let (ca_crt, ca_key) = signer;
    let (next_crt, next_key) = generate()?;
    let previous = previous.map(|certificate| ("previous.crt", certificate));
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

/// Whether the key issues certificates that those who trust `certificate` accept.
fn can_sign(certificate: &str, key: &str, now: Time) -> bool {
    const NAME: &str = "test.faultline";
    let authority = Files::from([
        ("ca.crt".into(), certificate.into()),
        ("ca.key".into(), key.into()),
    ]);
    issue(&authority, NAME, ExtendedKeyUsagePurpose::ServerAuth, now)
        .and_then(|issued| validity::check_server(&issued, NAME, now))
        .is_ok()
}

/// Returns the certificates of all trusted CAs as one PEM text, without any that is damaged.
pub fn bundle(authorities: &Files) -> String {
    TRUSTED
        .iter()
        .filter_map(|name| authorities.get(*name))
        .filter(|pem| validity::trusted(pem.as_bytes()).is_ok())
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

    #[test]
    fn whichever_file_is_damaged_the_daemons_get_a_certificate_that_both_sides_trust() {
        let intact = rotate(
            &rotate(&Files::new(), at(0)).unwrap().unwrap(),
            at(30 * DAY),
        )
        .unwrap()
        .unwrap();
        let stranger = rotate(&Files::new(), at(0)).unwrap().unwrap();
        let now = at(31 * DAY);
        for name in intact.keys() {
            let garbled =
                "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n".to_owned();
            for damage in [String::new(), garbled].iter().chain(stranger.get(name)) {
                let mut stored = intact.clone();
                stored.insert(name.clone(), damage.clone());
                let mended = rotate(&stored, now).unwrap().unwrap_or(stored);
                assert_eq!(rotate(&mended, now).unwrap(), None, "{name}");
                let mut issued =
                    issue(&mended, "a", ExtendedKeyUsagePurpose::ServerAuth, now).unwrap();
                validity::check_server(&issued, "a", now).unwrap();
                issued.insert("ca.crt".into(), bundle(&intact));
                validity::check_server(&issued, "a", now).unwrap();
            }
        }
    }
}
