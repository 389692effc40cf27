use ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_sampling::Random;
use ggml_test_support::{least_audio_db, snr_db};

use super::*;

/// Calls open, hear their prompts, step and close at random moments.
#[test]
fn calls_that_overlap_unevenly_each_follow_the_reference() {
    let ((with_prompts, model), bare) = (case("prompted", Kind::PersonaPlex), expected("bare"));
    let kinds = [(&with_prompts, prompted()), (&bare, CallOptions::greedy())];
    let mut calls = Calls::new(&model.model, &BatchOptions { calls: 3, prompt_portion: 7 }).unwrap();
    let (mut random, mut followers, mut finished) = (Random::new(Some(1)), Vec::new(), 0);
    while finished < 5 {
        if calls.free_slot().is_some() && random.uniform() < 0.2 {
            let (case, options) = &kinds[usize::from(random.uniform() < 0.5)];
            followers.push(Follower::open(&mut calls, &model, case, options));
        }
        followers.iter().for_each(|call| calls.feed_prompt(call.slot).unwrap());
        let ready =
            followers.iter_mut().filter(|call| calls.prompt_left(call.slot) == Some(0) && random.uniform() < 0.7);
        let mut ready: Vec<_> = ready.collect();
        if !ready.is_empty() {
            step_together(&mut calls, &mut ready, f32_tolerance()).unwrap();
        }
        for call in followers.extract_if(.., |call| call.is_done() || random.uniform() < 0.01) {
            calls.close(call.slot);
            finished += usize::from(call.is_done());
        }
    }
    assert_eq!(calls.stats().growths, 0);
}

#[test]
fn a_call_among_others_says_what_the_reference_says_also_in_a_used_slot() {
    let (model, spoken, other) = (load(Kind::Moshi), tiny::spoken(), noise(99, 1));
    let mut batch = model.batch(&BatchOptions::new(3)).unwrap();
    let neighbour = batch.open(&CallOptions::default()).unwrap();
    for _ in 0..2 {
        let (call, mut whole) = (batch.open(&CallOptions::greedy()).unwrap(), Reply::default());
        for (at, frame) in spoken.heard.chunks(FRAME_SAMPLES).enumerate() {
            let reply = batch.step(&[(call, frame), (neighbour, &other)][..1 + at % 2]).unwrap().remove(0).unwrap();
            whole.samples.extend(reply.samples);
            whole.text += &reply.text;
            batch.step(&[(neighbour, &other)]).unwrap();
        }
        assert!(snr_db(&whole.samples, &spoken.samples) > least_audio_db());
        assert_eq!(whole.text, spoken.text);
        batch.close(call);
    }
}

#[test]
fn each_seed_fixes_its_own_draws() {
    let (model, heard) = (load(Kind::Moshi), noise(1, 12));
    let say = |text_seed, audio_seed| {
        model.call(&CallOptions { text_seed, audio_seed, ..CallOptions::default() }).unwrap().push(&heard).unwrap()
    };
    let first = say(Some(1), Some(2));
    assert_eq!((first.samples.len(), &first), (11 * FRAME_SAMPLES, &say(Some(1), Some(2))));
    assert!(say(Some(3), Some(2)).text != first.text && say(Some(1), Some(3)).samples != first.samples);
    assert!(say(None, None) != say(None, None));
    let mute = CallOptions { pad_mult: 50.0, ..CallOptions::default() };
    assert_eq!(model.call(&mute).unwrap().push(&heard).unwrap().text, "");
}

#[test]
fn a_seed_draws_the_same_on_a_device_as_on_the_cpu_and_beside_other_options() {
    let folder = folder(Kind::Moshi);
    let heard = noise(1, 12);
    let seeded = CallOptions { text_seed: Some(1), audio_seed: Some(2), ..CallOptions::default() };
    let other = CallOptions { audio_temperature: 3.0, audio_topk: 5, ..CallOptions::default() };
    let say = |device: Device, options: &[&CallOptions]| -> Vec<f32> {
        let model = Moshi::load(folder.path(), &LoadOptions::default().on(device).into()).unwrap();
        let mut batch = model.batch(&BatchOptions::new(options.len())).unwrap();
        let calls: Vec<_> = options.iter().map(|options| batch.open(options).unwrap()).collect();
        let step = |frame| {
            let frames: Vec<_> = calls.iter().map(|&call| (call, frame)).collect();
            batch.step(&frames).unwrap().pop().unwrap().unwrap().samples
        };
        heard.chunks(FRAME_SAMPLES).flat_map(step).collect()
    };
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let alone = say(Device::named("cpu").unwrap().with_threads(1), &[&seeded]);
    assert!(snr_db(&say(strict.device(), &[&other, &seeded]), &alone) > 80.0);
}

#[test]
fn wrong_requests_are_refused_and_change_nothing() {
    let (model, frame) = (load(Kind::PersonaPlex), noise(1, 1));
    assert_fails(model.batch(&BatchOptions::new(0)), "the number of calls must be from 1 to 128, not 0");
    assert_fails(model.batch(&BatchOptions { calls: 1, prompt_portion: 0 }), "prompt_portion");
    let mut batch = model.batch(&BatchOptions { calls: 2, prompt_portion: 6 }).unwrap();
    assert_fails(batch.open(&CallOptions { text_temperature: f32::NAN, ..CallOptions::default() }), "text_temperature");
    let [call, closed] = [(); 2].map(|()| batch.open(&CallOptions::greedy()).unwrap());
    assert!(batch.is_full());
    assert_fails(batch.open(&CallOptions::default()), "no room for another call: the limit is 2");
    batch.close(closed);
    let next = batch.open(&CallOptions::default()).unwrap();
    batch.close(closed);
    assert_eq!([closed, next].map(|call| batch.status(call)), [Status::Closed, Status::Prompting]);

    assert_fails(batch.step(&[(call, &frame)]), "has not heard all of its prompt");
    assert_eq!([(); 3].map(|()| batch.feed_prompt(call).unwrap()), [Status::Prompting, Status::Ready, Status::Ready]);
    assert_fails(batch.step(&[(call, &frame), (closed, &frame)]), "is closed");
    assert_fails(batch.step(&[(call, &frame), (call, &frame)]), "two frames");
    assert_fails(batch.step(&[(call, &frame[1..])]), "1919 samples");
    assert_fails(batch.step(&[(call, &[f32::INFINITY; FRAME_SAMPLES])]), "not finite");
    assert!(batch.step(&[]).unwrap().is_empty());
    // The first frame out is the prompt's last.
    let alone = model.call(&CallOptions::greedy()).unwrap().push(&frame).unwrap();
    assert!(
        snr_db(&batch.step(&[(call, &frame)]).unwrap().remove(0).unwrap().samples, &alone.samples) > least_audio_db()
    );
}

#[test]
fn memory_is_as_stated_and_flat_and_uneven_input_builds_no_graph() {
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let model = Moshi::load(folder(Kind::Moshi).path(), &LoadOptions::default().on(strict.device()).into()).unwrap();
    let (loaded, mut batch) = (strict.counts().bytes, model.batch(&BatchOptions::new(2)).unwrap());
    let (reserved, stated) = (strict.counts(), 2 * batch.bytes_per_call() as usize + batch.stats().compute_bytes);
    assert!((reserved.bytes - loaded).abs_diff(stated) < stated / 100, "{} for {stated}", reserved.bytes - loaded);

    let frame = noise(1, 1);
    let both = [(); 2].map(|()| (batch.open(&CallOptions::default()).unwrap(), &frame[..]));
    (0..2).for_each(|_| drop(batch.step(&both).unwrap()));
    let warm = batch.stats();
    for at in 0..400 {
        assert!(batch.step([&both[..], &both[..1], &both[1..]][at % 3]).unwrap().iter().all(Result::is_ok));
    }
    assert_eq!((batch.stats(), strict.counts().allocations), (warm, reserved.allocations));
}
