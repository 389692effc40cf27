//! Computing a text's start only once. A job begins from a fork of whichever sequence, running or idle, has the most of
//! its tokens.
//!
//! A model that forgets cannot go back to any length. For it, forks are also kept at the lengths where later prompts are
//! likely to branch off: the checkpoints.

use super::Engine;
use super::budget::SHORT;
use super::job::Job;
use crate::cache::{BLOCK, Sequence, common_start};

/// A chat's next prompt differs from this one by at most this many of its last tokens, as templates open a reply in
/// one way and keep it in another.
const OPENING: usize = 8;

/// A job waits for a running one only if that saves it this many tokens.
const WORTH_WAITING: usize = 16;

impl Engine {
    /// The idle sequences, and then the running ones.
    pub(super) fn cached(&self, at: usize) -> &Sequence {
        self.idle.get(at).unwrap_or_else(|| &self.running[at - self.idle.len()].sequence)
    }

    /// For each [cached](Self::cached) sequence, how many of `ids` it has. The last is left to compute, for its logits.
    fn shares(&self, ids: &[u32]) -> impl Iterator<Item = (usize, usize)> {
        let (long, start) = (self.runner.is_long(ids.len()), &ids[..ids.len() - 1]);
        (0..self.idle.len() + self.running.len()).map(move |at| (at, self.cached(at).shared(start, long)))
    }

    /// The cached sequence from which `ids` can go on furthest, and how far that is.
    pub(super) fn best_start(&self, ids: &[u32]) -> Option<(usize, usize)> {
        let starts = self.shares(ids).map(|(at, shared)| (at, self.runner.blocks.resumable(self.cached(at), shared)));
        starts.filter(|&(_, tokens)| tokens > 0).max_by_key(|&(_, tokens)| tokens)
    }

    /// Whether the waiting job at `place` had better let a running one compute the start that they have in common.
    pub(super) fn awaits_shared_start(&mut self, place: usize) -> bool {
        let (ids, forgets) = (&self.waiting[place].ids, self.runner.geometry().forgets());
        if self.running.iter().all(|job| job.pending() < WORTH_WAITING) {
            return false;
        }
        let (long, at_once) = (self.runner.is_long(ids.len()), self.best_start(ids).map_or(0, |(_, tokens)| tokens));
        let usable = &ids[..ids.len().saturating_sub(if forgets { OPENING } else { 1 })];
        // Any other long job may be held up by all that arrive after it.
        let oldest_long = self.running.iter().find(|job| job.pending() > SHORT).map(|job| job.id);
        let moves_on = |job: &Job| job.pending() <= SHORT || Some(job.id) == oldest_long;
        for Job { ids, sequence, .. } in
            self.running.iter_mut().filter(|job| job.sequence.long == long && moves_on(job))
        {
            let common = common_start(ids, usable);
            if common > sequence.ids.len() && common >= at_once + WORTH_WAITING {
                sequence.checkpoints.extend(forgets.then_some(common));
                return true;
            }
        }
        false
    }

    /// Gives a job that joins the batch its sequence, from its [best start](Self::best_start).
    pub(super) fn start(&mut self, job: &mut Job, start: Option<(usize, usize)>) {
        let most_shared = self.shares(&job.ids).map(|(_, shared)| shared).max().unwrap_or(0);
        let forgets = self.runner.geometry().forgets();
        job.sequence = match start {
            None => Sequence::default(),
            Some((at, tokens)) if at < self.idle.len() => {
                let source = self.idle.remove(at);
                if tokens == source.ids.len() && !forgets {
                    source
                } else {
                    let fork = self.runner.blocks.fork(&source, tokens);
                    self.idle.push(source);
                    fork
                }
            }
            Some((at, tokens)) => self.runner.blocks.fork(&self.running[at - self.idle.len()].sequence, tokens),
        };
        let cached = job.sequence.ids.len();
        if forgets && job.cached_tokens.is_none() {
            // Where this prompt left another, as after a system prompt, a third may leave it too.
            let branch =
                Some(most_shared).filter(|&shared| shared >= cached + BLOCK && shared + BLOCK <= job.ids.len());
            let before_opening = job.ids.len().checked_sub(OPENING).filter(|&length| length > cached);
            job.sequence.checkpoints.extend(branch.into_iter().chain(before_opening));
        }
        job.cached_tokens.get_or_insert(cached);
    }

    /// Forks the running sequences at the checkpoints that they have reached.
    pub(super) fn keep_checkpoints(&mut self) {
        for index in 0..self.running.len() {
            let sequence = &mut self.running[index].sequence;
            let ahead = sequence.checkpoints.split_off(&(sequence.ids.len() + 1));
            for length in std::mem::replace(&mut sequence.checkpoints, ahead) {
                let checkpoint = self.runner.blocks.fork(&self.running[index].sequence, length);
                self.keep_idle(checkpoint);
            }
        }
    }

    /// Adds an idle sequence, and drops any that has nothing to offer beside another.
    pub(super) fn keep_idle(&mut self, mut new: Sequence) {
        let blocks = &mut self.runner.blocks;
        blocks.truncate(&mut new, usize::MAX);
        new.checkpoints.clear();
        let covers = |longer: &Sequence, shorter: &Sequence| {
            blocks.resumable(longer, longer.shared(&shorter.ids, shorter.long)) == shorter.ids.len()
        };
        let dropped: Vec<Sequence> = if new.ids.is_empty() || self.idle.iter().any(|idle| covers(idle, &new)) {
            vec![new]
        } else {
            let covered = self.idle.extract_if(.., |idle| covers(&new, idle)).collect();
            self.idle.push(new);
            covered
        };
        dropped.into_iter().for_each(|mut sequence| blocks.truncate(&mut sequence, 0));
    }
}
