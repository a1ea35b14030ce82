//! An ordered map from ids, tuned for holding one entry.

use std::collections::BTreeMap;

/// It mostly has one entry, so the lowest id is kept outside the tree.
#[derive(Debug)]
pub(crate) struct IdMap<Id, T> {
    first: Option<(Id, Box<T>)>,
    #[expect(
        clippy::box_collection,
        reason = "every key has three maps, and most have no rest"
    )]
    rest: Option<Box<BTreeMap<Id, Box<T>>>>,
}

impl<Id, T> Default for IdMap<Id, T> {
    fn default() -> Self {
        Self {
            first: None,
            rest: None,
        }
    }
}

impl<Id: Copy + Ord, T> IdMap<Id, T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub(crate) fn insert(&mut self, id: Id, value: Box<T>) {
        let mut entry = (id, value);
        match &mut self.first {
            None => self.first = Some(entry),
            Some(first) => {
                if id < first.0 {
                    std::mem::swap(first, &mut entry);
                }
                self.rest.get_or_insert_default().insert(entry.0, entry.1);
            }
        }
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<Box<T>> {
        if self.first_id() == Some(id) {
            let next = self.rest.as_mut().and_then(|rest| rest.pop_first());
            std::mem::replace(&mut self.first, next).map(|(_, value)| value)
        } else {
            self.rest.as_mut()?.remove(&id)
        }
    }

    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        match &self.first {
            Some((first, value)) if *first == id => Some(value),
            _ => self.rest.as_ref()?.get(&id).map(|value| &**value),
        }
    }

    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        match &mut self.first {
            Some((first, value)) if *first == id => Some(value),
            _ => self.rest.as_mut()?.get_mut(&id).map(|value| &mut **value),
        }
    }

    pub(crate) fn first_id(&self) -> Option<Id> {
        self.first.as_ref().map(|(id, _)| *id)
    }

    pub(crate) fn first(&self) -> Option<&T> {
        self.first.as_ref().map(|(_, value)| &**value)
    }

    pub(crate) fn last(&self) -> Option<&T> {
        (self.rest.as_ref().and_then(|rest| rest.last_key_value()))
            .map(|(_, value)| &**value)
            .or(self.first())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        let rest = self.rest.iter().flat_map(|rest| rest.values());
        self.first().into_iter().chain(rest.map(|value| &**value))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let first = self.first.iter_mut().map(|(_, value)| value);
        first
            .chain(self.rest.iter_mut().flat_map(|rest| rest.values_mut()))
            .map(|value| &mut **value)
    }
}
