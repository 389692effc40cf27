//! Chunked prefill: how a step's token budget is divided among the running jobs.

/// A job with no more tokens to compute than this is close to its next one, and long prompts must not hold it up.
pub(super) const SHORT: usize = 64;

/// How many of its `pending` tokens each job computes, oldest job first, in a step of at most `step_tokens`.
///
/// Short jobs come first, and beside them long prompts get only a few tokens for each running job. Half of what long
/// prompts get is the oldest's, so that it never starves. The rest goes to those that are nearest their end.
pub(super) fn divide_budget(pending: &[usize], step_tokens: usize, cheap_tokens: usize) -> Vec<usize> {
    let short: usize = pending.iter().filter(|&&tokens| tokens <= SHORT).sum();
    let long = if short == 0 { step_tokens } else { cheap_tokens * pending.len() };
    let mut left = step_tokens.min(short + long);

    let mut counts = vec![0; pending.len()];
    if let Some(oldest) = pending.iter().position(|&tokens| tokens > SHORT) {
        let decoding = pending.iter().filter(|&&tokens| tokens == 1).count();
        counts[oldest] = pending[oldest].min(long.min(left.saturating_sub(decoding)) / 2);
        left -= counts[oldest];
    }
    let mut nearest_first: Vec<usize> = (0..pending.len()).collect();
    nearest_first.sort_by_key(|&job| pending[job]);
    for job in nearest_first {
        let more = left.min(pending[job] - counts[job]);
        counts[job] += more;
        left -= more;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_stay_full_unless_a_long_prompt_would_hold_up_a_short_job() {
        let share = |pending: &[usize]| divide_budget(pending, 512, 8);
        assert_eq!(share(&[3000]), [512]);
        assert_eq!(share(&[1000, 1000, 1000]), [512, 0, 0]);
        assert_eq!(share(&[1, 37, 37, 37, 37, 37, 37, 37]), [1, 37, 37, 37, 37, 37, 37, 37]);
        assert_eq!(share(&[3000, 1000, 200]), [256, 56, 200]);
        assert_eq!(share(&[3000, 37]), [16, 37]);
        assert_eq!(share(&[3000, 1, 200]), [12, 1, 12]);
    }

    #[test]
    fn a_small_step_goes_to_those_that_decode() {
        assert_eq!(divide_budget(&[3000, 5, 1, 1], 2, 8), [0, 0, 1, 1]);
        assert_eq!(divide_budget(&[3000, 100], 1, 8), [0, 1]);
    }
}
