//! A list that is never empty, and costs no allocation for one item.

#[derive(Clone, Debug)]
pub(crate) struct NonEmpty<T> {
    pub(crate) first: T,
    #[expect(
        clippy::box_collection,
        reason = "every lock and guard has one, and most have no rest"
    )]
    rest: Option<Box<Vec<T>>>,
}

impl<T> NonEmpty<T> {
    pub(crate) fn one(first: T) -> Self {
        Self { first, rest: None }
    }

    pub(crate) fn collect(items: impl IntoIterator<Item = T>) -> Option<Self> {
        let mut items = items.into_iter();
        let (first, rest) = (items.next()?, Vec::from_iter(items));
        let rest = (!rest.is_empty()).then(|| Box::new(rest));
        Some(Self { first, rest })
    }

    pub(crate) fn is_one(&self) -> bool {
        self.rest.is_none()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.first).chain(self.rest.as_deref().into_iter().flatten())
    }

    pub(crate) fn into_iter(self) -> impl Iterator<Item = T> {
        std::iter::once(self.first).chain(self.rest.into_iter().flat_map(|rest| *rest))
    }

    pub(crate) fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> NonEmpty<U> {
        NonEmpty {
            first: convert(&self.first),
            rest: (self.rest.as_ref()).map(|rest| Box::new(rest.iter().map(convert).collect())),
        }
    }
}
