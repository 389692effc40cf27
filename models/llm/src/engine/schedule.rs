//! Who runs, who waits, and who gives up blocks when the pool is short of them.
//!
//! Requests join in order, if they fit. When one cannot grow, idle sequences shrink first, and then the youngest request
//! goes back to waiting. The pool holds at least one whole context, so the oldest request always moves on.

use std::mem::take;

use super::Engine;
use super::job::Job;
use crate::cache::{BLOCK, Sequence};

impl Engine {
    /// Leaves every running job with blocks for all of its tokens.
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
    }

    /// Moves the first waiting job that there is room for into the batch.
    fn admit(&mut self) -> bool {
        let Some(first) = self.waiting.front() else { return false };
        let alone = first.suspect || self.running.iter().any(|job| job.suspect);
        if self.running.len() >= if alone { 1 } else { self.max_sequences } {
            return false;
        }
        // A prompt that does not fit lets smaller ones pass, but only for as long as it has older jobs to wait for. A
        // job that was sent back lets none pass, as they would take the blocks that it has left.
        let may_be_passed = first.cached_tokens.is_none() && self.running.iter().any(|job| job.id < first.id);
        let room = self.runner.blocks.free() + self.idle.iter().map(Sequence::held).sum::<usize>();
        let mut candidates = self.waiting.iter().take(if may_be_passed { usize::MAX } else { 1 });
        let place = candidates.position(|job| job.ids.len().div_ceil(BLOCK) <= room);
        let Some(mut job) = place.and_then(|place| self.waiting.remove(place)) else { return false };
        job.sequence = self.take_idle(&job.ids);
        job.cached_tokens.get_or_insert(job.sequence.ids.len());
        self.running.push(job);
        true
    }

    /// The idle sequence that best starts `ids`, cut to what they share. While there are sequences to spare, one that
    /// shares little is left for its own conversation. A paused job's is always left for it.
    fn take_idle(&mut self, ids: &[u32]) -> Sequence {
        let long = self.runner.is_long(ids.len());
        let spare = self.running.len() + self.idle.len() < self.max_sequences;
        let is_kept = |idle: &Sequence| self.paused.iter().any(|job| job.ids.starts_with(&idle.ids));
        let offered = self.idle.iter().enumerate().filter(|(_, idle)| !is_kept(idle));
        let shares = offered.map(|(index, idle)| (index, idle.shared(ids, long)));
        let worthwhile = |&(index, shared): &(usize, usize)| 2 * shared >= self.idle[index].ids.len().min(ids.len());
        let best = shares.filter(|share| !spare || worthwhile(share)).rev().max_by_key(|&(_, shared)| shared);
        let Some((index, shared)) = best else { return Sequence::default() };
        let mut sequence = self.idle.remove(index);
        // The last token is computed again, for its logits.
        self.runner.blocks.truncate(&mut sequence, shared.min(ids.len() - 1));
        sequence
    }

    /// Frees the last block of the oldest idle sequence.
    fn shrink_idle(&mut self) -> bool {
        let Some(oldest) = self.idle.first_mut() else { return false };
        self.runner.blocks.truncate(oldest, (oldest.held() - 1) * BLOCK);
        self.idle.retain(|idle| idle.held() > 0);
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
        let mut sequence = take(&mut job.sequence);
        self.runner.blocks.truncate(&mut sequence, usize::MAX);
        self.idle.extend((sequence.held() > 0).then_some(sequence));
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
