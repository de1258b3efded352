//! Loads Faultline's manifests from files, for the commands that act on them.

use anyhow::ensure;
use faultline_api::schema_errors;

use super::manifest::{Files, Manifest};
use super::output;
use super::problems::{blank_selectors, check};

/// Returns Faultline's manifests in the files, without validating them.
pub fn our_manifests(files: &Files) -> anyhow::Result<Vec<Manifest>> {
    let all = files
        .read_each()?
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let (ours, others): (Vec<_>, Vec<_>) = all.into_iter().flatten().partition(Manifest::is_ours);
    for other in others {
        output::note(&format!(
            "skipped {} {} in {}, which is not Faultline's",
            other.kind(),
            other.name(),
            other.file
        ));
    }
    for manifest in &ours {
        for warning in blank_selectors(&manifest.value["spec"]) {
            output::note(&format!("warning: {}: {warning}", manifest.file));
        }
    }
    ensure!(
        !ours.is_empty(),
        "these files have no experiment, Schedule, Workflow or StatusCheck"
    );
    Ok(ours
        .into_iter()
        .map(|manifest| Manifest {
            value: schema_errors::without_nulls(&manifest.value),
            ..manifest
        })
        .collect())
}

/// Returns Faultline's manifests in the files, or an error if any of them is invalid.
pub fn valid_manifests(files: &Files) -> anyhow::Result<Vec<Manifest>> {
    let manifests = our_manifests(files)?;
    let problems: Vec<String> = manifests
        .iter()
        .filter_map(|manifest| check(manifest).err())
        .flatten()
        .map(|problem| problem.to_string())
        .collect();
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(manifests)
}
