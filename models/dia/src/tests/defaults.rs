//! The sampling of a request that sets none.

use super::*;

/// Temperature, top-k, top-p and the scale of guidance.
type Values = (f32, usize, f32, f32);

/// With only a seed set, `dia` draws as it does with `values`, and each option replaces only its own default.
#[track_caller]
fn assert_defaults(dia: &Dia, values: Values) {
    let mut seeded = Request::new("[S1] Hi");
    (seeded.seed, seeded.max_tokens) = (Some(1), Some(20));
    let with = |(temperature, top_k, top_p, cfg_scale): Values| {
        let mut request = seeded.clone();
        (request.temperature, request.top_k) = (Some(temperature), Some(top_k));
        (request.top_p, request.cfg_scale) = (Some(top_p), Some(cfg_scale));
        codes(dia, &request)
    };
    let (usual, narrow) = (with(values), with((values.0, 9, values.2, values.3)));
    assert_ne!(usual, narrow);
    assert_eq!(codes(dia, &seeded), usual);
    seeded.top_k = Some(9);
    assert_eq!(codes(dia, &seeded), narrow);
}

#[test]
fn each_kind_of_file_has_its_defaults_and_converting_keeps_them() {
    let (folder, case) = case("june");
    let [gguf, target] = ["tts.gguf", "ours.gguf"].map(|name| folder.path().join(name));
    let check = |model: &Path, values| {
        assert_defaults(&load(model, &case.dac, None).unwrap(), values);
        convert([model, &case.dac], &target, |rules| rules, &LoadOptions::default().on(device())).unwrap();
        assert_defaults(&load(&target, &target, None).unwrap(), values);
    };
    check(&case.dia, (1.2, 45, 0.95, 3.0));
    case.write_gguf(&gguf, DType::F32, DType::F32);
    check(&gguf, (1.0, 50, 1.0, 3.0));
    for (guidance_scale, cfg_scale) in [(2.0, 2.0), (1.0, 0.0)] {
        let config = json!({"do_sample": true, "temperature": 1.8, "top_p": 0.9, "guidance_scale": guidance_scale});
        std::fs::write(case.dia.join("generation_config.json"), config.to_string()).unwrap();
        check(&case.dia, (1.8, 50, 0.9, cfg_scale));
    }
}
