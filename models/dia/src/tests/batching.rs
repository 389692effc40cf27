//! Requests in a batch against the same requests alone, which the parent module holds to transformers.

use std::collections::BTreeMap;

use ggml_common::{Batch as _, RequestId};
use ggml_rs::testing::{Fault, StrictDevice, StrictOptions};
use ggml_speech::{SpeechEvent, SpeechSummary};

use super::*;

/// The case's own request, which ends by itself, among others that differ in everything. One passes 256 rows and bytes.
fn mixed_requests(case: &Case) -> Vec<Request> {
    let other = |text: &str, max_tokens, seed: Option<u64>| {
        let mut request = Request::new(text);
        (request.max_tokens, request.seed, request.temperature) =
            (Some(max_tokens), seed, Some(f32::from(seed.is_some())));
        request
    };
    let long = format!("[S2] {}", "On and on it goes. ".repeat(15));
    vec![
        other("[S1] A.", 19, None),
        greedy(case),
        other(&long, 270, None),
        other("[S1] Drawn.", 40, Some(3)),
        other("[S2] Last in.", 33, None),
    ]
}

fn options(streams: usize) -> BatchOptions {
    BatchOptions { streams, max_tokens: Some(300), max_text_bytes: Some(300) }
}

/// Steps to the end, and gives each request's audio and summary.
fn drain(batch: &mut Batch, mut on_error: impl FnMut(Error)) -> BTreeMap<RequestId, (Vec<f32>, Option<SpeechSummary>)> {
    let mut outcomes = BTreeMap::<_, (Vec<f32>, Option<SpeechSummary>)>::new();
    while !batch.is_idle() {
        for event in batch.step().map_err(&mut on_error).unwrap_or_default() {
            match event {
                SpeechEvent::Audio(id, samples) => outcomes.entry(id).or_default().0.extend(samples),
                SpeechEvent::Finished(id, summary) => {
                    assert!(outcomes.entry(id).or_default().1.replace(summary).is_none())
                }
                other => panic!("{other:?}"),
            }
        }
    }
    outcomes
}

/// Five requests through three streams. Gives the codes of the case's own.
fn assert_same_alone(name: &str, release: Release, loading: &LoadOptions) -> (Case, Vec<Vec<u32>>) {
    let (_folder, case) = case(name);
    let dia =
        Dia::load(&case.dia, Dac::load(&case.dac, loading).unwrap(), loading).unwrap().with_rules(Rules::of(release));
    let (requests, mut batch) = (mixed_requests(&case), dia.batch(&options(3)).unwrap());
    let ids: Vec<_> = requests.iter().map(|request| batch.submit(request).unwrap()).collect();
    let frames = batch.draw_all();
    let of = |id| frames[&id].clone();
    for (request, &id) in requests.iter().zip(&ids) {
        let (together, alone) = (of(id), codes(&dia, request));
        let same = together.iter().zip(&alone).take_while(|(a, b)| a == b).count();
        // Only the case's own request is free of near ties, and on a GPU one of those may come in any frame.
        // Drawing among flat logits makes every token one.
        let on_gpu = rounds_operands() && loading.resolve_device().unwrap().kind() != ggml_rs::DeviceKind::Cpu;
        let least = if on_gpu && id != ids[1] { usize::from(request.seed.is_none()) } else { alone.len() };
        println!("{name}: {same} of {} frames are the same", alone.len());
        assert!(same >= least && together.len() == alone.len(), "{name}, {:?}: {}", loading.quantize, request.text);
    }
    (case, of(ids[1]))
}

#[test]
fn each_request_gets_the_codes_that_it_gets_alone() {
    for (name, release) in [("june-ends", Release::June), ("april", Release::April)] {
        let (case, codes) =
            assert_same_alone(name, release, &LoadOptions::default().on(device()).quantized(DType::F32));
        assert_eq!(codes, case.expected.codes);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "other CPUs may leave these types to ggml")]
fn own_kernels_round_alike_alone_and_in_a_batch() {
    for dtype in [DType::F16, DType::Q8_0, DType::Q4_0] {
        let cpu = ggml_rs::Device::cpu().unwrap().with_threads(1);
        assert_same_alone("june-ends", Release::June, &LoadOptions::default().on(cpu).quantized(dtype));
    }
}

#[test]
fn audio_and_summaries_are_each_request_s_own_and_a_cancelled_one_leaves_no_trace() {
    let (_folder, case) = case("june-ends");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (requests, mut batch) = (mixed_requests(&case), dia.batch(&options(3)).unwrap());
    let [first, own, long, drawn, last] = [0, 1, 2, 3, 4].map(|at| batch.submit(&requests[at]).unwrap());
    assert!((0..5).all(|_| batch.step().unwrap().is_empty()));
    assert_eq!([first, long, last, first].map(|id| batch.cancel(id)), [true, true, true, false]);

    let outcomes = drain(&mut batch, |error| panic!("{error}"));
    assert!(outcomes.keys().eq([&own, &drawn]));
    let (audio, summary) = &outcomes[&own];
    assert!(snr_db(audio, &case.audio) > least_audio_db());
    let SpeechSummary { stats, warnings, .. } = summary.clone().unwrap();
    assert_eq!((stats.steps, stats.plan_growths, warnings.len()), (12 + 15, 0, 0));
    assert_eq!((stats.audio.as_secs_f64() * 44_100.0).round() as usize, case.audio.len());
    assert!(outcomes[&drawn].1.as_ref().unwrap().warnings[1].contains("limit of 40 tokens"));
}

#[test]
fn a_paused_request_lends_its_stream_and_goes_on_where_it_stopped() {
    let (_folder, case) = case("june-ends");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (requests, mut batch) = (mixed_requests(&case), dia.batch(&options(1)).unwrap());
    let [own, short] = [1, 0].map(|at| batch.submit(&requests[at]).unwrap());
    (0..20).for_each(|_| assert!(batch.step().unwrap().is_empty()));
    batch.pause(own);
    let events: Vec<_> = (0..40).flat_map(|_| batch.step().unwrap()).collect();
    assert!(matches!(events[..], [SpeechEvent::Audio(..), SpeechEvent::Finished(id, _)] if id == short));
    assert!(!batch.is_idle());

    // Of its 27 steps, none is made twice.
    batch.resume(own);
    let events: Vec<_> = (20..27).flat_map(|_| batch.step().unwrap()).collect();
    let [SpeechEvent::Audio(_, audio), SpeechEvent::Finished(..)] = &events[..] else { panic!("{events:?}") };
    assert!(snr_db(audio, &case.audio) > least_audio_db());
}

#[test]
fn a_failure_of_the_device_loses_nothing() {
    let (_folder, case) = case("june-ends");
    let strict = StrictDevice::new(StrictOptions::default()).unwrap();
    let on_strict = LoadOptions::default().on(strict.device());
    let dia = Dia::load(&case.dia, Dac::load(&case.dac, &on_strict).unwrap(), &on_strict).unwrap();
    let requests = &mixed_requests(&case)[..2];
    let run = |failing: Option<usize>| {
        let (mut batch, mut errors) = (dia.batch(&options(2)).unwrap(), 0);
        requests.iter().for_each(|request| _ = batch.submit(request).unwrap());
        let before = strict.counts().computes;
        failing.inspect(|&nth| strict.fail(Fault::Compute, nth));
        let audio: Vec<_> = drain(&mut batch, |_| errors += 1).into_values().map(|(audio, _)| audio).collect();
        (audio, errors, strict.counts().computes - before)
    };
    let (expected, _, computes) = run(None);
    assert!(snr_db(&expected[1], &case.audio) > 50.0);
    // Every run fails once: the encoder's, the steps, the move of a slot, and the codec's.
    let mut errors = 0;
    for nth in 1..computes {
        let (audio, count, _) = run(Some(nth));
        assert!(audio.iter().zip(&expected).all(|(audio, expected)| snr_db(audio, expected) > 80.0), "run {nth}");
        errors += count;
    }
    assert!(errors == computes - 1, "{errors} errors for {computes} runs");
    assert_eq!(strict.device().fallbacks(), [""; 0]);
}

#[test]
fn a_raised_flag_stops_a_step_before_it_costs_anything() {
    let (_folder, case) = case("june-ends");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (mut batch, raised) = (dia.batch(&options(2)).unwrap(), ggml_rs::Cancel::default());
    let [first, own] = [(); 2].map(|()| batch.submit(&greedy(&case)).unwrap());
    raised.request();
    let mut events = Vec::new();
    for step in 0..12 + 15 {
        assert!(raised.watch(|| batch.step()).is_err());
        assert!(step != 5 || raised.watch(|| batch.cancel(first)));
        events.extend(batch.step().unwrap());
    }
    let [SpeechEvent::Audio(id, audio), SpeechEvent::Finished(..)] = &events[..] else { panic!("{events:?}") };
    assert!(*id == own && snr_db(audio, &case.audio) > least_audio_db());
}

#[test]
fn a_request_whose_logits_overflow_fails_alone() {
    let (_folder, case) = case("june-ends");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let (mut batch, mut overflowing) = (dia.batch(&options(2)).unwrap(), greedy(&case));
    let own = batch.submit(&greedy(&case)).unwrap();
    assert!((0..3).all(|_| batch.step().unwrap().is_empty()));
    // `submit` would refuse this scale.
    overflowing.cfg_scale = Some(f32::INFINITY);
    let doomed = batch.queue(
        generate::Generation::new(&dia.model.config, dia.rules, &overflowing, dia.limits()).unwrap(),
        &overflowing,
    );
    let events = batch.step().unwrap();
    assert!(
        matches!(&events[..], [SpeechEvent::Failed(id, error)] if *id == doomed && error.to_string().contains("not finite"))
    );
    assert!(snr_db(&drain(&mut batch, |error| panic!("{error}"))[&own].0, &case.audio) > least_audio_db());
}

#[test]
fn sizes_are_checked() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let refusal = |options| dia.batch(&options).unwrap_err().to_string();
    assert_eq!(refusal(BatchOptions::new(0)), "a batch has 1 to 256 streams, not 0");
    assert_eq!(refusal(BatchOptions::new(usize::MAX)), format!("a batch has 1 to 256 streams, not {}", usize::MAX));
    assert_eq!(refusal(BatchOptions { max_tokens: Some(0), ..options(1) }), "`max_tokens` must be at least 1");

    let mut batch = dia.batch(&BatchOptions { max_text_bytes: Some(10), ..options(1) }).unwrap();
    let error = batch.submit(&Request::new("[S1] Too long for that.")).unwrap_err();
    assert_eq!(error.to_string(), "there is room for 10 bytes of text, too few to speak the prompt in pieces");
    assert!(batch.submit(&Request::new(" ")).is_err() && batch.is_idle());
}
