//! Boxes kept for reuse. Callers and the driver would otherwise free each other's memory several
//! times a hold, which allocators are slow at.

/// Enough for a few batches. A spare keeps its last contents, so this also bounds what lingers.
const MAX_SPARES: usize = 256;

#[derive(Debug)]
pub(super) struct Spares<T>(Vec<Box<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Spares<T> {
    pub(super) fn boxed(&mut self, value: T) -> Box<T> {
        match self.0.pop() {
            Some(mut spare) => {
                *spare = value;
                spare
            }
            None => Box::new(value),
        }
    }

    /// Takes a box whose contents nobody waits on.
    pub(super) fn keep(&mut self, spare: Option<Box<T>>) {
        if self.0.len() < MAX_SPARES {
            self.0.extend(spare);
        }
    }
}
