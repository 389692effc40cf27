use ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
use ggml_rs::{Cancel, HostTensor};
use ggml_test_support::write_safetensors;

use super::*;

fn on_strict(name: &str, kind: Kind) -> (StrictDevice, Expected, Moshi) {
    let (strict, case, folder) = (StrictDevice::new(StrictOptions::default()).unwrap(), expected(name), folder(kind));
    let model = load_for(&case, &folder, folder.path(), LoadOptions::default().on(strict.device()).into());
    (strict, case, model)
}

#[test]
fn a_failure_in_the_depformer_or_before_computing_costs_no_call() {
    let (strict, case, model) = on_strict("delay-2", Kind::Moshi);
    let mut calls = Calls::new(&model.model, &BatchOptions::new(1)).unwrap();
    let (mut call, cancel) = (Follower::open(&mut calls, &model, &case, &CallOptions::greedy()), Cancel::default());
    cancel.request();
    while !call.is_done() {
        strict.fail([Fault::Compute, Fault::LateCompute][call.step % 2], 2);
        assert_fails(calls.step(&[(0, [7; 8])]), "computing on");
        assert_fails(cancel.watch(|| calls.step(&[(0, [7; 8])])), "cancelled");
        assert_eq!(step_together(&mut calls, &mut [&mut call], EXACT).unwrap(), 0);
    }
}

#[test]
fn a_failure_in_the_temporal_transformer_ends_only_calls_that_had_begun_to_talk() {
    let (strict, case, model) = on_strict("prompted", Kind::PersonaPlex);
    let mut calls = Calls::new(&model.model, &BatchOptions::new(2)).unwrap();
    let [mut talking, mut waiting] = [(); 2].map(|()| Follower::open(&mut calls, &model, &case, &prompted()));
    (0..9).for_each(|_| calls.feed_prompt(talking.slot).unwrap());
    step_together(&mut calls, &mut [&mut talking], EXACT).unwrap();
    calls.feed_prompt(waiting.slot).unwrap();
    strict.fail(Fault::Compute, 1);
    assert_fails(calls.feed_prompt(waiting.slot), "computing on");
    assert_eq!(calls.prompt_left(talking.slot), None);
    (0..9).for_each(|_| calls.feed_prompt(waiting.slot).unwrap());
    while !waiting.is_done() {
        assert_eq!(step_together(&mut calls, &mut [&mut waiting], EXACT).unwrap(), 0);
    }
}

#[test]
fn a_failed_prompt_is_its_own_call_s_event_and_costs_no_other_call_its_frame() {
    let (strict, _, model) = on_strict("prompted", Kind::PersonaPlex);
    let mut batch = model.batch(&BatchOptions::new(2)).unwrap();
    let [talking, waiting] = [(); 2].map(|()| batch.open(&prompted()).unwrap());
    while batch.feed_prompt(talking).unwrap() == Status::Prompting {}
    (0..2).for_each(|_| _ = batch.step(&[(talking, &noise(1, 1))]).unwrap());
    batch.push_frame(talking, noise(1, 1));
    // A frame takes four graphs.
    strict.fail(Fault::Compute, 5);
    let events = ggml_common::Batch::step(&mut batch).unwrap();
    let outcomes: Vec<_> = events.iter().map(|(call, reply)| (*call, reply.is_ok())).collect();
    assert_eq!(outcomes, [(talking, true), (waiting, false)]);
    assert_eq!(batch.status(waiting), Status::Closed);
}

#[test]
fn a_failure_in_the_codec_leaves_the_call_open() {
    let (strict, _, model) = on_strict("delay-0", Kind::Moshi);
    let (mut batch, frame) = (model.batch(&BatchOptions::new(1)).unwrap(), noise(1, 1));
    let call = batch.open(&CallOptions::default()).unwrap();
    // The encoder, the temporal transformer, the depformer, and the decoder.
    for (nth, after) in [(1, Status::Ready), (3, Status::Ready), (4, Status::Ready), (2, Status::Closed)] {
        assert_eq!(batch.step(&[(call, &frame)]).unwrap().remove(0).unwrap().samples.len(), FRAME_SAMPLES);
        strict.fail(Fault::Compute, nth);
        assert_fails(batch.step(&[(call, &frame)]), "computing on");
        assert_eq!(batch.status(call), after);
    }
    assert!(!batch.is_full());
}

#[test]
fn a_call_that_meets_nan_ends_alone_and_leaves_none_in_its_slot() {
    const POISON: u32 = 5;
    let (case, folder, mut weights) = (expected("delay-2"), folder(Kind::Moshi), tiny::weights(Kind::Moshi));
    assert!(tiny::codes("user", 20).iter().all(|codes| codes[0] != POISON));
    let table = weights.get_mut("emb.8.weight").unwrap();
    let mut values = table.to_f32().unwrap();
    values[POISON as usize * table.shape()[1]] = f32::NAN;
    *table = HostTensor::from_f32(table.name(), table.shape(), &values).unwrap();
    write_safetensors(&folder.path().join("model.safetensors"), weights.values());
    let model = load_for(&case, &folder, folder.path(), options());

    let mut calls = Calls::new(&model.model, &BatchOptions::new(2)).unwrap();
    let [mut doomed, mut other] = [(); 2].map(|()| Follower::open(&mut calls, &model, &case, &CallOptions::greedy()));
    (0..3).for_each(|_| _ = step_together(&mut calls, &mut [&mut doomed, &mut other], f32_tolerance()).unwrap());
    assert_fails(calls.step(&[(doomed.slot, [POISON; 8])]).unwrap().remove(0), "not finite");
    let mut next = Follower::open(&mut calls, &model, &case, &CallOptions::greedy());
    assert_eq!(next.slot, doomed.slot);
    while !other.is_done() {
        step_together(&mut calls, &mut [&mut next, &mut other], f32_tolerance()).unwrap();
    }
}
