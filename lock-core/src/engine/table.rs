//! An ordered map from ids, tuned for holding one entry.

use std::collections::BTreeMap;

use crate::store::Id;

/// Most keys have one waiter or holder at a time, so the lowest id is kept outside the tree.
#[derive(Debug)]
pub(super) struct Table<T> {
    first: Option<(Id, Box<T>)>,
    rest: BTreeMap<Id, Box<T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            first: None,
            rest: BTreeMap::new(),
        }
    }
}

impl<T> Table<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub(super) fn insert(&mut self, id: Id, value: Box<T>) {
        let mut entry = (id, value);
        match &mut self.first {
            None => self.first = Some(entry),
            Some(first) => {
                if id < first.0 {
                    std::mem::swap(first, &mut entry);
                }
                self.rest.insert(entry.0, entry.1);
            }
        }
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Box<T>> {
        if self.first_id() == Some(id) {
            std::mem::replace(&mut self.first, self.rest.pop_first()).map(|(_, value)| value)
        } else {
            self.rest.remove(&id)
        }
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        match &mut self.first {
            Some((first, value)) if *first == id => Some(value),
            _ => self.rest.get_mut(&id).map(|value| &mut **value),
        }
    }

    pub(super) fn first_id(&self) -> Option<Id> {
        self.first.as_ref().map(|(id, _)| *id)
    }

    pub(super) fn first(&self) -> Option<&T> {
        self.first.as_ref().map(|(_, value)| &**value)
    }

    pub(super) fn last(&self) -> Option<&T> {
        self.rest
            .last_key_value()
            .map(|(_, value)| &**value)
            .or(self.first())
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.first()
            .into_iter()
            .chain(self.rest.values().map(|value| &**value))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let first = self.first.iter_mut().map(|(_, value)| value);
        first
            .chain(self.rest.values_mut())
            .map(|value| &mut **value)
    }
}
