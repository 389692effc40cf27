//! Streams that share a batch.

use ggml_common::LoadOptions;
use ggml_mimi::Mimi;
use ggml_rs::DeviceKind;
use ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
use ggml_test_support::mimi::Case;
use ggml_test_support::{device, least_audio_db, seeded, snr_db};

use crate::open;

/// ggml's CPU kernels round differently for each number of rows. Ours do not, and a GPU always has the same number.
fn is_exact() -> bool {
    let has_own_kernels = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        && !std::env::var("GGML_RS_KERNELS").is_ok_and(|v| v == "off");
    has_own_kernels || device().kind() != DeviceKind::Cpu
}

/// Slots step and start again at random. Slots 0 and 2 take the case's clip and codes, and the others noise.
fn assert_slots_are_independent(case: &Case, mimi: &Mimi, rounds: usize) {
    let (hop, books, slots) = (mimi.hop(), mimi.codebooks(), 4);
    let (mut encoder, mut decoder) =
        (mimi.batch_encoder(slots, books).unwrap(), mimi.batch_decoder(slots, books).unwrap());
    let noise = seeded::uniform(1, "noise", case.clip.len());
    let (known, backwards) = (case.first_codes(books), case.first_codes(books).into_iter().rev().collect::<Vec<_>>());
    let inputs = [(&case.clip, &known), (&noise, &backwards)];

    let frames = rounds.min(case.clip.len() / hop);
    let alone = [0, 1, 2, 3].map(|slot| {
        let (clip, codes) = inputs[slot % 2];
        let step = |at: usize| {
            let encoded = encoder.step(&[(slot, &clip[at * hop..][..hop])]).unwrap();
            (encoded.concat(), decoder.step(&[(slot, &codes[at * books..][..books])]).unwrap().concat())
        };
        let alone: (Vec<_>, Vec<_>) = (0..frames).map(step).unzip();
        encoder.reset(slot).and(decoder.reset(slot)).unwrap();
        alone
    });
    case.assert_codes(&alone[0].0.concat(), books);
    assert!(case.audio_db(&alone[0].1.concat(), books) > least_audio_db());

    let (mut next, mut longest) = (vec![0; slots], 0);
    for draws in seeded::uniform(1, "schedule", rounds * slots).chunks(slots) {
        for slot in 0..slots {
            if next[slot] == frames || (slot > 1 && draws[slot] > 0.9) {
                encoder.reset(slot).and(decoder.reset(slot)).unwrap();
                next[slot] = 0;
            }
        }
        let active: Vec<_> = [2, 0, 3, 1].into_iter().filter(|&slot| draws[slot] > -0.4).collect();
        let audio: Vec<_> = active.iter().map(|&slot| (slot, &inputs[slot % 2].0[next[slot] * hop..][..hop])).collect();
        let codes: Vec<_> =
            active.iter().map(|&slot| (slot, &inputs[slot % 2].1[next[slot] * books..][..books])).collect();
        let (codes, audio) = (encoder.step(&audio).unwrap(), decoder.step(&codes).unwrap());
        assert_eq!((codes.len(), audio.len()), (active.len(), active.len()));
        for ((&slot, codes), audio) in active.iter().zip(codes).zip(audio) {
            let (alone, at) = (&alone[slot], next[slot]);
            let is_same = if is_exact() { audio == alone.1[at] } else { snr_db(&audio, &alone.1[at]) > 100.0 };
            assert!(codes == alone.0[at] && is_same, "slot {slot} of {active:?}, in frame {at}");
            (next[slot], longest) = (at + 1, longest.max(at));
        }
    }
    assert!(longest > frames / 2);
    assert_eq!((encoder.stats().growths, decoder.stats().growths), (0, 0));
}

#[test]
fn each_slot_gives_what_it_gives_alone_after_its_ring_wraps() {
    let (_folder, case, mimi) = open("odd");
    assert_slots_are_independent(&case, &mimi, 100);
}

#[test]
fn each_slot_gives_what_it_gives_alone_at_the_published_frame_size() {
    let (_folder, case, mimi) = open("small");
    assert_slots_are_independent(&case, &mimi, 12);
}

#[test]
fn a_gpu_runs_one_graph_once_a_step_whichever_slots_take_part() {
    let (_folder, case, _) = open("odd");
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let mimi = Mimi::load(&case.transformers, &LoadOptions::default().on(strict.device())).unwrap();
    let (mut encoder, mut decoder) = (mimi.batch_encoder(3, 5).unwrap(), mimi.batch_decoder(3, 5).unwrap());
    let before = strict.counts();
    for subset in 1..8 {
        let slots = || (0..3).filter(move |slot| subset >> slot & 1 == 1);
        encoder.step(&slots().map(|slot| (slot, &case.clip[..80])).collect::<Vec<_>>()).unwrap();
        decoder.step(&slots().map(|slot| (slot, &case.codes[0][..])).collect::<Vec<_>>()).unwrap();
        encoder.reset(subset % 3).unwrap();
    }
    assert_eq!((encoder.stats().builds, decoder.stats().builds), (1, 1));
    assert_eq!((strict.counts().computes - before.computes, strict.counts().bytes), (14, before.bytes));
    assert_eq!(strict.device().fallbacks(), [""; 0]);
}

#[test]
fn a_failed_run_resets_every_slot() {
    let (_folder, case, _) = open("odd");
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let mimi = Mimi::load(&case.transformers, &LoadOptions::default().on(strict.device())).unwrap();
    let mut encoder = mimi.batch_encoder(2, 5).unwrap();
    for fault in [Fault::Compute, Fault::LateCompute, Fault::Compute] {
        for (frame, codes) in case.clip.chunks(80).zip(&case.codes).take(3) {
            assert_eq!(encoder.step(&[(0, frame), (1, frame)]).unwrap(), [codes.clone(), codes.clone()]);
        }
        strict.fail(fault, 1);
        encoder.step(&[(0, &case.clip[..80])]).unwrap_err();
    }
}
