//! A YAML tree that remembers the line of each key and list item.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::lines::{Children, Lines};

pub struct Node {
    pub value: Value,
    pub children: Option<Box<Children>>,
}

impl Node {
    fn scalar(value: impl Into<Value>) -> Self {
        Self {
            value: value.into(),
            children: None,
        }
    }

    /// Returns the value, and its lines given that it begins on `line`.
    pub fn split(self, line: u64) -> (Value, Lines) {
        (
            self.value,
            Lines {
                line,
                children: self.children,
            },
        )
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
            Ok(Node::scalar(value))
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
        Ok(Node::scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut values = Vec::new();
        let mut lines = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Node>>()? {
            let (value, of_item) = item.value.split(item.referenced.line());
            values.push(value);
            lines.push(of_item);
        }
        Ok(Node {
            value: values.into(),
            children: Some(Children::List(lines).into()),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        let mut values = serde_json::Map::new();
        let mut lines = Vec::new();
        while let Some((name, node)) = fields.next_entry::<Spanned<String>, Node>()? {
            let (value, of_field) = node.split(name.referenced.line());
            values.insert(name.value.clone(), value);
            lines.push((name.value, of_field));
        }
        Ok(Node {
            value: values.into(),
            children: Some(Children::Map(lines).into()),
        })
    }
}
