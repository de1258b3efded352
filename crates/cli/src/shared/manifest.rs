//! Reads manifests as kubectl does, and remembers the line of each field.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, anyhow, ensure};
use faultline_api::{GROUP, VERSION, catalog};
use kube::api::{DynamicObject, ObjectMeta};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::cluster::Cluster;

#[derive(clap::Args)]
pub struct Files {
    /// A file, a folder, or - for standard input. It can be repeated
    #[arg(short, long, value_name = "PATH")]
    pub filename: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
}

pub struct Manifest {
    pub file: String,
    pub value: Value,
    /// By path, such as `.spec.ports[0]`.
    pub(super) lines: BTreeMap<String, u64>,
}

impl Manifest {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        let metadata = &self.value["metadata"];
        metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str())
            .unwrap_or_default()
    }

    /// Other projects have kinds named Workflow and Schedule, but a misspelt group must not hide an experiment.
    pub fn is_ours(&self) -> bool {
        let group = self.value["apiVersion"]
            .as_str()
            .unwrap_or_default()
            .split('/')
            .next()
            .unwrap_or_default();
        let lacks_group =
            ["", VERSION].contains(&group) && catalog::names().any(|kind| kind == self.kind());
        self.kind().ends_with("Chaos")
            || strsim::levenshtein(group, GROUP) <= 3
            || lacks_group
            || !self.value.is_object()
    }

    pub fn namespace<'a>(&'a self, cluster: &'a Cluster) -> anyhow::Result<&'a str> {
        let own = self.value["metadata"]["namespace"]
            .as_str()
            .filter(|own| !own.is_empty())
            .unwrap_or(&cluster.namespace);
        ensure!(
            !cluster.is_namespace_given || own == cluster.namespace,
            "{} is for namespace {own}, not {}: leave out --namespace",
            self.file,
            cluster.namespace
        );
        Ok(own)
    }

    /// Without what a server has set, so that the output of `kubectl get` can be run again.
    pub fn to_new_object(&self) -> anyhow::Result<DynamicObject> {
        let DynamicObject {
            types,
            metadata,
            data,
        } = serde_json::from_value(self.value.clone())?;
        let ObjectMeta {
            name,
            generate_name,
            labels,
            annotations,
            ..
        } = metadata;
        let metadata = ObjectMeta {
            name,
            generate_name,
            labels,
            annotations,
            ..ObjectMeta::default()
        };
        Ok(DynamicObject {
            types,
            metadata,
            data: json!({"spec": data["spec"]}),
        })
    }

    /// Of the field, or else of the nearest one around it.
    pub fn line_of(&self, path: &str) -> u64 {
        let mut paths =
            std::iter::successors(Some(path), |path| Some(&path[..path.rfind(['.', '['])?]));
        paths
            .find_map(|path| self.lines.get(path))
            .or(self.lines.values().min())
            .copied()
            .unwrap_or(1)
    }
}

/// Where a file stops being YAML or JSON.
#[derive(Debug, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Malformed {
    pub file: String,
    pub line: u64,
    pub message: String,
}

impl Files {
    /// The manifests of each file in turn. Only a file that cannot be opened is an error.
    pub fn read_each(&self) -> anyhow::Result<Vec<Result<Vec<Manifest>, Malformed>>> {
        ensure!(
            !self.filename.is_empty(),
            "name the manifests with -f FILE, -f FOLDER or -f -"
        );
        let mut paths = Vec::new();
        for path in &self.filename {
            let before = paths.len();
            self.gather(path, &mut paths)
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                paths.len() > before,
                "{} has no .yaml, .yml or .json file; -R also reads the folders inside it",
                path.display()
            );
        }
        let read = |path: &PathBuf| {
            let mut bytes = Vec::new();
            let (name, result) = match path.to_str() {
                Some("-") => (
                    "standard input".into(),
                    std::io::stdin().read_to_end(&mut bytes),
                ),
                _ => (
                    path.display().to_string(),
                    fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
                ),
            };
            result
                .map(|_| parse(&name, &bytes))
                .map_err(|error| anyhow!("cannot read {name}: {error}"))
        };
        paths.iter().map(read).collect()
    }

    fn gather(&self, path: &Path, paths: &mut Vec<PathBuf>) -> std::io::Result<()> {
        if !path.is_dir() {
            paths.push(path.into());
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            // This does not follow links, so a loop of them ends.
            if entry.file_type()?.is_dir() && self.recursive {
                self.gather(&entry.path(), paths)?;
            } else if entry.path().is_file()
                && entry.path().extension().is_some_and(|ending| {
                    ["yaml", "yml", "json"].iter().any(|known| ending == *known)
                })
            {
                paths.push(entry.path());
            }
        }
        Ok(())
    }
}

/// PowerShell redirects as UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    }
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Malformed> {
    let malformed = |line, message| Malformed {
        file: file.into(),
        line,
        message,
    };
    let text =
        decode(bytes).ok_or_else(|| malformed(1, "this is not text: save it as UTF-8".into()))?;
    // The defaults would not take all that a large chart renders.
    let budget = serde_saphyr::budget! { max_documents: 100_000, max_nodes: 10_000_000, max_events: 40_000_000 };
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

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn to_json(&self, path: &str, lines: &mut BTreeMap<String, u64>) -> Value {
        let mut inner = |path: String, line: u64, node: &Self| {
            let value = node.to_json(&path, lines);
            lines.insert(path, line);
            value
        };
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| {
                    inner(
                        format!("{path}[{index}]"),
                        item.referenced.line(),
                        &item.value,
                    )
                })
                .collect(),
            Self::Map(fields) => fields
                .iter()
                .map(|(name, node)| {
                    (
                        &name.value,
                        inner(
                            format!("{path}.{}", name.value),
                            name.referenced.line(),
                            node,
                        ),
                    )
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let yaml = "# é\nkind: PodChaos\nspec:\n  followPods: yes\n  value: \"010\"\n  containerNames:\n    - app\n";
        let value = json!({"kind": "PodChaos", "spec": {"followPods": true, "value": "010", "containerNames": ["app"]}});
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        for (saved, line) in [
            (yaml.as_bytes().to_vec(), 7),
            (yaml.replace('\n', "\r\n").into(), 7),
            (format!("\u{feff}{yaml}").into(), 7),
            (
                format!("\u{feff}{yaml}")
                    .encode_utf16()
                    .flat_map(u16::to_le_bytes)
                    .collect(),
                7,
            ),
            (format!("---\n# nothing\n---\n{yaml}---\n").into(), 10),
            (
                format!("kind: List\nitems:\n  - {}", yaml.replace('\n', "\n    ")).into(),
                9,
            ),
            (pretty.replace("  ", "\t").into(), 5),
            (
                json!({"kind": "PodChaosList", "items": [value]})
                    .to_string()
                    .into(),
                1,
            ),
        ] {
            let found = parse("x", &saved).unwrap();
            let found: Vec<_> = found
                .iter()
                .map(|manifest| {
                    (
                        &manifest.value,
                        manifest.line_of(".spec.containerNames[0].absent"),
                    )
                })
                .collect();
            assert_eq!(
                found,
                [(&value, line)],
                "{}",
                String::from_utf8_lossy(&saved)
            );
        }
    }

    #[test]
    fn what_is_not_yaml_is_refused_with_its_line() {
        for (text, line) in [
            (&b"a: 1\nb: 2\na: 3\n"[..], 3),
            (b"a:\n  b: 1\n c: 2\n", 3),
            (b"a: \xe9\n", 1),
        ] {
            assert_eq!(parse("x", text).err().unwrap().line, line);
        }
        for text in faultline_api::testing::garbage(&[
            "a",
            ": ",
            "- ",
            "\n",
            " ",
            "[",
            "{",
            "&x ",
            "*x",
            "<<",
            "!",
            "---",
            "'",
            "kind: List",
            "items",
        ]) {
            assert!(
                parse("x", text.as_bytes())
                    .err()
                    .is_none_or(|error| error.line <= 9),
                "{text}"
            );
        }
    }
}
