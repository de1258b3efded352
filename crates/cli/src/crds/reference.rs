//! The API reference, written from the same schemas as the CustomResourceDefinitions.

use faultline_api::catalog;
use faultline_api::kinds::KINDS;
use faultline_api::schema::properties;
use serde_json::Value;

const HEAD: &str = "# API reference\n\n`make generate` writes this page from the types. \
    `kubectl explain` has the same text, and `crds/` has every \
    size limit.\nAll kinds are in `chaos-mesh.org/v1alpha1`. \
    A field with * is required where its parent is given.\n";

#[derive(Default)]
struct Reference {
    page: String,
    /// The fields of each object that is already on the page, with the place where they are listed.
    listed: Vec<(Value, String)>,
}

pub fn markdown() -> String {
    let crds: Vec<Value> = catalog::crds().collect();
    let part = |crd, part| &faultline_api::crd::root(crd)["properties"][part];
    let is_common = |name: &String| {
        crds[..KINDS.len()].iter().all(|crd| {
            part(crd, "spec")["properties"].get(name)
                == part(&crds[0], "spec")["properties"].get(name)
        })
    };

    let mut reference = Reference {
        page: HEAD.into(),
        ..Reference::default()
    };
    reference.section(
        "Every experiment",
        "",
        &[
            ("spec", part(&crds[0], "spec")),
            ("status", part(&crds[0], "status")),
        ],
        |top, name| top == "status" || is_common(name),
    );
    for (index, crd) in crds.iter().enumerate() {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
        let spec = part(crd, "spec");
        let is_experiment = index < KINDS.len();
        let parts = [("spec", spec), ("status", part(crd, "status"))];
        reference.section(
            kind,
            spec["description"].as_str().unwrap_or_default(),
            &parts,
            |top, name| !is_experiment || (top == "spec" && !is_common(name)),
        );
        reference
            .listed
            .push((spec["properties"].clone(), format!("`spec` in {kind}")));
    }
    reference.page
}

impl Reference {
    fn section(
        &mut self,
        title: &str,
        description: &str,
        parts: &[(&str, &Value)],
        is_shown: impl Fn(&str, &String) -> bool,
    ) {
        let mut rows = String::new();
        for (top, parent) in parts {
            for (name, _) in properties(parent).filter(|(name, _)| is_shown(top, name)) {
                rows += &self.rows(title, top, parent, name);
            }
        }
        let table = if rows.is_empty() {
            rows
        } else {
            format!("| Field | Type | Meaning |\n|---|---|---|\n{rows}")
        };
        let blocks = [format!("\n## {title}\n"), format!("{description}\n"), table];
        self.page += &blocks
            .into_iter()
            .filter(|block| !block.trim().is_empty())
            .collect::<Vec<_>>()
            .join("\n");
    }

    /// Returns the table rows for one field, and for its nested fields unless those are already
    /// listed.
    fn rows(&mut self, title: &str, path: &str, parent: &Value, name: &str) -> String {
        let field = &parent["properties"][name];
        let path = format!("{path}.{name}");
        let (inner, inner_path) = field.get("items").map_or_else(
            || (field, path.clone()),
            |items| (items, format!("{path}[]")),
        );
        let star = if parent["required"]
            .as_array()
            .is_some_and(|required| required.contains(&name.into()))
        {
            "*"
        } else {
            ""
        };
        let earlier = self
            .listed
            .iter()
            .find(|(fields, _)| inner.get("properties") == Some(fields))
            .map(|(_, place)| format!(" Its fields are those of {place}."));
        let meaning = field["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('*', r"\*")
            .replace('|', r"\|");
        let mut rows = format!(
            "| `{path}`{star} | {} | {meaning}{} |\n",
            type_of(field),
            earlier.as_deref().unwrap_or_default()
        );
        if earlier.is_none() {
            self.listed.extend(
                inner
                    .get("properties")
                    .map(|fields| (fields.clone(), format!("`{inner_path}` in {title}"))),
            );
            properties(inner)
                .for_each(|(name, _)| rows += &self.rows(title, &inner_path, inner, name));
        }
        rows
    }
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(choices), _) => choices
            .iter()
            .filter_map(Value::as_str)
            .filter(|choice| !choice.is_empty())
            .map(|choice| format!("`{choice}`"))
            .collect::<Vec<_>>()
            .join(", "),
        (_, Some("array")) => format!("list of {}", type_of(&field["items"])),
        (_, Some("object")) if field["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&field["additionalProperties"]))
        }
        (_, Some("string")) if field["format"] == "date-time" => "time".into(),
        (_, Some(kind)) => kind.into(),
        (_, None) if field["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        (_, None) => "string or object".into(),
    }
}
