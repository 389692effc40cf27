//! Who runs, who waits, and who gives up blocks when the pool is short of them.
//!
//! Requests join in order, if they fit. When one cannot grow, idle sequences shrink first, and then the youngest request
//! goes back to waiting. The pool holds at least one whole context, so the oldest request always moves on.

use std::collections::BTreeSet;
use std::mem::take;

use super::Engine;
use super::budget::divide_budget;
use super::job::Job;
use crate::cache::BLOCK;
use crate::config::Memory;
use crate::runner::MOST_RUNS;

/// How many waiting jobs are considered for one place, when the first must let others pass.
const CANDIDATES: usize = 64;

impl Engine {
    /// Leaves every running job with global blocks for all of its tokens.
    pub(super) fn schedule(&mut self) {
        let mut index = 0;
        while index < self.running.len() || self.admit() {
            let job = &mut self.running[index];
            let long = self.runner.is_long(job.ids.len());
            if job.sequence.long != long {
                // Keys from one side of LongRoPE's switch are wrong on the other.
                self.runner.blocks.truncate(&mut job.sequence, 0);
                job.sequence.long = long;
            }
            if self.runner.blocks.grow(&mut job.sequence, job.ids.len()) {
                index += 1;
            } else if !self.shrink_idle() {
                self.preempt();
            }
        }
        self.running.sort_by_key(|job| job.id);
    }

    /// Moves the first waiting job that there is room for into the batch.
    fn admit(&mut self) -> bool {
        let Some(first) = self.waiting.front() else { return false };
        let alone = first.suspect || self.running.iter().any(|job| job.suspect);
        if self.running.len() >= if alone { 1 } else { self.max_sequences } {
            return false;
        }
        // A prompt that cannot start lets others pass, but only for as long as it has older jobs to wait for. A job
        // that was sent back lets none pass, as they would take the blocks that it has left.
        let may_be_passed = first.cached_tokens.is_none() && self.running.iter().any(|job| job.id < first.id);
        let in_use = self.blocks_in_use();
        let room = in_use.iter().filter(|&&used| !used).count();
        for place in 0..self.waiting.len().min(if may_be_passed { CANDIDATES } else { 1 }) {
            if self.awaits_shared_start(place) {
                continue;
            }
            let ids = &self.waiting[place].ids;
            let start = self.best_start(ids);
            let shared =
                start.map_or(&[][..], |(at, tokens)| &self.cached(at).blocks(Memory::Global)[..tokens / BLOCK]);
            if ids.len().div_ceil(BLOCK) - shared.iter().filter(|&&block| in_use[block]).count() <= room {
                let mut job = self.waiting.remove(place).expect("the place is in the queue");
                self.start(&mut job, start);
                self.running.push(job);
                return true;
            }
        }
        false
    }

    /// For each global block, whether a running job holds it.
    pub(super) fn blocks_in_use(&self) -> Vec<bool> {
        self.runner.blocks.held(Memory::Global, self.running.iter().map(|job| &job.sequence))
    }

    /// How many tokens each running job computes in this step. It then has all the blocks for them, packed.
    pub(super) fn plan_step(&mut self) -> Vec<usize> {
        let pending: Vec<_> = self.running.iter().map(Job::pending).collect();
        let mut counts = divide_budget(&pending, self.runner.step_tokens, self.llm.device().capabilities().cheap_rows);
        if self.runner.geometry().is_recurrent() {
            let mut lengths = BTreeSet::from([0, 1]);
            for (count, Job { sequence, .. }) in counts.iter_mut().zip(&self.running) {
                // A state is only ever that of its sequence's end, so a piece ends at a checkpoint.
                *count = sequence.checkpoints.first().map_or(*count, |next| (next - sequence.ids.len()).min(*count));
                if lengths.len() > MOST_RUNS {
                    *count = lengths.range(..=*count).next_back().copied().unwrap_or(0);
                }
                lengths.insert(*count);
            }
        }
        self.running.iter_mut().for_each(|job| self.runner.blocks.forget(&mut job.sequence));
        for (index, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            while !self.runner.blocks.prepare(&mut self.running[index].sequence, count) {
                assert!(self.shrink_idle(), "the pools hold a step of every running job");
            }
        }
        let mut sequences: Vec<_> = self.running.iter_mut().map(|job| &mut job.sequence).collect();
        self.runner.blocks.pack(&mut sequences, &mut self.idle);
        counts
    }

    /// Frees the last block of the oldest idle sequence, or all of one that cannot do without it.
    fn shrink_idle(&mut self) -> bool {
        let Some(oldest) = self.idle.first_mut() else { return false };
        self.runner.blocks.truncate(oldest, (oldest.ids.len() - 1) / BLOCK * BLOCK);
        self.idle.retain(|idle| !idle.ids.is_empty());
        true
    }

    /// Sends the youngest job back to wait. It finds whatever is left of its sequence among the idle ones.
    fn preempt(&mut self) {
        let Some(mut job) = self.running.pop() else { return };
        self.retire(&mut job);
        self.waiting.push_front(job);
        self.preemptions += 1;
    }

    /// Keeps a job's sequence as an idle one, for a later prompt that starts the same way.
    pub(super) fn retire(&mut self, job: &mut Job) {
        self.keep_idle(take(&mut job.sequence));
    }

    /// Empties every sequence, and has every job start again from its tokens, suspects first.
    pub(super) fn restart(&mut self) {
        for mut job in take(&mut self.running).into_iter().rev() {
            self.retire(&mut job);
            self.waiting.push_front(job);
        }
        self.waiting.make_contiguous().sort_by_key(|job| !job.suspect);
        while self.shrink_idle() {}
    }
}
