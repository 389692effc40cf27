//! A file that is written beside its place, and takes that place only once it is whole.

#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

/// A temporary file called `STEM.RANDOM.partial`, which a drop removes.
#[derive(Debug)]
pub struct PartialFile {
    temporary: NamedTempFile,
    target: PathBuf,
    _listed: Listed,
}

impl PartialFile {
    /// Leaves `target` as it is. The new file has its permissions, or else those of any new file.
    pub fn create(target: &Path) -> io::Result<Self> {
        let mut unfinished = unfinished();
        let temporary = tempfile::Builder::new()
            .prefix(&format!("{}.", short_stem(target)))
            .suffix(".partial")
            // tempfile's own way to open a file makes it private.
            .make_in(target.with_file_name(""), |path| File::create_new(path))?;
        if let Ok(replaced) = fs::metadata(target) {
            temporary.as_file().set_permissions(replaced.permissions())?;
        }
        unfinished.push(temporary.path().to_owned());
        Ok(Self { _listed: Listed(temporary.path().to_owned()), temporary, target: target.to_owned() })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Renames the file to its target, which it replaces.
    pub fn finish(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.persist(self.target)?;
        Ok(())
    }

    /// Keeps a file that was cut short, and replaces nothing. It gives the name that it took: the first that is free of
    /// `book.wav`, `book.interrupted.wav`, `book.interrupted-2.wav` and so on.
    pub fn keep_fragment(self) -> io::Result<PathBuf> {
        self.file().sync_all()?;
        let stem = short_stem(&self.target);
        let ending = self.target.extension().map(|ending| format!(".{}", ending.display())).unwrap_or_default();
        let mut path = self.target.clone();
        for count in 1.. {
            // `persist_noclobber` needs hard links or an exclusive rename, and some file systems have neither.
            match File::create_new(&path) {
                Ok(_) => break,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Err(_) if count == 1 => path.set_file_name(format!("{stem}.interrupted{ending}")),
                Err(_) => path.set_file_name(format!("{stem}.interrupted-{count}{ending}")),
            }
        }
        self.temporary.persist(&path)?;
        Ok(path)
    }
}

/// Removes every [`PartialFile`] of the process, for an `exit` that runs no destructors. None is made meanwhile.
pub fn remove_all_and(exit: impl FnOnce()) {
    let unfinished = unfinished();
    for path in unfinished.iter() {
        let _ = fs::remove_file(path);
    }
    exit();
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An entry in [`unfinished`].
#[derive(Debug)]
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        unfinished().retain(|path| *path != self.0);
    }
}

/// Leaves room for what we append, as a name may have only 255 bytes.
fn short_stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.char_indices().take_while(|&(at, _)| at < 200).map(|(_, c)| c).collect()
}
