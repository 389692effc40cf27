//! Changes the speed of speech and keeps its pitch, by waveform-similarity overlap-add.

use std::f32::consts::PI;

/// A hop lasts 20 ms, and may move by half of that to each side: a whole period of any voice above 50 Hz.
const HOPS_A_SECOND: u32 = 50;
/// Products are summed in this many independent lanes, which the compiler can vectorise.
const LANES: usize = 16;

/// Makes mono audio faster or slower at the same pitch. `n` samples in give `round(n / speed)` out.
///
/// Each hop of output fades from where the last one would go on to the most similar stretch of input near its own time.
#[derive(Clone, Debug)]
pub struct Stretch {
    speed: f64,
    /// The weight of the new stretch at each sample of a hop.
    fade: Vec<f32>,
    /// The input from sample `dropped` on.
    input: Vec<f32>,
    dropped: usize,
    /// Where in the input the last hop would go on.
    continuation: usize,
    given: usize,
}

impl Stretch {
    /// A filter for audio at `sample_rate` Hz. `None` unless `speed` is from 0.25 to 4.
    pub fn new(sample_rate: u32, speed: f32) -> Option<Self> {
        let hop = (sample_rate / HOPS_A_SECOND).max(1);
        let fade = (0..hop).map(|at| 0.5 - 0.5 * (PI * (at as f32 + 0.5) / hop as f32).cos()).collect();
        let stretch = Self { speed: speed.into(), fade, input: Vec::new(), dropped: 0, continuation: 0, given: 0 };
        (0.25..=4.0).contains(&speed).then_some(stretch)
    }

    /// Takes more input and returns the output that is now settled.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.input.extend(samples);
        let mut output = Vec::new();
        while self.needed() <= self.taken() && self.given + self.fade.len() <= self.owed() {
            self.hop(&mut output);
        }
        let unused = self.continuation.min(self.starts()[0]).min(self.taken()) - self.dropped;
        self.input.drain(..unused);
        self.dropped += unused;
        output
    }

    /// Returns the rest of the output, and makes the filter ready for another signal.
    pub fn finish(&mut self) -> Vec<f32> {
        let (rest, mut output) = (self.owed() - self.given, Vec::new());
        while output.len() < rest {
            self.input.resize(self.needed().max(self.taken()) - self.dropped, 0.0);
            self.hop(&mut output);
        }
        output.truncate(rest);
        self.input.clear();
        (self.dropped, self.continuation, self.given) = (0, 0, 0);
        output
    }

    fn taken(&self) -> usize {
        self.dropped + self.input.len()
    }

    fn owed(&self) -> usize {
        (self.taken() as f64 / self.speed).round() as usize
    }

    /// The earliest, the ideal and the latest start of the next hop.
    fn starts(&self) -> [usize; 3] {
        let (ideal, reach) = ((self.given as f64 * self.speed).round() as usize, self.fade.len() / 2);
        [ideal.saturating_sub(reach), ideal, ideal + reach]
    }

    /// How much input the next hop looks at.
    fn needed(&self) -> usize {
        self.starts()[2].max(self.continuation) + self.fade.len()
    }

    fn hop(&mut self, output: &mut Vec<f32>) {
        let [earliest, ideal, latest] = self.starts();
        let from = |start: usize| &self.input[start - self.dropped..][..self.fade.len()];
        let old = from(self.continuation);
        let likeness = |start| dot(old, from(start)) / dot(from(start), from(start)).sqrt().max(f32::MIN_POSITIVE);
        let best = if (earliest..=latest).contains(&self.continuation) {
            self.continuation
        } else {
            let better = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
            (earliest..=latest).map(|start| (start, likeness(start))).fold((ideal, likeness(ideal)), better).0
        };
        output.extend(old.iter().zip(from(best)).zip(&self.fade).map(|((old, new), fade)| old + (new - old) * fade));
        self.continuation = best + self.fade.len();
        self.given += self.fade.len();
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}
