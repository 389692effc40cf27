use ggml_test_support::{least_audio_db, snr_db, write_safetensors};

use super::*;

/// The context is 12 frames, and the 270 frames also wrap our ring of 256 rows.
#[test]
fn greedy_tokens_are_the_reference_s_with_a_wrapped_ring() {
    let (case, model) = case("wrapped", Kind::Wider);
    assert_same_tokens(&model, &case, &CallOptions::greedy());
}

#[test]
fn so_they_are_while_the_window_grows_and_with_other_delays() {
    for name in ["growing", "delay-0", "delay-2"] {
        let (case, model) = case(name, Kind::Moshi);
        assert_same_tokens(&model, &case, &CallOptions::greedy());
    }
}

fn start_of_wrapped() -> (Expected, TempDir) {
    let mut case = expected("wrapped");
    case.drawn.truncate(24);
    (case, folder(Kind::Wider))
}

#[test]
fn candle_s_layout_and_the_split_names_give_the_same_tokens() {
    let (case, folder) = start_of_wrapped();
    let [candle, split] = ["candle.gguf", "split.safetensors"].map(|name| folder.path().join(name));
    tiny::write_candle(Kind::Wider, &candle, DType::F32);
    let mut tensors = Vec::new();
    for (name, tensor) in tiny::weights(Kind::Wider) {
        let steps = if tiny::is_stacked(&name) { 8 } else { 1 };
        tensors.extend((0..steps).map(|step| {
            let own = name.replace("out_proj.", &format!("out_projs.{step}."));
            let own = own.replace("in_proj_", &format!("in_projs.{step}."));
            if steps > 1 { tiny::part(&tensor, step, steps) } else { tensor.clone() }.renamed(own)
        }));
    }
    write_safetensors(&split, &tensors);
    for path in [candle, split] {
        assert_same_tokens(&load_for(&case, &folder, &path, options()), &case, &CallOptions::greedy());
    }
}

#[test]
fn rounded_weights_keep_close_to_the_reference_s_logits() {
    let (case, folder) = start_of_wrapped();
    let check = |options, dtype, tolerance| {
        let model = load_for(&case, &folder, folder.path(), options);
        assert_eq!(model.dtype(), dtype);
        follow(&model, &case, &CallOptions::greedy(), tolerance);
    };
    for (dtype, tolerance) in [(DType::F16, 0.02), (DType::BF16, 0.1), (DType::Q8_0, 0.2), (DType::Q4_0, 2.0)] {
        check(options().load.quantized(dtype).into(), dtype, tolerance);
    }
    std::fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    tiny::write_candle(Kind::Wider, &folder.path().join("model.q8.gguf"), DType::Q8_0);
    check(options(), DType::Q8_0, 0.2);
}

#[test]
fn a_call_s_audio_and_text_are_the_reference_s_in_any_pieces() {
    let (model, spoken) = (load(Kind::Moshi), tiny::spoken());
    for piece in [spoken.heard.len(), FRAME_SAMPLES, 1001] {
        let mut call = model.call(&CallOptions::greedy()).unwrap();
        assert_fails(call.push(&[0.0, f32::NAN]), "sample 1 is not finite");
        let replies: Vec<_> = spoken.heard.chunks(piece).map(|samples| call.push(samples).unwrap()).collect();
        let samples: Vec<_> = replies.iter().flat_map(|reply| &reply.samples).copied().collect();
        assert!(snr_db(&samples, &spoken.samples) > least_audio_db());
        assert_eq!(replies.iter().map(|reply| &*reply.text).collect::<String>(), spoken.text);
    }
}
