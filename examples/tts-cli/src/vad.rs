//! `--vad`: where to end audio that trails off into silence, by TTS.cpp's thresholds.

/// In frames of 10 ms.
const LONG_SILENCE: usize = 300;
const TRAILING_SILENCE: usize = 20;
const KEPT_SILENCE: usize = 5;

/// The mean square under which a frame is silent by any standard: about -36 dB.
const SILENT: f32 = 2.3e-4;

/// The number of samples to keep: up to the first 3 s of silence after a sound, or else up to the quiet at the end.
pub fn speech_length(samples: &[f32], sample_rate: u32) -> usize {
    let frame = (sample_rate as usize / 100).max(1);
    let power = |frame: &[f32]| frame.iter().map(|sample| sample * sample).sum::<f32>() / frame.len() as f32;
    let powers: Vec<f32> = samples.chunks_exact(frame).map(power).collect();
    let starts_gap = |run: &[f32]| run[0] > SILENT && run[1..].iter().all(|&power| power <= SILENT);
    if let Some(last_sound) = powers.windows(1 + LONG_SILENCE).position(starts_gap) {
        return (last_sound + 1 + KEPT_SILENCE) * frame;
    }

    // At the end, quiet is the lowest hundredth of this clip's own range.
    let (low, high) = powers.iter().fold((f32::MAX, 0.0f32), |(low, high), &power| (low.min(power), high.max(power)));
    let quiet = powers.iter().rev().take_while(|&&power| power < low + 0.01 * (high - low)).count();
    if quiet >= TRAILING_SILENCE { (powers.len() - quiet + KEPT_SILENCE) * frame } else { samples.len() }
}

#[cfg(test)]
mod tests {
    use super::speech_length;

    /// Stretches of (milliseconds, level) at 1 kHz, and the milliseconds that are kept.
    fn kept(stretches: &[(usize, f32)]) -> usize {
        speech_length(&stretches.iter().flat_map(|&(length, level)| vec![level; length]).collect::<Vec<_>>(), 1000)
    }

    #[test]
    fn long_or_trailing_silence_is_cut_to_50_ms() {
        assert_eq!(kept(&[(500, 0.5), (3000, 0.0), (500, 0.5)]), 550);
        assert_eq!(kept(&[(500, 0.5), (200, 0.001)]), 550);
    }

    #[test]
    fn pauses_and_leading_silence_stay() {
        assert_eq!(kept(&[(500, 0.5), (2990, 0.0), (500, 0.5), (190, 0.0)]), 4180);
        assert_eq!(kept(&[(4000, 0.0), (500, 0.5)]), 4500);
        assert_eq!((kept(&[(4000, 0.0)]), kept(&[(3, 0.5)])), (4000, 3));
    }
}
