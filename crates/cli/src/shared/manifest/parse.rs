//! Decodes one file's bytes and splits them into manifests.

use std::collections::BTreeMap;

use serde_saphyr::Spanned;

use super::document::Manifest;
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
        unwrap_lists(file, document, &mut manifests);
    }
    Ok(manifests)
}

fn unwrap_lists(file: &str, node: Spanned<Node>, manifests: &mut Vec<Manifest>) {
    let mut lines = BTreeMap::new();
    let value = node.value.to_json("", &mut lines);
    lines.entry(String::new()).or_insert(node.referenced.line());
    let is_list = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"))
        && value["items"].is_array();
    match node.value {
        Node::Map(fields) if is_list => {
            for (_, items) in fields.into_iter().filter(|(name, _)| name.value == "items") {
                if let Node::List(items) = items {
                    for item in items {
                        unwrap_lists(file, item, manifests);
                    }
                }
            }
        }
        _ if value.is_null() => {}
        _ => manifests.push(Manifest {
            file: file.into(),
            value,
            lines,
        }),
    }
}
