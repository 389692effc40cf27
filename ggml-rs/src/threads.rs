//! Sharing work among threads, and giving a thread a value for the length of a call.

use std::cell::RefCell;
use std::iter::from_fn;
use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, LocalKey};

/// Calls `work` on up to `threads` threads, this one included, which all draw from `parts`. Gives each call's result.
pub fn share_out<P: ExactSizeIterator + Send, R: Send>(
    parts: P,
    threads: usize,
    work: impl Fn(&mut dyn Iterator<Item = P::Item>) -> R + Sync,
) -> Vec<R> {
    let (threads, parts) = (threads.min(parts.len()), Mutex::new(parts));
    let work = || work(&mut from_fn(|| parts.lock().unwrap_or_else(PoisonError::into_inner).next()));
    thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        let mut results = vec![work()];
        results.extend(others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    })
}

type Stack<T> = &'static LocalKey<RefCell<Vec<T>>>;

/// Calls `work` with `value` on top of this thread's `stack`, and takes it off even if `work` panics.
pub(crate) fn with_pushed<T, R>(stack: Stack<T>, value: T, work: impl FnOnce() -> R) -> R {
    struct Pop<T: 'static>(Stack<T>);
    impl<T> Drop for Pop<T> {
        fn drop(&mut self) {
            self.0.with_borrow_mut(Vec::pop);
        }
    }
    // A thread that is exiting may have lost its stack already.
    let _pop = stack.try_with(|values| values.borrow_mut().push(value)).map(|()| Pop(stack));
    work()
}
