//! Wrong bytes, on the way and in the cache.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ggml_test_support::hub::{Fault, blob_name};

use crate::{Desk, GGUF, SIZE, Until, WEIGHTS, always, weights};

fn zero_a_mebibyte(path: &Path) {
    let mut file = File::options().write(true).open(path).unwrap();
    file.seek(SeekFrom::Start(1 << 20)).and_then(|_| file.write_all(&vec![0; 1 << 20])).unwrap();
}

/// The snapshot's file as another client leaves it, holding `bytes`: a link to a blob, or else a plain file.
fn plant(desk: &Desk, bytes: &[u8], is_link: bool) -> PathBuf {
    let commit = format!("{:040}", 1);
    let blob = format!("blobs/{}", blob_name("m.gguf", &weights(1)));
    let path = desk.cached(&format!("snapshots/{commit}/m.gguf"));
    for folder in [path.parent().unwrap(), &desk.cached("blobs"), &desk.cached("refs")] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(desk.cached("refs/main"), commit).unwrap();
    fs::write(if is_link { desk.cached(&blob) } else { path.clone() }, bytes).unwrap();
    #[cfg(unix)]
    if is_link {
        std::os::unix::fs::symlink(format!("../../{blob}"), &path).unwrap();
    }
    path
}

#[test]
fn blobs_are_named_as_git_and_sha256sum_name_them() {
    let desk = Desk::new();
    desk.hub.commit("a/b", "main", [("c.json", b"hello\n".into()), ("d e.bin", b"hello\n".into())]);
    desk.gives("a/b/c.json", b"hello\n");
    desk.gives("a/b/d e.bin", b"hello\n");
    assert!(desk.cached("blobs/ce013625030ba8dba906f756967f9e9ca394464a").is_file());
    assert!(desk.cached("blobs/5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03").is_file());
}

#[test]
fn wrong_bytes_never_enter_the_cache() {
    let page = |headers: &str, body: &str| Fault::Answer(200, headers.into(), body.into());
    for (fault, cause) in [
        (Fault::Zeroed, "does not match the Hub's hash"),
        (page("", "<html>Sign in</html>"), "something other than the file"),
        (page("Transfer-Encoding: chunked\r\n", "6\r\n<html>\r\n0\r\n\r\n"), "ended at 6 of"),
        (page("", &"x".repeat(SIZE)), "does not match the Hub's hash"),
    ] {
        let mut desk = Desk::with_gguf();
        desk.hub.fail(WEIGHTS, always(fault.clone()));
        desk.refuses(GGUF, cause);
        assert!(!desk.cached("blobs").join(blob_name("m.gguf", &weights(1))).exists());
        desk.settings.offline = true;
        desk.refuses(GGUF, "not in the cache");

        desk.settings.offline = false;
        desk.hub.fail(WEIGHTS, []);
        desk.gives(GGUF, &weights(1));

        let unlucky_once = Desk::with_gguf();
        unlucky_once.hub.fail(WEIGHTS, [fault]);
        unlucky_once.gives(GGUF, &weights(1));
    }
}

#[test]
fn a_small_file_is_checked_too() {
    let desk = Desk::new();
    desk.hub.commit("a/b", "main", [("c.json", b"[1, 2]".into())]);
    desk.hub.fail("GET /api/resolve-cache", always(Fault::Zeroed));
    desk.refuses("a/b/c.json", "does not match");
}

#[test]
fn a_damaged_file_is_named_offline_and_fetched_again_online() {
    let truncate = |path: &Path| File::options().write(true).open(path).unwrap().set_len(100).unwrap();
    for (name, symlinks) in [(GGUF, true), (GGUF, false), ("a/b", true)] {
        let mut desk = Desk::with_gguf();
        desk.settings.symlinks = symlinks;
        let path = desk.gives(name, &weights(1));
        assert!(symlinks || !path.is_symlink());
        for damage in [zero_a_mebibyte, truncate] {
            damage(&path);
            desk.settings.offline = true;
            desk.refuses(name, &format!("{} is damaged: run once without HF_HUB_OFFLINE", path.display()));
            desk.settings.offline = false;
            desk.hub.fail("", always(Fault::status(502, "")));
            desk.refuses(name, "is damaged: run again when it can be fetched");
            desk.hub.fail("", []);
            desk.gives(name, &weights(1));
        }
    }
}

#[cfg(unix)]
#[test]
fn damage_is_noticed_when_the_modification_time_is_put_back() {
    let desk = Desk::with_gguf();
    let path = desk.gives(GGUF, &weights(1));
    let modified = path.metadata().unwrap().modified().unwrap();
    // The status change time has the kernel's tick for its resolution.
    std::thread::sleep(Duration::from_millis(50));
    zero_a_mebibyte(&path);
    File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    desk.gives(GGUF, &weights(1));
}

#[test]
fn a_blob_that_was_deleted_is_fetched_again() {
    let desk = Desk::with_gguf();
    fs::remove_file(desk.gives(GGUF, &weights(1)).canonicalize().unwrap()).unwrap();
    desk.gives(GGUF, &weights(1));
}

/// Hashing asks whether it is cancelled, and nothing else does when the cache serves.
#[test]
fn a_file_is_hashed_again_only_once_its_record_is_old() {
    let desk = Desk::with_gguf();
    desk.fetch(GGUF).unwrap();
    let is_hashed = || desk.fetch_until(GGUF, |_| true).is_err();
    assert!(!is_hashed());
    let record = desk.cached(".ggml-rs/verified").join(blob_name("m.gguf", &weights(1)));
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 24 * 3600);
    File::options().write(true).open(record).unwrap().set_modified(long_ago).unwrap();
    assert!(is_hashed());
    desk.fetch(GGUF).unwrap();
    assert!(!is_hashed());
}

#[test]
fn another_clients_file_serves_unless_it_is_damaged() {
    for is_link in [cfg!(unix), false] {
        let mut desk = Desk::with_gguf();
        let path = plant(&desk, &weights(1), is_link);
        for offline in [true, false] {
            desk.settings.offline = offline;
            assert_eq!(desk.gives(GGUF, &weights(1)), path);
        }
        assert!(desk.starts().is_empty());
        zero_a_mebibyte(&path);
        desk.settings.offline = true;
        desk.refuses(GGUF, "is damaged");

        let desk = Desk::with_gguf();
        plant(&desk, b"<html>Sign in</html>", is_link);
        desk.gives(GGUF, &weights(1));
    }
}

#[test]
fn a_path_into_the_cache_is_repaired_or_fetched_at_its_commit() {
    let desk = Desk::new();
    desk.hub.commit("a/b", "main", [("model.safetensors", weights(1)), ("voices/v.bin", b"old".into())]);
    let folder = desk.fetch("a/b").unwrap();
    desk.hub.commit("a/b", "main", [("model.safetensors", weights(2)), ("voices/v.bin", b"new".into())]);
    let verify = |path: &Path| ggml_hub::verify(path, &desk.settings, &Until(Cell::new(0), |_| false));

    let file = folder.join("model.safetensors");
    for path in [&file, &folder] {
        zero_a_mebibyte(&file);
        assert_eq!(&verify(path).unwrap().unwrap(), path);
        assert!(fs::read(&file).unwrap() == weights(1));
    }
    assert_eq!(fs::read(verify(&folder.join("voices/v.bin")).unwrap().unwrap()).unwrap(), b"old");
    assert!(verify(&desk.home.path().join("model.safetensors")).is_none());
}
