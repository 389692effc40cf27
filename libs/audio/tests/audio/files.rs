//! What an `AudioFile` does to the file system.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use ggml_audio::{AudioFile, Encoder, Format, Result, read_clip};
use tempfile::tempdir;

use crate::{FORMATS, distance, sine};

pub fn fifo(folder: &Path) -> PathBuf {
    let path = folder.join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

fn save(path: impl AsRef<Path>) -> Result<()> {
    let mut file = AudioFile::create(path, Format::Wav, 8000)?;
    file.write(&[0.5; 10])?;
    file.finish()
}

fn count(folder: impl AsRef<Path>) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_file_appears_at_the_end_with_exact_sizes() {
    let samples = sine(0.5, 220.0, 16_000, 4321);
    for format in FORMATS {
        let folder = tempdir().unwrap();
        let path = folder.path().join("speech");
        let mut file = AudioFile::create(&path, format, 16_000).unwrap();
        assert_eq!(count(&folder), 0);
        samples.chunks(1000).for_each(|chunk| file.write(chunk).unwrap());
        assert!(!path.exists());
        file.finish().unwrap();
        assert_eq!(count(&folder), 1);
        if format != Format::Opus {
            assert!(fs::read(&path).unwrap() == Encoder::whole(format, 16_000, &samples).unwrap(), "{format}");
        }
        if !matches!(format, Format::Opus | Format::Pcm) {
            assert!(distance(&read_clip(&path, 1.0).unwrap().samples, &samples) < 0.025, "{format}");
        }
    }
}

#[test]
fn a_file_may_have_no_samples() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("nothing");
    for format in [Format::Flac, Format::Mp3, Format::Wav] {
        AudioFile::create(&path, format, 16_000).unwrap().finish().unwrap();
        assert!(read_clip(&path, 1.0).unwrap_err().to_string().ends_with("it is empty"), "{format}");
    }
    assert_eq!(hound::WavReader::open(&path).unwrap().len(), 0);
}

#[test]
fn a_drop_leaves_the_old_file_and_nothing_else() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("old.wav");
    fs::write(&path, "old").unwrap();
    AudioFile::create(&path, Format::Wav, 8000).unwrap().write(&[0.5; 10]).unwrap();
    assert_eq!((count(&folder), fs::read_to_string(&path).unwrap().as_str()), (1, "old"));
}

#[test]
fn a_fragment_takes_the_first_free_name() {
    let folder = tempdir().unwrap();
    let keep = |name: &str, length| {
        let mut file = AudioFile::create(folder.path().join(name), Format::Wav, 8000).unwrap();
        file.write(&vec![0.5; length]).unwrap();
        file.keep_fragment().unwrap().map(|path| path.file_name().unwrap().to_str().unwrap().to_owned())
    };
    assert_eq!((keep("a.b.wav", 0), count(&folder)), (None, 0));
    let names = [(1, "a.b.wav"), (2, "a.b.interrupted.wav"), (3, "a.b.interrupted-2.wav")];
    for (length, name) in names {
        assert_eq!(keep("a.b.wav", length).unwrap(), name);
    }
    for (length, name) in names {
        assert_eq!(hound::WavReader::open(folder.path().join(name)).unwrap().len() as usize, length);
    }
    let longest = "n".repeat(251) + ".wav";
    assert_eq!(keep(&longest, 1).unwrap(), longest);
    assert!(keep(&longest, 1).unwrap().ends_with("n.interrupted.wav"));
    assert_eq!(count(&folder), 5);
}

/// Runs itself again under a limit on the size of files.
#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    if let Some(path) = std::env::var_os("LIMITED_FILE") {
        let mut file = AudioFile::create(&path, Format::Wav, 8000).unwrap();
        assert!(file.write(&[0.5; 50_000]).unwrap_err().to_string().contains("File too large"));
        assert!(file.write(&[]).is_err());
        return println!("{}", file.finish().unwrap_err());
    }
    let folder = tempdir().unwrap();
    let path = folder.path().join("old.wav");
    fs::write(&path, "old").unwrap();
    let output = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 8; exec "$0" --nocapture a_failed_write_leaves"#])
        .arg(std::env::current_exe().unwrap())
        .env("LIMITED_FILE", &path)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("old.wav: an earlier write failed"), "{output:?}");
    assert_eq!((count(&folder), fs::read_to_string(&path).unwrap().as_str()), (1, "old"));
}

#[test]
fn links_and_permissions_are_kept() {
    let folder = tempdir().unwrap();
    let [real, link, plain] = ["real.wav", "link.wav", "plain"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().mode() & 0o777;
    symlink("real.wav", &link).unwrap();
    fs::write(&plain, "").unwrap();
    save(&link).unwrap();
    assert_eq!(mode(&real), mode(&plain));

    fs::write(&real, "old").unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    save(&link).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&real), hound::WavReader::open(&real).unwrap().len()), (0o640, 10));
}

#[test]
fn a_bad_place_is_refused_at_the_start() {
    let folder = tempdir().unwrap();
    let [input, model, link] = ["clip.wav", "model.gguf", "link.wav"].map(|name| folder.path().join(name));
    fs::write(&input, "clip").unwrap();
    fs::write(&model, "model").unwrap();
    symlink(&model, &link).unwrap();
    for (path, cause) in [
        (folder.path().join("no/speech.wav"), "its folder does not exist"),
        (folder.path().to_owned(), "it is a folder"),
        (folder.path().join("./clip.wav"), "it is one of the inputs"),
        (model, "it looks like part of a model"),
        (link, "it looks like part of a model"),
    ] {
        let error = AudioFile::create_sparing(&path, Format::Wav, 8000, &[&input]).err().unwrap();
        assert_eq!(error.to_string(), format!("cannot write {}: {cause}", path.display()));
    }
    assert_eq!(count(&folder), 3);
}

#[test]
fn a_lack_of_permission_is_found_at_the_start() {
    let folder = tempdir().unwrap();
    if fs::metadata(&folder).unwrap().uid() == 0 {
        return eprintln!("not run: root may write anywhere");
    }
    let [new, writable, locked] = ["new", "writable", "locked"].map(|name| folder.path().join(name));
    let refused = |path| AudioFile::create(path, Format::Wav, 8000).err().unwrap().to_string().contains("Permission");
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    fs::write(&writable, "").unwrap();
    fs::write(&locked, "").unwrap();
    set_mode(&locked, 0o444);
    assert!(refused(&locked));
    set_mode(folder.path(), 0o555);
    assert!(refused(&new) && refused(&writable));
    set_mode(folder.path(), 0o755);
}

#[test]
fn pipes_and_devices_get_a_stream() {
    let folder = tempdir().unwrap();
    let pipe = fifo(folder.path());
    let bytes = std::thread::scope(|scope| {
        scope.spawn(|| save(&pipe).unwrap());
        fs::read(&pipe).unwrap()
    });
    assert_eq!((bytes.len(), &bytes[36..46]), (64, &b"data\xFF\xFF\xFF\xFF\x00\x40"[..]));
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());

    save("/dev/null").unwrap();
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());
}
