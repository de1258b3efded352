//! What can be checked on every page without running its commands.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::json;

use super::ROOT;
use super::page::{Page, files_in};
use crate::harness::{Namespace, run};

/// Links to other sites are left out, since the sandbox has no route to them.
#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_lists_every_page() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page
            .links
            .iter()
            .filter(|link| !link.starts_with("https://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.parent().unwrap().join(file),
            };
            let has_anchor = || {
                Page::read(&path)
                    .anchors
                    .iter()
                    .any(|found| found == anchor)
            };
            if !(path.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");

    let listed = Page::read("README.md").links;
    for path in files_in("docs", "md") {
        assert!(
            listed.iter().any(|link| path.ends_with(link)),
            "{}",
            path.display()
        );
    }
}

#[test]
fn every_manifest_is_valid_and_is_the_file_that_it_names() {
    let namespace = Namespace::new();
    let mut shown = BTreeSet::new();
    for page in Page::all() {
        for manifest in page.manifests() {
            let result = namespace
                .faultline("validate -o json -f -", manifest)
                .says(0, &[]);
            assert_eq!(
                result.json()["valid"][0]["warnings"],
                json!([]),
                "{manifest}"
            );
            namespace
                .kubectl(&["apply", "--dry-run=server", "-f", "-"], manifest)
                .unwrap();

            // A file's first line describes it, and a page names the file there instead.
            let (comment, body) = manifest.split_once('\n').unwrap();
            let path = Path::new(ROOT).join(comment.strip_prefix("# ").expect(manifest));
            let file = fs::read_to_string(&path).expect(comment);
            assert_eq!(body, file.split_once('\n').unwrap().1, "{comment}");
            shown.insert(path);
        }
    }
    for folder in ["examples/tutorial", "examples/recipes"] {
        for path in files_in(folder, "yaml") {
            assert!(shown.contains(&path), "no page shows {}", path.display());
        }
    }
}

#[test]
fn each_kind_has_a_page_that_opens_with_a_manifest() {
    let opening = |page: &Page| {
        let first = page.blocks.first().filter(|block| block.section.is_empty());
        first.map(|block| block.text.clone())
    };
    let openings: String = Page::all().iter().filter_map(opening).collect();
    for path in files_in("crds", "yaml") {
        let crd: serde_json::Value =
            serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap();
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap();
        // Users never write a WorkflowNode.
        assert!(
            kind == "WorkflowNode" || openings.contains(&format!("\nkind: {kind}\n")),
            "{kind}"
        );
    }
}

/// A user searches the page for the text that they saw, so it must keep up with the code.
#[test]
fn every_message_that_troubleshooting_quotes_is_in_the_source() {
    let script =
        r#"cd "$1" && find src crates chaos-daemon -name '*.rs' ! -name tests.rs -exec cat {} +"#;
    let source = run("sh", &["-c", script, "sh", ROOT], "").unwrap();
    // A backslash continues a string on the next line, without that line's indentation.
    let source: String = source.split("\\\n").map(str::trim_start).collect();
    let page = fs::read_to_string(Path::new(ROOT).join("docs/troubleshooting.md")).unwrap();
    let first_cells = page
        .lines()
        .filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let quotes: Vec<&str> = first_cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let is_missing = |quote: &&&str| !quote.split('…').all(|part| source.contains(part.trim()));
    let missing: Vec<_> = quotes.iter().filter(is_missing).collect();
    assert!(quotes.len() > 50 && missing.is_empty(), "{missing:#?}");
}
