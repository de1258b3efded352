//! The line of each key and list item, in a tree of the same shape as the manifest.

#[derive(Default)]
pub struct Lines {
    pub line: u64,
    pub children: Option<Box<Children>>,
}

pub enum Children {
    List(Vec<Lines>),
    Map(Vec<(String, Lines)>),
}

impl Lines {
    /// Returns the line of a path such as `.spec.ports[0]`, or of its nearest ancestor that exists.
    pub fn of(&self, path: &str) -> u64 {
        self.child(path)
            .map_or(self.line, |(child, rest)| child.of(rest))
    }

    /// Returns the child that the path begins with, and the rest of the path.
    fn child<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        match self.children.as_deref()? {
            Children::List(items) => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                Some((items.get(index.parse::<usize>().ok()?)?, rest))
            }
            // A key may contain dots, so the longest key that fits is taken.
            Children::Map(fields) => fields
                .iter()
                .filter_map(|(key, child)| {
                    Some((child, path.strip_prefix('.')?.strip_prefix(key)?))
                })
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len()),
        }
    }

    /// Returns the lines of each item of the list in this map's field `name`.
    pub fn into_items(self, name: &str) -> Option<Vec<Self>> {
        let Children::Map(fields) = *self.children? else {
            return None;
        };
        let (_, list) = fields.into_iter().find(|(key, _)| key == name)?;
        match *list.children? {
            Children::List(items) => Some(items),
            Children::Map(_) => None,
        }
    }
}
