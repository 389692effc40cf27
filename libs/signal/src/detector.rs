//! Voice activity detection, with no weights.

use std::collections::VecDeque;
use std::f32::consts::TAU;
use std::ops::Range;
use std::time::Duration;

use crate::PowerSpectrum;

/// Frames of 40 ms, one every 20 ms, in bins of 15.6 Hz.
const FRAME: usize = 640;
const HOP: usize = 320;
const FFT_SIZE: usize = 1024;

/// The bins between which lie bands from 80 to 4,000 Hz. Each has a noise floor of its own.
const BAND_EDGES: [usize; 9] = [5, 19, 32, 48, 70, 100, 140, 192, 256];
const BANDS: usize = BAND_EDGES.len() - 1;
/// A band's floor is its least smoothed power in this many frames, and never under that of noise at -85 dB.
const FLOOR_FRAMES: usize = 100;
const LEAST_FLOOR: f32 = 1e-6;
/// A frame is loud if its bands pass their floors by this on average. Steady noise passes them by about 2 dB.
const LOUD_DB: f32 = 4.0;

/// Harmonics are sought from 80 to 1,750 Hz, at every other period of a pitch from 400 to 60 Hz.
const HARMONICS: Range<usize> = 5..112;
const PERIODS: Range<usize> = 40..268;
/// The bins to either side over which the spectral envelope is averaged.
const ENVELOPE_REACH: usize = 10;
/// White noise stays under 0.17 for two frames running, and vowels reach 0.3 to 0.5.
const LEAST_PERIODICITY: f32 = 0.2;
/// The most by which a voice's period changes in one hop.
const MOST_GLIDE: f32 = 1.13;
/// Hum and beeps are periodic too, but their spectrum is more alike than this from one frame to the next but one.
const MOST_SIMILARITY: f32 = 0.985;

/// Speech starts with two voiced frames within this many.
const ONSET_FRAMES: u64 = 8;
/// Loud frames count as its consonants if they are within this many of a voiced one.
const CONSONANT_FRAMES: u64 = 15;

/// A change between speech and its absence, at a number of samples from the start of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpeechEdge {
    /// It is reported no more than [`SpeechDetector::LOOKBACK`] samples later.
    Start(u64),
    /// It is reported once the pause after it is long enough.
    End(u64),
}

/// Finds speech in a stream of mono audio at [`Self::SAMPLE_RATE`], however that is divided.
///
/// Speech is sound that stands out from the noise floor, has a pitch, and keeps changing. So silence, hiss, clicks, hum and
/// steady tones are not speech, and nor is whispering. Most music is.
#[derive(Clone, Debug)]
pub struct SpeechDetector {
    spectrum: PowerSpectrum,
    floor: NoiseFloor,
    voicing: Voicing,
    pause_frames: u64,
    /// The samples from the start of the next frame on.
    pending: Vec<f32>,
    /// Times are in frames. This is the next one's.
    now: u64,
    last_quiet: Option<u64>,
    last_voiced: Option<u64>,
    last_speech: u64,
    is_speaking: bool,
}

impl SpeechDetector {
    /// In Hz. A [`Resampler`](crate::Resampler) brings other audio to it.
    pub const SAMPLE_RATE: u32 = 16_000;
    /// The most samples by which the start of speech precedes its report: half a second.
    pub const LOOKBACK: usize = (ONSET_FRAMES + CONSONANT_FRAMES) as usize * HOP + FRAME;

    /// A detector for which speech ends with a pause of this length.
    pub fn new(pause: Duration) -> Self {
        Self::with_pause((pause.as_secs_f64() * f64::from(Self::SAMPLE_RATE) / HOP as f64).ceil().max(1.0) as u64)
    }

    fn with_pause(pause_frames: u64) -> Self {
        Self {
            spectrum: PowerSpectrum::new(FRAME, FFT_SIZE),
            floor: NoiseFloor::new(),
            voicing: Voicing::new(),
            pause_frames,
            pending: Vec::new(),
            now: 0,
            last_quiet: None,
            last_voiced: None,
            last_speech: 0,
            is_speaking: false,
        }
    }

    /// Takes more audio. Starts and ends alternate. Samples that are not finite count as silence.
    pub fn push(&mut self, samples: &[f32]) -> Vec<SpeechEdge> {
        let mut edges = Vec::new();
        for piece in samples.chunks(HOP) {
            self.pending.extend(piece.iter().map(|&sample| if sample.is_finite() { sample } else { 0.0 }));
            if self.pending.len() >= FRAME {
                edges.extend(self.hear_frame());
                self.pending.drain(..HOP);
                self.now += 1;
            }
        }
        edges
    }

    /// While speech has started and not ended, how long it has paused. Recognition can begin before the pause ends a turn.
    pub fn pause(&self) -> Option<Duration> {
        let samples = || (self.now - 1 - self.last_speech) * HOP as u64;
        self.is_speaking.then(|| Duration::from_secs(samples()) / Self::SAMPLE_RATE)
    }

    /// Ends any speech now, as a longer pause would. The stream goes on, with what is known of its noise.
    pub fn end_speech(&mut self) -> Option<SpeechEdge> {
        std::mem::take(&mut self.is_speaking).then(|| self.end())
    }

    /// Ends any speech, and makes the detector ready for another stream.
    pub fn finish(&mut self) -> Option<SpeechEdge> {
        std::mem::replace(self, Self::with_pause(self.pause_frames)).end_speech()
    }

    fn hear_frame(&mut self) -> Option<SpeechEdge> {
        let (now, powers) = (self.now, self.spectrum.of(&self.pending));
        let is_loud = self.floor.excess_db(powers) > LOUD_DB;
        let is_voiced = self.voicing.is_voiced(powers) && is_loud;
        let earlier_voiced = self.last_voiced;
        if is_voiced {
            self.last_voiced = Some(now);
        } else if !is_loud {
            self.last_quiet = Some(now);
        }

        if !self.is_speaking {
            let first_voiced = earlier_voiced.filter(|&frame| is_voiced && now - frame < ONSET_FRAMES)?;
            let loud_since = self.last_quiet.map_or(0, |quiet| quiet + 1);
            let after_the_last = if self.last_speech == 0 { 0 } else { self.last_speech + (FRAME / HOP) as u64 };
            let start = loud_since.clamp(first_voiced.saturating_sub(CONSONANT_FRAMES), first_voiced);
            (self.is_speaking, self.last_speech) = (true, now);
            return Some(SpeechEdge::Start(start.max(after_the_last) * HOP as u64));
        }
        if is_loud && self.last_voiced.is_some_and(|frame| now - frame <= CONSONANT_FRAMES) {
            self.last_speech = now;
        }
        self.is_speaking = now - self.last_speech < self.pause_frames;
        (!self.is_speaking).then(|| self.end())
    }

    fn end(&self) -> SpeechEdge {
        SpeechEdge::End(self.last_speech * HOP as u64 + FRAME as u64)
    }
}

/// Minimum statistics. The stream is taken to follow silence, so that speech at its very start is loud.
#[derive(Clone, Debug)]
struct NoiseFloor {
    /// The latest frames' mean power by band, smoothed over time.
    history: VecDeque<[f32; BANDS]>,
}

impl NoiseFloor {
    fn new() -> Self {
        Self { history: vec![[0.0; BANDS]; FLOOR_FRAMES].into() }
    }

    fn excess_db(&mut self, powers: &[f32]) -> f32 {
        let bands: [f32; BANDS] = std::array::from_fn(|band| mean(&powers[BAND_EDGES[band]..BAND_EDGES[band + 1]]));
        let latest = self.history[FLOOR_FRAMES - 1];
        self.history.pop_front();
        self.history.push_back(std::array::from_fn(|band| (0.6 * latest[band] + 0.4 * bands[band]).min(f32::MAX)));
        let lesser = |a: [f32; BANDS], b: &[f32; BANDS]| std::array::from_fn(|band| a[band].min(b[band]));
        let floors = self.history.iter().fold([f32::MAX; BANDS], lesser);
        let excess = |(power, floor): (&f32, f32)| 10.0 * (power / floor.max(LEAST_FLOOR)).max(1.0).log10();
        bands.iter().zip(floors).map(excess).sum::<f32>() / BANDS as f32
    }
}

/// Whether frames have the moving pitch of a voice, by the autocorrelation of their partly whitened spectrum.
#[derive(Clone, Debug)]
struct Voicing {
    /// `[harmonics, periods]`.
    cosines: Vec<f32>,
    /// The magnitudes of the two frames before, the older first.
    earlier: [Vec<f32>; 2],
    /// The period of the frame before, if it had one.
    period: Option<f32>,
}

impl Voicing {
    fn new() -> Self {
        let cosine = |bin: usize, period: usize| (TAU * (bin * period % FFT_SIZE) as f32 / FFT_SIZE as f32).cos();
        let cosines = HARMONICS.flat_map(|bin| PERIODS.step_by(2).map(move |period| cosine(bin, period))).collect();
        Self { cosines, earlier: Default::default(), period: None }
    }

    fn is_voiced(&mut self, powers: &[f32]) -> bool {
        let magnitudes: Vec<f32> =
            powers[HARMONICS.start..BAND_EDGES[BANDS]].iter().map(|power| power.sqrt()).collect();
        let period = self.period_of(&magnitudes[..HARMONICS.len()]);
        let both = std::mem::replace(&mut self.period, period).zip(period);
        let is_voiced = both.is_some_and(|(before, now)| before.max(now) < MOST_GLIDE * before.min(now))
            && cosine_similarity(&magnitudes, &self.earlier[0]) < MOST_SIMILARITY;
        self.earlier = [std::mem::take(&mut self.earlier[1]), magnitudes];
        is_voiced
    }

    fn period_of(&self, magnitudes: &[f32]) -> Option<f32> {
        const COUNT: usize = (PERIODS.end - PERIODS.start) / 2;
        let (mut correlations, mut total, level) = ([0.0; COUNT], 0.0, mean(magnitudes));
        for (bin, (magnitude, cosines)) in magnitudes.iter().zip(self.cosines.as_chunks::<COUNT>().0).enumerate() {
            let near = bin.saturating_sub(ENVELOPE_REACH)..magnitudes.len().min(bin + ENVELOPE_REACH + 1);
            let envelope = mean(&magnitudes[near]);
            let weight = (envelope + level + f32::EPSILON).recip();
            total += magnitude * weight;
            let ripple = (magnitude - envelope) * weight;
            correlations.iter_mut().zip(cosines).for_each(|(sum, cosine)| *sum += ripple * cosine);
        }
        let (period, peak) = PERIODS.step_by(2).zip(correlations).max_by(|a, b| a.1.total_cmp(&b.1))?;
        (peak > LEAST_PERIODICITY * total).then_some(period as f32)
    }
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

fn cosine_similarity(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a).sqrt() * dot(b, b).sqrt()).max(f32::MIN_POSITIVE)
}
