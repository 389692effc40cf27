//! Which of a repository's files make up a model.

use std::collections::BTreeSet;

use crate::name::Target;

/// What a safetensors model may need beside its weights.
const COMPANIONS: [&str; 11] = [
    "config.json",
    "tokenizer.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
    // Those of sentence-transformers.
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
];
/// In a repository of ONNX exports, the one that is not quantised.
const MAIN_EXPORT: &str = "onnx/model.onnx";
/// llama.cpp's choices, in order.
const DEFAULT_QUANTIZATIONS: [&str; 2] = ["Q4_K_M", "Q8_0"];
const MAX_SUGGESTIONS: usize = 12;

/// The model's files, the main one first. Whether they are all among `files` is for [`is_whole`] to say.
pub(super) fn choose(files: &[String], target: &Target) -> Result<Vec<String>, String> {
    if let Some(names) = without_listing(target) {
        return Ok(names);
    }
    let with_settings = |mut weights: Vec<String>, folder: &str| {
        weights.extend(COMPANIONS.iter().map(|name| format!("{folder}{name}")).filter(|name| files.contains(name)));
        weights
    };
    match target {
        Target::File(file) if files.contains(file) => {
            Ok(with_settings(vec![file.clone()], file.strip_suffix(file_name(file)).unwrap_or_default()))
        }
        Target::File(file) => Err(format!("the repository has no {file}")),
        Target::Quantization(quantization) => {
            let models = single_file_models(files, "");
            match of_quantization(&models, quantization)[..] {
                [] if models.is_empty() => Err("the repository has no GGUF model".into()),
                [] => Err(format!("the repository has no {quantization} GGUF; it has {}", suggest(&models))),
                ref matching => plainest(matching),
            }
        }
        Target::Folder(folder) => {
            let is_weights = |file: &&String| {
                let name = file.strip_prefix(folder).filter(|name| !name.contains('/')).unwrap_or_default();
                name == "model.safetensors" || name.starts_with("model-") && name.ends_with(".safetensors")
            };
            let weights: Vec<_> = files.iter().filter(is_weights).cloned().collect();
            if weights.is_empty() { single_file_model(files, folder) } else { Ok(with_settings(weights, folder)) }
        }
    }
}

/// The files of a target whose name says it all: a voice and its JSON, or the parts of a split GGUF.
pub(super) fn without_listing(target: &Target) -> Option<Vec<String>> {
    match target {
        Target::File(file) if !file.ends_with(".safetensors") => Some(with_companions(file)),
        _ => None,
    }
}

/// Whether a file holds settings or a tokeniser, as opposed to weights.
pub(super) fn is_companion(file: &str) -> bool {
    file.ends_with(".json") || file.ends_with(".jinja")
}

/// Whether a snapshot's `files` hold all of the model that was chosen from them.
pub(super) fn is_whole(chosen: &[String], files: &[String], target: &Target) -> bool {
    let shards: Vec<_> = chosen.iter().filter_map(|name| part_of(name, ".safetensors")).collect();
    let has_all_shards = shards.iter().all(|shard| usize::from(shard.count) <= shards.len());
    chosen.iter().all(|name| files.contains(name)) && (has_all_shards || matches!(target, Target::File(_)))
}

/// Orders the models that different snapshots offer for one name: the lowest is what the Hub would most likely give.
pub(super) fn rank(chosen: &[String]) -> usize {
    let needed = &COMPANIONS[..2];
    if chosen[0].ends_with(".safetensors") {
        let folder = chosen[0].strip_suffix(file_name(&chosen[0])).unwrap_or_default();
        return needed.iter().filter(|needed| !chosen.contains(&format!("{folder}{needed}"))).count();
    }
    needed.len() + DEFAULT_QUANTIZATIONS.iter().take_while(|default| !has_label(&chosen[0], default)).count()
}

fn single_file_model(files: &[String], folder: &str) -> Result<Vec<String>, String> {
    let models = single_file_models(files, folder);
    let mut defaults = DEFAULT_QUANTIZATIONS.iter().map(|default| of_quantization(&models, default));
    match (&models[..], defaults.find(|matching| !matching.is_empty())) {
        _ if models.contains(&MAIN_EXPORT) => Ok(vec![MAIN_EXPORT.into()]),
        ([], _) => Err("the repository has no safetensors, GGUF or ONNX model".into()),
        ([only], _) => Ok(with_companions(only)),
        (_, Some(matching)) => plainest(&matching),
        (several, None) => Err(ambiguous(several)),
    }
}

/// Leaves out a split GGUF's later parts, vision projectors and importance matrices.
fn single_file_models<'f>(files: &'f [String], folder: &str) -> Vec<&'f str> {
    let is_model = |file: &&str| {
        let name = file_name(file).to_lowercase();
        let is_later_part = part_of(&name, ".gguf").is_some_and(|part| part.number > 1);
        name.ends_with(".onnx")
            || name.ends_with(".gguf") && !is_later_part && !name.contains("mmproj") && !name.contains("imatrix")
    };
    files.iter().map(String::as_str).filter(|file| file.starts_with(folder)).filter(is_model).collect()
}

fn of_quantization<'f>(models: &[&'f str], quantization: &str) -> Vec<&'f str> {
    models.iter().copied().filter(|model| model.ends_with(".gguf") && has_label(model, quantization)).collect()
}

/// In any case, and whole: `F16` is not in `BF16`, nor `Q4_K` in `Q4_K_M`.
fn has_label(file: &str, quantization: &str) -> bool {
    let file = file.to_lowercase();
    file.match_indices(&quantization.to_lowercase()).any(|(at, label)| {
        !file[..at].ends_with(char::is_alphanumeric) && file[at + label.len()..].starts_with(['.', '-', '/'])
    })
}

/// The model of which the others are variants, such as `m-Q8_0.gguf` beside `m-UD-Q8_0.gguf` or its own split copy.
fn plainest(models: &[&str]) -> Result<Vec<String>, String> {
    let words = |model: &str| model.split(['-', '.', '/']).map(str::to_lowercase).collect::<BTreeSet<_>>();
    let all: Vec<_> = models.iter().map(|model| words(model)).collect();
    match models.iter().zip(&all).min_by_key(|(_, words)| words.len()) {
        Some((model, fewest)) if all.iter().all(|other| fewest.is_subset(other)) => Ok(with_companions(model)),
        _ => Err(ambiguous(models)),
    }
}

fn ambiguous(models: &[&str]) -> String {
    format!("the repository has {} such models; add `/` and one's path, such as {}", models.len(), suggest(models))
}

fn suggest(models: &[&str]) -> String {
    models[..models.len().min(MAX_SUGGESTIONS)].join(", ")
}

fn with_companions(file: &str) -> Vec<String> {
    match part_of(file, ".gguf") {
        Some(Part { stem, number: 1, count }) if count > 1 => {
            (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect()
        }
        // Exports in a repository's `onnx` folder, such as Kokoro's, have no JSON of their own.
        _ if file.ends_with(".onnx") && !file.starts_with("onnx/") => vec![file.into(), format!("{file}.json")],
        _ => vec![file.into()],
    }
}

/// The fields of `STEM-00002-of-00003`.
struct Part<'f> {
    stem: &'f str,
    number: u16,
    count: u16,
}

fn part_of<'f>(file: &'f str, ending: &str) -> Option<Part<'f>> {
    let (rest, count) = file.strip_suffix(ending)?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-').filter(|(_, number)| number.len() == 5)?;
    Some(Part { stem, number: number.parse().ok()?, count: count.parse().ok()? })
}

fn file_name(file: &str) -> &str {
    file.rsplit_once('/').map_or(file, |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use crate::Name;

    fn chosen(suffix: &str, files: &str) -> Result<String, String> {
        let name = Name::parse(&format!("hf.co/a/b{suffix}")).unwrap();
        let files: Vec<_> = files.split(' ').map(String::from).collect();
        super::choose(&files, &name.target).map(|names| names.join(" "))
    }

    #[test]
    fn shards_and_configs_are_chosen_without_the_pickled_copies() {
        let shards = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors";
        let files = format!("README.md config.json dia-v1.pth {shards} model.safetensors.index.json onnx/model.onnx");
        assert_eq!(chosen("", &files).unwrap(), format!("{shards} config.json model.safetensors.index.json"));
    }

    #[test]
    fn weights_in_a_folder_come_with_that_folders_config() {
        for suffix in ["/tree/main/small", "/small/model.safetensors"] {
            let files = "config.json model.safetensors small/config.json small/model.safetensors";
            assert_eq!(chosen(suffix, files).unwrap(), "small/model.safetensors small/config.json");
        }
    }

    #[test]
    fn an_embedding_model_comes_with_its_pooling_which_is_not_its_config() {
        let files = "model.safetensors tokenizer.json modules.json 1_Pooling/config.json sentence_bert_config.json";
        assert_eq!(chosen("", &format!("{files} data_config.json onnx/model.onnx")).unwrap(), files);
        assert_eq!(super::rank(&files.split(' ').map(String::from).collect::<Vec<_>>()), 1);
    }

    #[test]
    fn a_lone_model_comes_with_its_companions() {
        assert_eq!(chosen("", "a.onnx a.onnx.json a.mp3").unwrap(), "a.onnx a.onnx.json");
        let parts = "m-00001-of-00002.gguf m-00002-of-00002.gguf";
        assert_eq!(chosen("", parts).unwrap(), parts);
    }

    #[test]
    fn the_full_precision_export_is_chosen_and_has_no_companion() {
        let files = "config.json onnx/model_q4.onnx onnx/model.onnx voices/a.bin";
        assert_eq!(chosen("", files).unwrap(), "onnx/model.onnx");
        assert_eq!(chosen("", "onnx/model_q4.onnx").unwrap(), "onnx/model_q4.onnx");
    }

    #[test]
    fn many_ggufs_give_q4_k_m_or_else_q8_0() {
        assert_eq!(chosen("", "m-F16.gguf m-Q8_0.gguf m.q4_k_m.gguf m-Q4_K_S.gguf").unwrap(), "m.q4_k_m.gguf");
        assert_eq!(chosen("", "m-F16.gguf m-Q8_0.gguf mmproj-Q4_K_M.gguf").unwrap(), "m-Q8_0.gguf");
        assert_eq!(chosen("", "imatrix_m.gguf m-F16.gguf mmproj-Q8_0.gguf m.imatrix.gguf").unwrap(), "m-F16.gguf");
        assert_eq!(chosen("", "m-Q8_0-00001-of-00002.gguf m-UD-Q8_0.gguf m-Q8_0.gguf").unwrap(), "m-Q8_0.gguf");
    }

    #[test]
    fn a_quantisation_is_matched_whole_in_any_case_and_folder() {
        let parts = "Q6_K/m-Q6_K-00001-of-00002.gguf Q6_K/m-Q6_K-00002-of-00002.gguf";
        let files =
            format!("m-BF16.gguf m-IQ4_XS.gguf m-Q4_K_M.gguf m_F16.gguf mmproj-F16.gguf model.safetensors {parts}");
        assert_eq!(chosen(":f16", &files).unwrap(), "m_F16.gguf");
        assert_eq!(chosen(":Q6_K", &files).unwrap(), parts);
        for absent in [":Q4_K", ":Q4_XS"] {
            assert!(chosen(absent, &files).unwrap_err().contains("it has m-BF16.gguf, m-IQ4_XS.gguf, m-Q4_K_M.gguf"));
        }
    }

    #[test]
    fn several_models_are_listed_for_the_user_to_pick() {
        assert!(chosen("", "Dia_Q4.gguf Dia_Q8.gguf").unwrap_err().ends_with("such as Dia_Q4.gguf, Dia_Q8.gguf"));
        assert!(chosen("", "m-1B-Q8_0.gguf m-7B-Q8_0.gguf").unwrap_err().ends_with("m-1B-Q8_0.gguf, m-7B-Q8_0.gguf"));
    }
}
