//! A map of values by namespace and name, which a watch keeps up to date.

use std::collections::BTreeMap;

/// The values of one namespace. Each is stored with the number of the latest listing that had begun
/// when the value was last seen.
type Names<T> = BTreeMap<Box<str>, (u32, T)>;

pub struct Store<T> {
    namespaces: BTreeMap<Box<str>, Names<T>>,
    listing: u32,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            namespaces: BTreeMap::new(),
            listing: 0,
        }
    }
}

impl<T> Store<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.namespaces
            .get(namespace)?
            .get(name)
            .map(|(_, value)| value)
    }

    /// Returns the values in a namespace, sorted by name.
    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&str, &T)> + use<'_, T> {
        self.namespaces
            .get(namespace)
            .into_iter()
            .flatten()
            .map(|(name, (_, value))| (&**name, value))
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.namespaces
            .values()
            .flat_map(BTreeMap::values)
            .map(|(_, value)| value)
    }

    /// Stores a value, and returns the value that it replaced.
    pub fn put(&mut self, namespace: &str, name: &str, value: T) -> Option<T> {
        let names = self.namespaces.entry(namespace.into()).or_default();
        names
            .insert(name.into(), (self.listing, value))
            .map(|(_, old)| old)
    }

    pub fn remove(&mut self, namespace: &str, name: &str) -> Option<T> {
        let names = self.namespaces.get_mut(namespace)?;
        let (_, old) = names.remove(name)?;
        if names.is_empty() {
            self.namespaces.remove(namespace);
        }
        Some(old)
    }

    /// Starts a relist. The store is updated in place, so a relist never needs twice the memory.
    pub fn begin_listing(&mut self) {
        self.listing = self.listing.wrapping_add(1);
    }

    /// Ends a relist. Removes and returns the values that it did not include, which were deleted
    /// while no watch was running.
    pub fn end_listing(&mut self) -> Vec<T> {
        let mut missing = Vec::new();
        self.namespaces.retain(|_, names| {
            missing.extend(
                names
                    .extract_if(.., |_, (seen, _)| *seen != self.listing)
                    .map(|(_, (_, value))| value),
            );
            !names.is_empty()
        });
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_listing_lacks_counts_as_deleted() {
        let mut store = Store::default();
        store.put("shop", "kept", 1);
        store.put("shop", "deleted", 2);
        store.put("bank", "kept", 3);
        store.begin_listing();
        assert_eq!(store.put("shop", "kept", 4), Some(1));
        assert_eq!(
            store.get("shop", "deleted"),
            Some(&2),
            "nothing goes before the listing ends"
        );
        assert_eq!(store.end_listing(), [3, 2]);
        assert_eq!(store.all().collect::<Vec<_>>(), [&4]);
    }
}
