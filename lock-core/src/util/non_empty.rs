//! A list that is never empty, and costs no allocation for one item.

#[derive(Clone, Debug)]
pub(crate) struct NonEmpty<T> {
    pub(crate) first: T,
    rest: Box<[T]>,
}

impl<T> NonEmpty<T> {
    pub(crate) fn one(first: T) -> Self {
        Self {
            first,
            rest: Box::default(),
        }
    }

    pub(crate) fn collect(items: impl IntoIterator<Item = T>) -> Option<Self> {
        let mut items = items.into_iter();
        Some(Self {
            first: items.next()?,
            rest: items.collect(),
        })
    }

    pub(crate) fn is_one(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    pub(crate) fn into_iter(self) -> impl Iterator<Item = T> {
        std::iter::once(self.first).chain(self.rest)
    }

    pub(crate) fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> NonEmpty<U> {
        NonEmpty {
            first: convert(&self.first),
            rest: self.rest.iter().map(convert).collect(),
        }
    }
}
