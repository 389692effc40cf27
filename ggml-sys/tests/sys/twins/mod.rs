//! Links two versions of one library into a program, the second renamed.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{rename, run};

/// A command from words that hold no spaces.
fn command(words: &str) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn compile(compiler: &str, source: &str, flags: &str, object: PathBuf) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sys/twins").join(source);
    run(command(&format!("{compiler} -c {flags}")).arg(source).arg("-o").arg(&object));
    object
}

/// The program's objects: `main`, the stock library, and last the two of the renamed one.
fn objects(folder: &Path, compiler: &str, archiver: &str) -> Vec<PathBuf> {
    let library = |version: u8| {
        [0, 1].map(|part| {
            let flags = format!("-fno-rtti -DVERSION={version} -DPART={part}");
            compile(compiler, "library.cpp", &flags, folder.join(format!("v{version}-{part}.o")))
        })
    };
    let archive = folder.join("second.a");
    run(command(archiver).arg("rc").arg(&archive).args(library(2)));
    let renamed = rename::unpack(&[archive], &folder.join("renamed")).unwrap();
    [compile(compiler, "main.c", "-O0", folder.join("main.o"))].into_iter().chain(library(1)).chain(renamed).collect()
}

#[test]
fn each_version_runs_its_own_code_on_its_own_data() {
    for compiler in ["cc -O0", "cc -O2 -ffunction-sections -fdata-sections -g"] {
        let folder = TempDir::new().unwrap();
        let program = folder.path().join("program");
        run(command("cc -o").arg(&program).args(objects(folder.path(), compiler, "ar")));
        run(&mut Command::new(program));
    }
}

#[test]
fn an_object_of_another_kind_is_refused() {
    let folder = TempDir::new().unwrap();
    let archive = folder.path().join("bitcode.a");
    let header = format!("{:16}{:12}{:6}{:6}{:8}{:<10}`\n", "a.o/", "0", "0", "0", "644", 16);
    std::fs::write(&archive, [b"!<arch>\n", header.as_bytes(), b"BC\xc0\xde", &[0; 12]].concat()).unwrap();
    let error = rename::unpack(&[archive], folder.path()).unwrap_err();
    assert!(error.contains("a.o") && error.contains("link-time optimisation"), "{error}");
}

/// These programs cannot run here. A clash or a lost name fails the link, and `llvm-nm` shows any that stayed shared.
#[test]
#[ignore = "needs clang, lld, llvm and MinGW: tests/platforms/cross.sh"]
fn other_formats_link_and_share_no_name() {
    let apple = "ld64.lld -platform_version macos 13 13 -arch";
    let cases = [
        ("clang --target=arm64-apple-macos13", "darwin", format!("{apple} arm64 -o program")),
        ("clang --target=x86_64-apple-macos13", "darwin", format!("{apple} x86_64 -o program")),
        ("clang --target=x86_64-pc-windows-msvc", "gnu", "lld-link /entry:main /out:program".into()),
        ("clang --target=i686-pc-windows-msvc", "gnu", "lld-link /entry:main /out:program".into()),
        ("clang --target=aarch64-pc-windows-msvc", "gnu", "lld-link /entry:main /out:program".into()),
        ("clang --target=armv7-linux-gnueabihf -fno-exceptions", "gnu", "ld.lld -e main".into()),
        ("clang --target=aarch64_be-linux-gnu -fno-exceptions", "gnu", "ld.lld -e main".into()),
        ("x86_64-w64-mingw32-gcc", "gnu", "x86_64-w64-mingw32-gcc".into()),
        ("x86_64-w64-mingw32-gcc -Wa,-mbig-obj", "gnu", "x86_64-w64-mingw32-gcc".into()),
    ];
    for (compiler, format, linker) in cases {
        let folder = TempDir::new().unwrap();
        let archiver = format!("llvm-ar --format={format}");
        let objects = objects(folder.path(), &format!("{compiler} -fno-stack-protector"), &archiver);
        run(command(&linker).args(&objects).current_dir(&folder));

        let defined = run(command("llvm-nm --extern-only --defined-only --format=just-symbols").args(&objects[3..]));
        let names = defined.lines().filter(|line| !line.is_empty() && !line.ends_with(':'));
        let (classes, names): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with("_OBJC_CLASS_$_"));
        assert_eq!(classes.len(), usize::from(format == "darwin"), "{compiler}");
        assert!(names.len() >= 8, "{compiler}: {names:?}");
        assert!(names.iter().all(|name| name.trim_start_matches('_').starts_with("grs_")), "{compiler}: {names:?}");
        let sections = run(command("llvm-objdump --section-headers").args(&objects[3..]));
        assert!(!sections.contains("$_Z") && !sections.contains("$.refptr"), "{compiler}: {sections}");
    }
}
