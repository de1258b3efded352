//! Which control edits a field, and how its text maps to a value.

use serde_json::{Map, Value};

use super::schema;
use crate::shared::manifest::parse;

#[derive(Debug, PartialEq)]
pub enum Widget {
    Choice(Vec<&'static str>),
    Flag,
    Integer,
    Text,
    /// A list of texts, one on each line.
    Lines,
    /// A map of texts, with `name=value` on each line.
    Pairs,
    /// An object with known fields.
    Group,
    /// A list of such objects.
    Groups,
    /// Anything else, and any value that its field's own widget could not show whole.
    Yaml,
}

fn is_line(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| !text.is_empty() && text == text.trim() && !text.contains('\n'))
}

impl Widget {
    pub fn of(name: &str, schema: &'static Value, value: &Value) -> Self {
        let has_fields = |schema: &Value| schema["properties"].is_object();
        let choices = schema::choices(name, schema);
        let widget = match schema["type"].as_str() {
            _ if !choices.is_empty() => Self::Choice(choices),
            None if schema["x-kubernetes-int-or-string"] == true => Self::Text,
            Some("string") => Self::Text,
            Some("boolean") => Self::Flag,
            Some("integer") => Self::Integer,
            Some("array") if schema["items"]["type"] == "string" => Self::Lines,
            Some("array") if has_fields(&schema["items"]) => Self::Groups,
            Some("object") if schema["additionalProperties"]["type"] == "string" => Self::Pairs,
            Some("object") if has_fields(schema) => Self::Group,
            _ => Self::Yaml,
        };
        if widget.can_show(value) {
            widget
        } else {
            Self::Yaml
        }
    }

    fn can_show(&self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null)
            | (Self::Group, Value::Object(_))
            | (Self::Groups, Value::Array(_)) => true,
            (Self::Lines, Value::Array(items)) => items.iter().all(is_line),
            (Self::Pairs, Value::Object(pairs)) => pairs.iter().all(|(name, value)| {
                !name.contains(['=', '\n']) && (is_line(value) || value == "")
            }),
            (Self::Group | Self::Groups | Self::Lines, _)
            | (_, Value::Array(_) | Value::Object(_)) => false,
            _ => true,
        }
    }

    pub fn show(&self, value: &Value) -> String {
        let lines = |lines: Vec<String>| lines.join("\n");
        match (self, value) {
            (_, Value::Null) => String::new(),
            (_, Value::String(text)) => text.clone(),
            (Self::Lines, Value::Array(items)) => {
                lines(items.iter().map(|item| self.show(item)).collect())
            }
            (Self::Pairs, Value::Object(pairs)) => lines(
                pairs
                    .iter()
                    .map(|(name, value)| format!("{name}={}", self.show(value)))
                    .collect(),
            ),
            (Self::Yaml, _) => serde_saphyr::to_string(value).unwrap_or_default(),
            _ => value.to_string(),
        }
    }

    /// Returns the value for what the user has typed, or `None` if that is nothing.
    ///
    /// Text that cannot be read is kept as it is, so that validation refuses it at its field. To
    /// drop a half-typed label would widen a selector.
    pub fn read(&self, text: &str) -> Option<Value> {
        let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines().next()?;
        let value = match self {
            Self::Flag => text.parse::<bool>().ok().map(Value::from),
            Self::Integer => text.trim().parse::<i64>().ok().map(Value::from),
            Self::Lines => Some(lines().collect()),
            Self::Pairs => {
                let pairs = lines().filter_map(|line| line.split_once('='));
                let pairs: Map<_, _> = pairs
                    .map(|(name, value)| (name.trim().into(), value.trim().into()))
                    .collect();
                (pairs.len() == lines().count()).then_some(pairs.into())
            }
            Self::Yaml => {
                let documents = parse("", text.as_bytes())
                    .ok()
                    .filter(|documents| documents.len() == 1);
                documents
                    .and_then(|mut documents| documents.pop())
                    .map(|document| document.value)
            }
            _ => None,
        };
        Some(value.unwrap_or_else(|| text.into()))
    }
}
