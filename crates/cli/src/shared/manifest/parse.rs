//! Decodes one file's bytes and splits them into manifests.

use serde_json::Value;
use serde_saphyr::Spanned;

use super::document::Manifest;
use super::lines::Lines;
use super::node::Node;

/// A file that is not valid YAML or JSON, with the line of the error.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Malformed {
    pub file: String,
    pub line: u64,
    pub message: String,
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Malformed> {
    let malformed = |line, message| Malformed {
        file: file.into(),
        line,
        message,
    };
    // A byte-order mark overrides UTF-8. PowerShell writes one, because it redirects as UTF-16.
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err(malformed(1, "this is not text: save it as UTF-8".into()));
    }
    // The parser's default limits are too low for all that a large Helm chart renders.
    let budget = serde_saphyr::budget! {
        max_documents: 100_000,
        max_nodes: 10_000_000,
        max_events: 40_000_000,
    };
    let options =
        serde_saphyr::options! { budget: budget, with_snippet: false, legacy_octal_numbers: true };
    let documents: Vec<Spanned<Node>> =
        serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| {
            malformed(
                error.location().map_or(1, |location| location.line()),
                format!("this is not valid YAML or JSON: {error}"),
            )
        })?;
    let mut manifests = Vec::new();
    for document in documents {
        let (value, lines) = document.value.split(document.referenced.line());
        unwrap_lists(file, value, lines, &mut manifests);
    }
    Ok(manifests)
}

fn unwrap_lists(file: &str, mut value: Value, lines: Lines, manifests: &mut Vec<Manifest>) {
    let is_list = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Some(Value::Array(items)) = value.get_mut("items") {
        for (item, lines) in items
            .drain(..)
            .zip(lines.into_items("items").unwrap_or_default())
        {
            unwrap_lists(file, item, lines, manifests);
        }
    } else if !value.is_null() {
        manifests.push(Manifest {
            file: file.into(),
            value,
            lines,
        });
    }
}
