//! A YAML tree that remembers the line of each key and list item.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::Spanned;

pub enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    pub fn to_json(&self, path: &str, lines: &mut BTreeMap<String, u64>) -> Value {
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
