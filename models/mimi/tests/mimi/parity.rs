//! One stream's codes and audio.

use std::path::Path;

use ggml_mimi::Mimi;
use ggml_test_support::mimi::Case;
use ggml_test_support::{device, least_audio_db, rounds_operands};

use crate::{load, open, pieces};

/// The least for each tenth of a clip. Without a GPU's rounding, 50 dB could hide a key too many in the window.
fn least_db() -> f64 {
    if rounds_operands() { least_audio_db() } else { 90.0 }
}

fn assert_matches(case: &Case, mimi: &Mimi) {
    let all = mimi.codebooks();
    let (codes, audio) = (mimi.encode(&case.clip, all).unwrap(), mimi.decode(&case.first_codes(all), all).unwrap());
    assert_eq!((codes.len(), audio.len()), (case.codes.len() * all, case.codes.len() * mimi.hop()));
    let (equal, db) = (codes.iter().zip(case.first_codes(all)).filter(|(a, b)| **a == *b), case.audio_db(&audio, all));
    println!("{} of {} codes are equal, and audio is at {db:.1} dB", equal.count(), codes.len());
    case.assert_codes(&codes, all);
    assert!(db > least_db(), "{db} dB");
    assert_eq!(device().fallbacks(), [""; 0]);
}

/// Frame by frame, as a call goes.
fn assert_streams(case: &Case, mimi: &Mimi) {
    let (mut encoder, mut decoder) = (mimi.encoder(case.few).unwrap(), mimi.decoder(case.few).unwrap());
    let codes = case.clip.chunks_exact(mimi.hop()).flat_map(|frame| encoder.push(frame).unwrap());
    case.assert_codes(&codes.collect::<Vec<_>>(), case.few);
    let audio: Vec<_> = case.codes.iter().flat_map(|frame| decoder.push(&frame[..case.few]).unwrap()).collect();
    assert!(case.audio_db(&audio, case.few) > least_db(), "{} dB", case.audio_db(&audio, case.few));
    for stats in [encoder.stats(), decoder.stats()] {
        assert_eq!((stats.builds, stats.growths), (1, 0));
    }
}

#[test]
fn transformers_files_give_its_codes_and_audio_after_the_ring_wraps() {
    let (_folder, case, mimi) = open("small");
    assert_eq!((mimi.sample_rate(), mimi.hop(), mimi.codebooks(), mimi.codebook_size()), (24_000, 1920, 8, 2048));
    assert_matches(&case, &mimi);
}

#[test]
fn kyutai_s_file_streams_the_same_beside_moshi_s_config() {
    let (folder, case, _) = open("small");
    std::fs::write(folder.path().join("config.json"), r#"{"model_type": "moshi", "sliding_window": 3}"#).unwrap();
    assert_streams(&case, &load(&case.kyutai).unwrap());
}

#[test]
fn sizes_come_from_shapes_and_from_the_config() {
    let (folder, case, mimi) = open("odd");
    assert_eq!((mimi.sample_rate(), mimi.hop(), mimi.codebooks(), mimi.codebook_size()), (16_000, 80, 5, 64));
    assert_matches(&case, &mimi);
    assert_streams(&case, &load(&case.transformers.join("model.safetensors")).unwrap());
    std::fs::copy(case.transformers.join("config.json"), folder.path().join("config.json")).unwrap();
    assert_matches(&case, &load(&case.kyutai).unwrap());
}

#[test]
fn any_chunking_gives_the_same_and_needs_no_more_memory() {
    let (_folder, case, mimi) = open("odd");
    let (mut encoder, mut decoder) = (mimi.encoder(5).unwrap(), mimi.decoder(5).unwrap());
    let expected = case.first_codes(5);
    for sizes in [&[usize::MAX][..], &[1], &[79, 0, 81, 3], &[1000, 7, 161], &[5], &[80]] {
        let mut codes: Vec<_> = pieces(&case.clip, sizes).flat_map(|piece| encoder.push(piece).unwrap()).collect();
        codes.extend(encoder.finish().unwrap());
        assert_eq!(codes.len(), expected.len());
        case.assert_codes(&codes, 5);

        let audio: Vec<_> = pieces(&expected, sizes).flat_map(|piece| decoder.push(piece).unwrap()).collect();
        decoder.finish().unwrap();
        assert!(case.audio_db(&audio, 5) > least_db(), "{sizes:?}");
        assert_eq!(audio.len(), case.codes.len() * 80);
    }
    assert_eq!((encoder.stats().growths, decoder.stats().growths), (0, 0));
}

#[test]
fn every_length_gives_a_frame_for_each_hop_begun() {
    let (_folder, case, mimi) = open("odd");
    let mut encoder = mimi.encoder(1).unwrap();
    for samples in [0, 1, 39, 40, 41, 79, 80, 81, 640, 641] {
        let codes = [encoder.push(&case.clip[..samples]).unwrap(), encoder.finish().unwrap()].concat();
        assert_eq!(codes.len(), samples.div_ceil(80));
        case.assert_codes(&codes[..samples / 80], 1);
        assert_eq!(mimi.decode(&codes, 1).unwrap().len(), codes.len() * 80);
    }
}

#[test]
fn equal_entries_give_the_first_of_their_codes() {
    let (_folder, case, _) = open("odd");
    // The upper half of each codebook becomes a copy of the lower, and then of nothing that is near.
    let codes = [1.0, 1e4].map(|factor| {
        let path = case.transformers.join(format!("{factor}.safetensors"));
        crate::bad_input::rewrite(&case.transformers, &path, |name, _, values| {
            if name.ends_with("embed_sum") || name.ends_with("cluster_usage") {
                let (half, factor) = (values.len() / 2, if name.ends_with("embed_sum") { factor } else { 1.0 });
                (0..half).for_each(|at| values[half + at] = values[at] * factor);
            }
        });
        load(&path).unwrap().encode(&case.clip, 5).unwrap()
    });
    assert!(codes[0] == codes[1] && codes[0].iter().all(|&code| code < 32));
}

fn assert_case_from(variable: &str) {
    let case = Case::open(Path::new(&std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"))));
    for path in [&case.transformers, &case.kyutai] {
        let mimi = load(path).unwrap();
        assert_matches(&case, &mimi);
        assert_streams(&case, &mimi);
    }
}

#[test]
#[ignore = "needs GGML_MIMI_CASE from tests/oracles/make_mimi_case.py: run tests/slow.sh mimi"]
fn seeded_mimi_matches_at_full_size() {
    assert_case_from("GGML_MIMI_CASE");
}

#[test]
#[ignore = "needs Kyutai's weights, as GGML_REAL_MIMI: see docs/mimi.md"]
fn real_mimi_matches_transformers() {
    assert_case_from("GGML_REAL_MIMI");
}

/// Random weights cannot do this. The codec keeps what is heard and not the waveform, so loudness is compared.
#[test]
#[ignore = "needs Kyutai's weights, as GGML_REAL_MIMI: see docs/mimi.md"]
fn real_mimi_gives_speech_back() {
    let case = Case::open(Path::new(&std::env::var_os("GGML_REAL_MIMI").expect("GGML_REAL_MIMI is not set")));
    let mimi = load(&case.kyutai).unwrap();
    let audio = mimi.decode(&mimi.encode(&case.clip, 8).unwrap(), 8).unwrap();
    let loudness = |audio: &[f32]| -> Vec<f32> {
        audio
            .chunks_exact(mimi.hop())
            .map(|frame| frame.iter().map(|sample| sample * sample).sum::<f32>().sqrt())
            .collect()
    };
    let db = ggml_test_support::snr_db(&loudness(&audio[..case.clip.len()]), &loudness(&case.clip));
    assert!(db > 10.0, "the loudness agrees at {db:.1} dB");
}
