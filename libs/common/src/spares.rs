//! Working memory that a model keeps from one request for the next.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// What earlier requests have given back: at most as many as were ever in use at once. Clones share them.
pub struct Spares<T>(Arc<Mutex<Vec<T>>>);

impl<T> Spares<T> {
    /// Lends the latest spare if it `fits`. Otherwise that is freed, and `make` gives another.
    pub fn lend<E>(&self, fits: impl FnOnce(&T) -> bool, make: impl FnOnce() -> Result<T, E>) -> Result<Lent<T>, E> {
        let latest = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Ok(Lent { value: Some(latest.filter(fits).map_or_else(make, Ok)?), home: Arc::downgrade(&self.0) })
    }
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Spares<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Spares<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spares").finish_non_exhaustive()
    }
}

/// Goes back to its [`Spares`] when it is dropped, if they are still there and no panic may have damaged it.
#[derive(Debug)]
pub struct Lent<T> {
    value: Option<T>,
    home: Weak<Mutex<Vec<T>>>,
}

impl<T> Deref for Lent<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes it")
    }
}

impl<T> DerefMut for Lent<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("only `drop` takes it")
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade().filter(|_| !std::thread::panicking()) {
            home.lock().unwrap_or_else(PoisonError::into_inner).extend(self.value.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_is_lent_again_unless_it_is_in_use_or_does_not_fit_or_met_a_panic() {
        let spares = Spares::default();
        let lend = |least: u32, new: u32| spares.lend(|&own| own >= least, || Ok::<_, ()>(new)).unwrap();
        let (first, second) = (lend(0, 1), lend(0, 2));
        assert_eq!([*first, *second], [1, 2]);
        drop((first, second));
        assert_eq!(*lend(2, 3), 2);
        assert_eq!(*lend(3, 4), 4);
        std::panic::catch_unwind(|| assert_eq!(*lend(0, 5), 0)).unwrap_err();
        assert_eq!([lend(0, 6), lend(0, 7)].map(|lent| *lent), [1, 7]);
    }
}
