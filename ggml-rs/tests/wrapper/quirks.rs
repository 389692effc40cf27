//! Each quirk names a place in ggml's source and a test. This fails when an upgrade or a rename loses either.

use std::fs;
use std::path::Path;

fn rust_under(folder: &Path) -> String {
    let read = |path: &Path| match path.extension() {
        None if path.is_dir() => rust_under(path),
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn each_quirk_s_source_and_test_exist() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tests =
        [".", "../examples/rpc-worker", "../tests/devices"].map(|folder| rust_under(&here.join(folder))).concat();
    let (_, fields) = include_str!("../../src/quirks.rs").split_once("struct Quirks {").unwrap();
    let lines: Vec<_> = fields.lines().take_while(|&line| line != "}").collect();
    let notes: Vec<_> = lines.windows(2).filter(|pair| pair[1].contains("pub(crate)")).collect();
    assert!(notes.len() > 20);
    for pair in notes {
        let [_, file, _, symbol, _, test, _] = pair[0].split('`').collect::<Vec<_>>()[..] else { panic!("{pair:?}") };
        let source = fs::read_to_string(Path::new(env!("GGML_SOURCE")).join("src").join(file)).expect(file);
        assert!(source.contains(symbol), "{file} has no `{symbol}`");
        assert!(tests.contains(&format!("fn {test}()")), "there is no test `{test}`");
    }
}
