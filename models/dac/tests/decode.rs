//! The decoder against transformers', which decodes each case's codes in one piece.

use ggml_common::LoadOptions;
use ggml_dac::Dac;
use ggml_rs::DType;
use ggml_rs::testing::cpu_with_cuda_s_layout;
use ggml_test_support::dia::Case;
use ggml_test_support::{device, least_audio_db, max_error, rounds_operands, snr_db};

fn load(path: &std::path::Path) -> ggml_common::Result<Dac> {
    Dac::load(path, &LoadOptions::default().on(device()))
}

/// The least error in one sample that is not rounding.
fn click() -> f32 {
    if rounds_operands() { 2e-2 } else { 1e-3 }
}

fn decode(dac: &Dac, codes: &[u32], piece: usize) -> Vec<f32> {
    let (mut decoder, mut track, mut audio) = (dac.decoder().unwrap(), dac.track(), Vec::new());
    let reserved = decoder.stats().compute_bytes;
    for piece in codes.chunks(piece) {
        track.push(piece).and_then(|()| decoder.decode(&mut track, &mut audio)).unwrap();
    }
    track.end().and_then(|()| decoder.decode(&mut track, &mut audio)).unwrap();
    assert_eq!(decoder.stats().compute_bytes, reserved, "the scratch grew");
    audio
}

#[test]
fn windows_join_to_the_whole_however_the_codes_arrive() {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write("june-long", folder.path());
    let (dac, codes) = (load(&case.dac).unwrap(), case.expected.codes.concat());
    assert_eq!((dac.sample_rate(), dac.hop(), dac.codebooks(), dac.codebook_size()), (44_100, 512, 9, 1024));

    let whole = decode(&dac, &codes, usize::MAX);
    assert!(snr_db(&whole, &case.audio) > least_audio_db());
    // A ratio would hide a click at a seam. The reference is rounded to 16 bits.
    assert!(max_error(&whole, &case.audio) < click());
    assert_eq!(decode(&dac, &codes, 7), whole);
    assert!(max_error(&dac.decoder().unwrap().decode_all(&codes).unwrap(), &case.audio) < click());
}

#[test]
fn cuda_s_layout_gives_the_same_audio() {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write("june", folder.path());
    let dac = Dac::load(&case.dac, &LoadOptions::default().on(cpu_with_cuda_s_layout().unwrap())).unwrap();
    assert!(snr_db(&decode(&dac, &case.expected.codes.concat(), usize::MAX), &case.audio) > 50.0);
}

#[test]
fn every_length_gives_a_hop_for_each_frame() {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write("june-long", folder.path());
    let dac = load(&case.dac).unwrap();
    for frames in [0, 1, 8, 11, 17, 18, 64, 65, 73, 74, 138] {
        let audio = decode(&dac, &case.expected.codes[..frames].concat(), usize::MAX);
        assert_eq!(audio.len(), frames * 512);
        // All but the last 10 frames are as in the longer reference.
        let settled = frames.saturating_sub(10) * 512;
        assert!(settled == 0 || max_error(&audio[..settled], &case.audio[..settled]) < click(), "{frames} frames");
    }
}

#[test]
fn the_codec_inside_a_tts_cpp_gguf_decodes_alike() {
    let folder = tempfile::tempdir().unwrap();
    let (case, gguf) = (Case::write("june", folder.path()), folder.path().join("dia.gguf"));
    for dtype in [DType::F32, DType::F16] {
        case.write_gguf(&gguf, DType::Q4_0, dtype);
        let audio = decode(&load(&gguf).unwrap(), &case.expected.codes.concat(), usize::MAX);
        assert!(snr_db(&audio, &case.audio) > least_audio_db(), "{dtype}: {} dB", snr_db(&audio, &case.audio));
    }
}

#[test]
fn bad_codes_are_refused_and_the_stream_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write("june-ends", folder.path());
    let dac = load(&case.dac).unwrap();
    let (mut track, mut audio) = (dac.track(), Vec::new());
    let codes = case.expected.codes.concat();
    track.push(&codes[..22]).unwrap();

    let error = track.push(&[0, 0, 0, 0, 0, 1024]).unwrap_err();
    assert_eq!(error.to_string(), "frame 3 has the code 1024, but codes lie below 1024");
    assert_eq!(track.end().unwrap_err().to_string(), "the last frame has 4 of its 9 codes");

    track.push(&codes[22..]).and_then(|()| track.end()).unwrap();
    assert_eq!(track.push(&[0]).unwrap_err().to_string(), "the track has ended, and takes no more codes");
    dac.decoder().unwrap().decode(&mut track, &mut audio).unwrap();
    assert!(snr_db(&audio, &case.audio) > least_audio_db());
}

#[test]
fn other_weights_are_not_a_codec() {
    let folder = tempfile::tempdir().unwrap();
    let error = load(&Case::write("june", folder.path()).dia).unwrap_err();
    assert!(error.to_string().contains("not a DAC codec"), "{error}");
}
