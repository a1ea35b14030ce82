//! One key of a hold as seen without owning it, and the way back from there to a guard.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use super::key_guard::KeyGuard;
use super::scope::Level;
use crate::model::HoldState;
use crate::util::NonEmpty;

pub(crate) struct KeyView {
    pub(crate) state: Arc<HoldState>,
    /// Weak, since a level keeps its client running and its siblings out.
    level: AssertUnwindSafe<Weak<Level>>,
}

impl KeyView {
    pub(crate) fn of(guard: &KeyGuard) -> Self {
        Self {
            state: guard.state().clone(),
            level: AssertUnwindSafe(Arc::downgrade(&guard.level)),
        }
    }
}

impl Clone for KeyView {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            level: AssertUnwindSafe(self.level.0.clone()),
        }
    }
}

/// One more guard of each key, at the level of its view. `None` if a hold or a level has ended.
pub(crate) fn retain(views: &NonEmpty<KeyView>) -> Option<NonEmpty<KeyGuard>> {
    let levels = views.iter().map(|view| view.level.upgrade());
    let levels: Vec<_> = levels.collect::<Option<_>>()?;
    // Holds end under the engine's mutex, so none can between the look and the count.
    let is_counted = levels.first()?.driver.change(|engine| {
        let stands = |level: &Arc<Level>| level.state.end(engine.now()).is_none();
        if !levels.iter().all(stands) {
            return false;
        }
        for level in &levels {
            engine.retain(&level.state.name, level.id);
        }
        true
    });
    is_counted.then(|| NonEmpty::collect(levels.into_iter().map(KeyGuard::new)))?
}
