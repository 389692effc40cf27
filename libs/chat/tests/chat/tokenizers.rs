//! Ids and text, from every source, against transformers and llama.cpp.

use ggml_chat::Role;
use serde::Deserialize;
use serde_json::json;

use super::*;

const FAMILIES: [&str; 6] = ["chatml", "llama3", "qwen3", "r1", "phi3", "llama2"];

#[derive(Deserialize)]
struct Cases {
    size: usize,
    stop_ids: Vec<u32>,
    texts: Vec<Text>,
    chats: Vec<Chat>,
}

#[derive(Deserialize)]
struct Text {
    text: String,
    ids: Vec<u32>,
    decoded: String,
}

#[derive(Deserialize)]
struct Chat {
    messages: Vec<(String, String)>,
    options: BTreeMap<String, serde_json::Value>,
    text: String,
    ids: Vec<u32>,
}

fn cases(folder: &Path) -> Cases {
    read_json(&folder.join("cases.json"))
}

fn check(tokenizer: &Tokenizer, cases: &Cases) {
    assert_eq!((tokenizer.vocab_size(), tokenizer.stop_ids()), (cases.size, &*cases.stop_ids), "{tokenizer:?}");
    for Text { text, ids, decoded } in &cases.texts {
        assert_eq!(&tokenizer.encode(text).unwrap(), ids, "{tokenizer:?} {text:?}");
        assert_eq!(&tokenizer.decode(ids), decoded, "{tokenizer:?}");
    }
    assert_eq!(tokenizer.decode(&[cases.size as u32, cases.size as u32 + 9, u32::MAX]), "");
    for chat in &cases.chats {
        let roles = [Role::System, Role::User, Role::Assistant, Role::Tool];
        let role = |name: &str| roles.into_iter().find(|role| role.as_str() == name).unwrap();
        let messages: Vec<_> = chat.messages.iter().map(|(name, content)| Message::new(role(name), content)).collect();
        let mut options = TemplateOptions::default();
        options.variables = chat.options.clone();
        options.add_generation_prompt = options.variables.remove("add_generation_prompt").unwrap() == true;
        let prompt = tokenizer.chat_prompt(&messages, &options).unwrap();
        assert_eq!((&prompt.text, &prompt.ids), (&chat.text, &chat.ids), "{tokenizer:?}");
    }
}

fn foreign(folder: &Path) -> Tokenizer {
    Tokenizer::from_gguf(&Checkpoint::open(folder.join("vocab.gguf")).unwrap()).unwrap()
}

fn converted(folder: &Path) -> BTreeMap<String, Value> {
    let tokenizer = Tokenizer::from_folder(folder).unwrap();
    tokenizer.gguf_metadata(tokenizer.vocab_size() + 3).unwrap()
}

/// The ids that llama.cpp gives each text with our metadata.
fn llama_cpp_ids(folder: &Path, name: &str, texts: &[Text]) -> Vec<Vec<u32>> {
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("model.gguf");
    let mut metadata = converted(folder);
    metadata.insert("general.architecture".into(), Value::String("llama".into()));
    metadata.insert("general.name".into(), Value::String(name.into()));
    write_metadata(&model, &metadata);
    texts.iter().map(|case| llama_tokenize(&model, &case.text)).collect()
}

#[test]
fn folders_match_transformers() {
    for family in FAMILIES {
        check(&load(family), &cases(&folder(family)));
    }
}

#[test]
fn foreign_ggufs_match_transformers() {
    for family in &FAMILIES[..5] {
        check(&foreign(&folder(family)), &cases(&folder(family)));
    }
    // GGUF cannot say, as this one's config does, that only the start of the text gets a space.
    let llama2 = foreign(&folder("llama2"));
    for Text { text, ids, .. } in cases(&folder("llama2")).texts {
        let differs = text.starts_with(' ') || text.contains("</s>");
        assert_eq!(llama2.encode(&text).unwrap() != ids, differs, "{text:?}");
    }
}

#[test]
fn our_ggufs_match_transformers() {
    for family in FAMILIES {
        check(&through_gguf(&converted(&folder(family))).unwrap(), &cases(&folder(family)));
    }
}

#[test]
fn our_metadata_has_what_the_gguf_package_writes() {
    for family in FAMILIES {
        let (ours, theirs) = (converted(&folder(family)), Checkpoint::open(folder(family).join("vocab.gguf")).unwrap());
        // Scores only have to be in the same order, R1's pre-tokeniser has two names, and false is the default.
        let is_free = |key: &str, value: &Value| {
            key.ends_with("scores") || value.as_str() == Some("deepseek-r1-qwen") || *value == Value::Bool(false)
        };
        for (key, value) in theirs.metadata().iter().filter(|(key, _)| key.starts_with("tokenizer.")) {
            assert!(is_free(key, value) || ours.get(key) == Some(value), "{family}: {key}");
        }
    }
    assert_error(load("r1").gguf_metadata(300), &["tokenizer.json", "336", "300"]);
}

#[test]
#[ignore = "needs llama.cpp's llama-tokenize on the PATH"]
fn llama_cpp_tokenises_our_metadata_alike() {
    for family in FAMILIES {
        let mut texts = cases(&folder(family)).texts;
        texts.retain(|case| !case.text.is_empty());
        texts.retain(|case| family != "llama2" || !(case.text.starts_with(' ') || case.text.contains("</s>")));
        for (ids, case) in llama_cpp_ids(&folder(family), family, &texts).iter().zip(&texts) {
            assert_eq!(ids, &case.ids, "{family}: {:?}", case.text);
        }
    }
}

fn published() -> PathBuf {
    std::env::var_os("GGML_CHAT_CASES").expect("GGML_CHAT_CASES is not set").into()
}

#[test]
#[ignore = "needs GGML_CHAT_CASES, from tests/oracles/chat_published.py"]
fn published_smollm2_matches_transformers() {
    let (folder, mut cases) = (published(), cases(&published()));
    check(&Tokenizer::from_folder(&folder).unwrap(), &cases);
    check(&through_gguf(&converted(&folder)).unwrap(), &cases);
    // Like llama.cpp, a foreign GGUF also stops on `<|endoftext|>`.
    cases.stop_ids.insert(0, 0);
    check(&foreign(&folder), &cases);
}

#[test]
#[ignore = "needs GGML_CHAT_CASES, and llama.cpp's llama-tokenize on the PATH"]
fn published_smollm2_converts_for_llama_cpp() {
    let mut texts = cases(&published()).texts;
    texts.retain(|case| !case.text.is_empty());
    for (ids, case) in llama_cpp_ids(&published(), "smollm2", &texts[..20]).iter().zip(&texts) {
        assert_eq!(ids, &case.ids, "{:?}", case.text);
    }
}

#[test]
fn older_file_layouts_load_alike() {
    let copy = copy_of("r1");
    let template = fs::read_to_string(copy.path().join("chat_template.jinja")).unwrap();
    fs::remove_file(copy.path().join("chat_template.jinja")).unwrap();
    let mut last = json!(null);
    edit_json(&copy.path().join("tokenizer.json"), |file| {
        for merge in file["model"]["merges"].as_array_mut().unwrap() {
            *merge = format!("{} {}", merge[0].as_str().unwrap(), merge[1].as_str().unwrap()).into();
        }
        last = file["added_tokens"].as_array_mut().unwrap().pop().unwrap();
        file["post_processor"] = json!(null);
    });
    edit_json(&copy.path().join("tokenizer_config.json"), |config| {
        config["chat_template"] =
            json!([{"name": "tool_use", "template": "x"}, {"name": "default", "template": template}]);
        config["bos_token"] = json!({"__type": "AddedToken", "content": config["bos_token"]});
        config["added_tokens_decoder"] = json!({last["id"].to_string(): last});
    });
    check(&Tokenizer::from_folder(copy.path()).unwrap(), &cases(&folder("r1")));
}

#[test]
fn stop_ids_come_from_every_file_and_the_template() {
    let copy = copy_of("chatml");
    edit_json(&copy.path().join("generation_config.json"), |config| config["eos_token_id"] = json!([7, -1, 5]));
    edit_json(&copy.path().join("config.json"), |config| config["eos_token_id"] = json!(6));
    edit_json(&copy.path().join("tokenizer_config.json"), |config| config["eos_token"] = json!("<|endoftext|>"));
    let tokenizer = Tokenizer::from_folder(copy.path()).unwrap();
    assert_eq!(tokenizer.stop_ids(), [5, 6, 7, 330, 332]);
    assert_eq!(through_gguf(&tokenizer.gguf_metadata(333).unwrap()).unwrap().stop_ids(), [5, 6, 7, 330, 332]);
}

#[test]
fn harmony_s_end_of_message_does_not_end_a_turn() {
    let stops = |markers: &[&str]| {
        let mut metadata = Checkpoint::open(folder("qwen3").join("vocab.gguf")).unwrap().metadata().clone();
        let mut append = |key: &str, values: Vec<Value>| {
            let Some(Value::Array(list)) = metadata.get_mut(key) else { panic!("{key}") };
            list.extend(values);
        };
        append("tokenizer.ggml.tokens", markers.iter().map(|&marker| Value::String(marker.into())).collect());
        append("tokenizer.ggml.token_type", vec![Value::I32(3); markers.len()]);
        let tokenizer = through_gguf(&metadata).unwrap();
        Vec::from_iter(
            markers.iter().map(|marker| tokenizer.stop_ids().contains(&tokenizer.encode(marker).unwrap()[0])),
        )
    };
    assert_eq!(stops(&["<|end|>", "<turn|>", "<|turn>"]), [true, true, false]);
    assert_eq!(stops(&["<|end|>", "<|return|>", "<|call|>"]), [false, true, true]);
}

#[test]
fn a_folder_s_pre_tokeniser_is_named_however_it_is_spelled() {
    let written = |edit: &dyn Fn(&mut serde_json::Value)| {
        let copy = copy_of("llama3");
        edit_json(&copy.path().join("tokenizer.json"), edit);
        let tokenizer = Tokenizer::from_folder(copy.path()).unwrap();
        let metadata = tokenizer.gguf_metadata(tokenizer.vocab_size())?;
        Result::Ok(metadata["tokenizer.ggml.pre"].as_str().unwrap().to_owned())
    };
    let with_split = |changes: serde_json::Value| {
        written(&|file| {
            let split = file["pre_tokenizer"]["pretokenizers"][0].as_object_mut().unwrap();
            split.extend(changes.as_object().unwrap().clone());
        })
    };
    assert_eq!(written(&|file| file["model"]["ignore_merges"] = json!(false)).unwrap(), "smaug-bpe");
    assert_eq!(with_split(json!({"behavior": "Removed", "invert": true})).unwrap(), "llama-bpe");
    // transformers' pattern for Qwen3.5, with its line breaks as characters.
    let qwen35 = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}| \
        ?[^\\s\\p{L}\\p{M}\\p{N}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+";
    assert_eq!(with_split(json!({"pattern": {"Regex": qwen35}})).unwrap(), "qwen35");
    for unknown in [json!({"behavior": "Removed"}), json!({"pattern": {"Regex": r"\w+"}})] {
        assert_error(with_split(unknown), &["no name for this pre-tokeniser"]);
    }
}

#[test]
fn the_test_helper_encodes_bytes() {
    use ggml_test_support::chat::{END_OF_TEXT, IM_END, IM_START, VOCAB_SIZE, write_tokenizer};
    let scratch = tempfile::tempdir().unwrap();
    write_tokenizer(scratch.path());
    let tokenizer = Tokenizer::from_folder(scratch.path()).unwrap();
    assert_eq!((tokenizer.vocab_size(), tokenizer.stop_ids()), (VOCAB_SIZE, &[END_OF_TEXT, IM_END][..]));
    assert!((0..=255).all(|byte| tokenizer.token_bytes(byte.into()) == [byte]));
    assert_eq!(ask(&tokenizer, "é").unwrap().ids[..9], [IM_START, 117, 115, 101, 114, 10, 0xc3, 0xa9, IM_END]);
    tokenizer.gguf_metadata(VOCAB_SIZE).unwrap();
}
