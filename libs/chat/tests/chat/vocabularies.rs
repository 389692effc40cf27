//! Published vocabularies: llama.cpp's `models/ggml-vocab-*` files, and the ids that come with them.

use std::collections::HashSet;

use super::*;

/// Every one for text generation that has expected ids.
const VOCABULARIES: &str = "command-r deepseek-coder deepseek-llm falcon gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 \
    qwen2 qwen35 refact starcoder";

fn path(file: &str) -> PathBuf {
    let folder = std::env::var_os("GGML_VOCABULARIES").expect("GGML_VOCABULARIES is not set");
    Path::new(&folder).join(format!("ggml-vocab-{file}"))
}

fn texts(name: &str) -> Vec<String> {
    let all = fs::read_to_string(path(&format!("{name}.gguf.inp"))).unwrap();
    all.split_terminator("\n__ggml_vocab_test__\n").map(String::from).collect()
}

#[test]
#[ignore = "needs GGML_VOCABULARIES, a folder with llama.cpp's ggml-vocab-* files"]
fn published_vocabularies_give_their_expected_ids() {
    let mut wrong = Vec::new();
    for name in VOCABULARIES.split(' ') {
        let tokenizer = Tokenizer::from_gguf(&Checkpoint::open(path(&format!("{name}.gguf"))).unwrap()).unwrap();
        let (texts, lines) = (texts(name), fs::read_to_string(path(&format!("{name}.gguf.out"))).unwrap());
        assert!(texts.len() > 40 && texts.len() == lines.lines().count(), "{name}");
        for (text, line) in texts.iter().zip(lines.lines()) {
            let expected = line.split_whitespace().map(|id| id.parse().unwrap());
            if !tokenizer.encode(text).unwrap().into_iter().eq(tokenizer.added_bos().into_iter().chain(expected)) {
                wrong.push((name, text.clone()));
            }
        }
        println!("{name}: {} cases", texts.len());
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

/// Llama 3's commonest tokens, which span letters, digits, punctuation and line breaks, so that a wrong cut shows.
fn small_vocabulary() -> BTreeMap<String, Value> {
    let whole = Checkpoint::open(path("llama-bpe.gguf")).unwrap();
    let list = |key: &str| whole.metadata()[key].as_array().unwrap();
    let tokens = &list("tokenizer.ggml.tokens")[..20_000];
    let kept: HashSet<_> = tokens.iter().filter_map(Value::as_str).collect();
    let is_kept = |merge: &&Value| {
        let (left, right) = merge.as_str().unwrap().split_once(' ').unwrap();
        [left, right, &[left, right].concat()].iter().all(|text| kept.contains(text))
    };
    let start = Value::String("<|begin_of_text|>".into());
    let keys = [
        ("general.architecture", Value::String("llama".into())),
        ("tokenizer.ggml.model", Value::String("gpt2".into())),
        ("tokenizer.ggml.tokens", Value::Array([tokens, &[start]].concat())),
        (
            "tokenizer.ggml.merges",
            Value::Array(list("tokenizer.ggml.merges").iter().filter(is_kept).cloned().collect()),
        ),
        ("tokenizer.ggml.bos_token_id", Value::U32(tokens.len() as u32)),
        ("tokenizer.ggml.eos_token_id", Value::U32(tokens.len() as u32)),
    ];
    keys.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

#[test]
#[ignore = "needs GGML_VOCABULARIES, and llama.cpp's llama-tokenize on the PATH"]
fn published_pre_tokenisers_cut_words_as_llama_cpp_does() {
    let mut metadata = small_vocabulary();
    let mut name_it = |name: &str| {
        metadata.insert("tokenizer.ggml.pre".into(), Value::String(name.into()));
        metadata.clone()
    };
    let refusal = through_gguf(&name_it("unknown")).unwrap_err().to_string();
    let names = refusal.split_once("the supported ones are ").unwrap().1;
    let code = "it's toString(HTTPServer.getName()); // 1234567 +=2024\r\n/* a/b */\n\n/x.length _id IT'S <= `q`  \n\
        x.getElementById(y).innerHTML = 'a'test'string'value; isEmpty JavaScript YouTube;\n// end";
    let text = texts("llama-bpe").join(" ") + code;
    let scratch = tempfile::tempdir().unwrap();
    let model = scratch.path().join("model.gguf");
    let mut distinct = HashSet::new();
    for name in names.split(", ") {
        write_metadata(&model, &name_it(name));
        let tokenizer = Tokenizer::from_gguf(&Checkpoint::open(&model).unwrap()).unwrap();
        let expected = llama_tokenize(&model, &text);
        assert_eq!(tokenizer.encode(&text).unwrap(), expected, "{name}");
        distinct.insert(expected);
    }
    assert!(distinct.len() >= 10, "the text tells only {} pre-tokenisers apart", distinct.len());
}
