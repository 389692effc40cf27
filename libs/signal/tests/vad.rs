//! The silence trimmer, on stretches of (milliseconds, level).

use ggml_signal::Vad;

/// The milliseconds that are kept, which must be the same start of the input at any rate and in any chunking.
fn kept(stretches: &[(usize, f32)]) -> usize {
    let mut lengths = Vec::new();
    for kilohertz in [1, 8] {
        let input: Vec<f32> = stretches.iter().flat_map(|&(length, level)| vec![level; length * kilohertz]).collect();
        let mut vad = Vad::new(1000 * kilohertz as u32);
        for chunk in [1, 33, 80, usize::MAX] {
            let mut output: Vec<f32> = input.chunks(chunk).flat_map(|chunk| vad.push(chunk)).collect();
            output.extend(vad.finish());
            assert!(input.starts_with(&output));
            lengths.push(output.len() / kilohertz);
        }
    }
    assert!(lengths.iter().all(|&length| length == lengths[0]), "{lengths:?}");
    lengths[0]
}

#[test]
fn long_or_trailing_silence_is_cut_to_50_ms() {
    assert_eq!(kept(&[(500, 0.5), (3000, 0.0), (500, 0.5)]), 550);
    assert_eq!(kept(&[(500, 0.5), (200, 0.001)]), 550);
    assert_eq!(kept(&[(500, 0.5), (1234, 0.0)]), 550);
}

#[test]
fn pauses_and_leading_silence_stay() {
    assert_eq!(kept(&[(500, 0.5), (2990, 0.0), (500, 0.5), (199, 0.0)]), 4189);
    assert_eq!(kept(&[(4000, 0.0), (500, 0.5)]), 4500);
    assert_eq!((kept(&[(4000, 0.0)]), kept(&[(3, 0.5)]), kept(&[])), (4000, 3, 0));
}

#[test]
fn a_cut_needs_silence_under_a_fixed_level() {
    assert_eq!(kept(&[(500, 0.5), (3000, 0.0150), (500, 0.5)]), 550);
    assert_eq!(kept(&[(500, 0.5), (3000, 0.0151), (500, 0.5)]), 4000);
    assert_eq!(kept(&[(500, 0.5), (400, 0.03), (3000, 0.0)]), 950);
}

#[test]
fn a_trim_is_relative_to_the_loudest_frame() {
    assert_eq!(kept(&[(500, 0.5), (300, 0.049), (100, 0.0)]), 550);
    assert_eq!(kept(&[(500, 0.5), (300, 0.051), (100, 0.0)]), 900);
    assert_eq!(kept(&[(500, 0.01), (300, 0.0)]), 550);
    assert_eq!(kept(&[(500, 0.5), (100, 0.04), (300, 0.01), (200, 0.0)]), 550);
}

#[test]
fn no_more_than_3_s_are_trimmed() {
    assert_eq!(kept(&[(500, 0.5), (5000, 0.03)]), 2550);
}

#[test]
fn sound_leaves_at_once_and_a_cut_is_announced() {
    let mut vad = Vad::new(1000);
    assert_eq!(vad.push(&[0.5; 500]).len(), 500);
    assert_eq!((vad.push(&[0.0; 2999]).len(), vad.has_cut()), (50, false));
    assert_eq!((vad.push(&[0.0]).len(), vad.has_cut()), (0, true));
    assert_eq!((vad.push(&[0.5; 500]).len(), vad.has_cut()), (0, true));
    assert!(vad.finish().is_empty());
}
