//! The cache and the token are where `huggingface_hub.constants` puts them.

use std::fs;
use std::path::Path;

use ggml_hub::Settings;

/// `variables` is as in a shell: `A=1 B=2`.
fn settings(home: &Path, variables: &str) -> Settings {
    let value = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    Settings::from_variables(home.into(), |name| value(name).map(Into::into))
}

#[test]
fn each_variable_for_the_cache_overrides_the_last() {
    let home = tempfile::tempdir().unwrap();
    for (variables, cache) in [
        ("HF_HOME=", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME=~/x", "x/huggingface/hub"),
        ("XDG_CACHE_HOME=~/x HF_HOME=~/$DISK/h DISK=d", "d/h/hub"),
        ("HF_HOME=~/h HUGGINGFACE_HUB_CACHE=~/old", "old"),
        ("HF_HOME=~/h HUGGINGFACE_HUB_CACHE=~/old HF_HUB_CACHE=~/new", "new"),
    ] {
        assert_eq!(settings(home.path(), variables).cache, home.path().join(cache), "{variables}");
    }
}

#[test]
fn the_token_comes_from_a_variable_or_the_login_file() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir_all(home.path().join(".cache/huggingface")).unwrap();
    fs::write(home.path().join(".cache/huggingface/token"), "hf_login\n").unwrap();
    fs::write(home.path().join("notepad.txt"), "\u{feff}hf_saved\r\n").unwrap();
    for (variables, token) in [
        ("HF_HUB_CACHE=~/elsewhere", Some("hf_login")),
        ("HF_HOME=~/elsewhere", None),
        ("HF_TOKEN_PATH=~/notepad.txt", Some("hf_saved")),
        ("HF_TOKEN_PATH=~/notepad.txt HF_TOKEN=hf_set", Some("hf_set")),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN=True", None),
    ] {
        assert_eq!(settings(home.path(), variables).token.as_deref(), token, "{variables}");
    }
}
