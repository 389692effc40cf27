//! Our own GGUF against its sources.

use super::*;

fn converted(sources: [&Path; 2], target: &Path, quantize: Option<DType>) -> Result<(Dia, Vec<String>)> {
    let warnings = convert(sources, target, |rules| rules, &LoadOptions::default().on(device()).quantized(quantize))?;
    Ok((load(target, target, None)?, warnings))
}

#[test]
fn every_layout_gives_the_output_of_quantising_on_load() {
    let (folder, case) = case("april");
    let [nari, gguf, target] = ["nari", "tts.gguf", "ours.gguf"].map(|name| folder.path().join(name));
    case.write_nari(&nari);
    case.write_gguf(&gguf, DType::F16, DType::F16);
    for (model, codec) in [(&case.dia, &case.dac), (&nari, &case.dac), (&gguf, &gguf)] {
        for dtype in [None, Some(DType::Q4_K), Some(DType::Q8_0)] {
            let ((ours, warnings), source) =
                (converted([model, codec], &target, dtype).unwrap(), load(model, codec, dtype).unwrap());
            assert_eq!((ours.rules(), &ours.model.config), (source.rules(), &source.model.config));
            let mut request = greedy(&case);
            (request.temperature, request.seed, request.max_tokens) = (None, Some(1), Some(24));
            let [ours, source] = [ours, source].map(|dia| dia.speak(&request).unwrap().samples().unwrap());
            assert!(ours == source, "{model:?} as {dtype:?}");
            assert_eq!(warnings.iter().any(|warning| warning.contains("no encoder")), *codec == gguf);
        }
    }
}

#[test]
fn the_file_holds_the_encoder_and_the_chosen_rules() {
    let (folder, case) = case("april-clone");
    let (target, rules) = (folder.path().join("ours.gguf"), Rules { cross_rope: true, sampling: Release::June });
    convert([&case.dia, &case.dac], &target, |_| rules, &LoadOptions::default().on(device())).unwrap();
    let on_two_threads = LoadOptions::default().on(device().with_threads(2));
    assert_eq!(Dia::load_with_its_codec(&target, &on_two_threads).unwrap().rules(), rules);
    let (dia, source) = (load(&target, &target, None).unwrap(), load(&case.dia, &case.dac, None).unwrap());
    assert_eq!((dia.rules(), codes(&dia, &cloning::prompted(&case))), (rules, case.expected.codes.clone()));
    let [ours, source] = [dia, source].map(|dia| dia.clone_voice(&case.audio, 44_100, "Hi.").unwrap());
    assert_eq!(ours, source);
}

#[test]
fn sources_are_never_harmed_nor_rounded_twice() {
    let (folder, case) = case("june");
    let [gguf, target] = ["tts.gguf", "ours.gguf"].map(|name| folder.path().join(name));
    case.write_gguf(&gguf, DType::Q8_0, DType::F32);
    let refusal = |sources, target: &Path, dtype| converted(sources, target, dtype).unwrap_err().to_string();
    assert!(refusal([&gguf, &gguf], &target, Some(DType::Q4_0)).contains("already Q8_0"));
    assert!(refusal([&gguf, &gguf], &gguf, None).contains("part of the model"));
    assert!(refusal([&case.dia, &case.dac], &case.dac.join("model.safetensors"), None).contains("part of the model"));
    assert!(refusal([&case.dia, &case.dac], &case.dia.join("config.json"), None).contains("part of the model"));
    assert!(!target.exists());
}

#[test]
fn a_later_version_is_named() {
    let (folder, case) = case("june");
    let target = folder.path().join("ours.gguf");
    converted([&case.dia, &case.dac], &target, None).unwrap();
    let mut bytes = std::fs::read(&target).unwrap();
    let key = b"dia-dac.version";
    let value = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 4;
    bytes[value] = 200;
    std::fs::write(&target, bytes).unwrap();
    assert!(
        load(&target, &target, None)
            .unwrap_err()
            .to_string()
            .contains("format version 200, and this build reads up to 1")
    );
}
