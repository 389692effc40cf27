//! How threads share a kernel's work and its result.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the tasks that threads have asked for. It is zero between runs, and has its cache line to itself.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Queue(AtomicUsize);

/// One of the threads that run a kernel.
pub(crate) struct Worker<'w> {
    index: usize,
    pub(super) threads: usize,
    /// Without one, the workers take turns.
    queue: Option<&'w Queue>,
    result: *mut f32,
    length: usize,
    _result: PhantomData<&'w mut [f32]>,
}

impl<'w> Worker<'w> {
    /// # Safety
    /// `result` has `length` values that only this run's workers use during `'w`. The run has one worker for each
    /// index below `threads`, all given to the same kernel with the same operands, and no other run uses `queue`.
    pub(crate) unsafe fn new(index: usize, threads: usize, queue: &'w Queue, result: *mut f32, length: usize) -> Self {
        Self { index, threads, queue: Some(queue), result, length, _result: PhantomData }
    }

    /// One of `count` workers for a kernel within this one.
    ///
    /// # Safety
    /// No other task runs that kernel with this `index`, or has any part of the result that the kernel writes.
    pub(super) unsafe fn inner(&mut self, index: usize, count: usize) -> Worker<'_> {
        Worker { index, threads: count, queue: None, ..*self }
    }

    /// This thread's share of `count` tasks. Whoever is free takes the next, so a slow core holds nobody up.
    pub(super) fn tasks(&self, count: usize) -> impl Iterator<Item = usize> + use<'w> {
        let (threads, queue) = (self.threads, self.queue);
        let (mut first, mut turns) = (Some(self.index), (self.index..count).step_by(threads));
        std::iter::from_fn(move || {
            let Some(Queue(queue)) = queue else { return turns.next() };
            let task = match first.take() {
                Some(task) => task,
                None if count <= threads => return None,
                None => threads + queue.fetch_add(1, Ordering::Relaxed),
            };
            // Each thread asks once in vain, and the last to do so makes the queue ready for the next run.
            if count > threads && task == count + threads - 1 {
                queue.store(0, Ordering::Relaxed);
            }
            (task < count).then_some(task)
        })
    }

    /// Calls `fill` for each of this thread's share of the result's rows, which have `width` values.
    pub(super) fn fill_rows(&mut self, width: usize, mut fill: impl FnMut(usize, &mut [f32])) {
        const TASKS_EACH: usize = 8;
        let rows = self.length / width;
        let share = rows.div_ceil(self.threads * TASKS_EACH);
        for task in self.tasks(rows.div_ceil(share)) {
            for row in task * share..rows.min((task + 1) * share) {
                // SAFETY: the row is this task's.
                fill(row, unsafe { self.result(row * width..(row + 1) * width) });
            }
        }
    }

    /// Where a value of the result would be, to fetch it ahead.
    #[inline(always)]
    pub(super) fn address(&self, index: usize) -> *const u8 {
        self.result.wrapping_add(index).cast()
    }

    /// Part of the result.
    ///
    /// # Safety
    /// It belongs to a task that [`Self::tasks`] gave this worker, and to no other task.
    #[inline(always)]
    pub(super) unsafe fn result(&mut self, range: Range<usize>) -> &mut [f32] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range is inside the result. No other thread has it, and this one has one piece at a time.
        unsafe { std::slice::from_raw_parts_mut(self.result.add(range.start), range.len()) }
    }
}

/// A result cut into tasks, each of some rows and some panels of the matrix.
pub(super) struct Grid {
    rows: usize,
    group_rows: usize,
    panels: usize,
    /// The tasks for each group of rows.
    shares: usize,
}

impl Grid {
    /// Groups have at most `most_rows`, which is a multiple of `tile`. `work` is the matrix's size in bytes.
    pub(super) fn new([rows, tile, most_rows]: [usize; 3], panels: usize, work: usize, threads: usize) -> Self {
        /// Asking for a task costs about as much as reading a few kilobytes, and breaks the stream.
        const LEAST_WORK: usize = 1 << 20;
        const MAX_TASKS_EACH: usize = 8;

        let each = (work.saturating_mul(rows.div_ceil(tile)) / LEAST_WORK / threads).clamp(1, MAX_TASKS_EACH);
        // Each thread that meets a group prepares all its rows, so groups are shared as little as will do.
        let groups = rows.div_ceil(most_rows).max(threads.min(rows / tile / 3)).max(threads.div_ceil(panels));
        let groups = if groups > threads { groups.next_multiple_of(threads) } else { groups };
        let wanted = threads * if groups > 1 { each.min(2) } else { each };
        let group_rows = rows.div_ceil(groups).next_multiple_of(tile);
        Self { rows, group_rows, panels, shares: (wanted / rows.div_ceil(group_rows)).clamp(1, panels) }
    }

    pub(super) fn count(&self) -> usize {
        self.rows.div_ceil(self.group_rows) * self.shares
    }

    /// A task's rows and panels. No two tasks have a row and a panel in common.
    pub(super) fn task(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let (first, share) = (task / self.shares * self.group_rows, task % self.shares);
        let panel = |share| self.panels * share / self.shares;
        (first..(first + self.group_rows).min(self.rows), panel(share)..panel(share + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Threads write their tasks' results with no lock, so this is what makes the kernels sound.
    #[test]
    fn tasks_cover_each_row_and_panel_once() {
        for (rows, panels) in
            [1, 9, 50, 300].into_iter().flat_map(|rows| [1, 2, 7, 100, 333].map(|panels| (rows, panels)))
        {
            for (work, threads) in
                [1, 1 << 19, 1 << 30].into_iter().flat_map(|work| [1, 2, 3, 16, 64].map(|threads| (work, threads)))
            {
                let (grid, mut covered) = (Grid::new([rows, 8, 64], panels, work, threads), vec![0; rows * panels]);
                for (own_rows, own_panels) in (0..grid.count()).map(|task| grid.task(task)) {
                    assert!(own_rows.len() <= 64 && own_panels.end <= panels);
                    own_rows.for_each(|row| own_panels.clone().for_each(|panel| covered[row * panels + panel] += 1));
                }
                assert!(
                    covered.iter().all(|&count| count == 1),
                    "{rows} rows, {panels} panels, {work} bytes, {threads} threads"
                );
            }
        }
    }
}
