//! Finding the weight files in a model's folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::limits::{Limit, MAX_FILES, check_json, check_name};
use crate::{Error, Result};

const INDEX: &str = ".safetensors.index.json";
const MAX_INDEX_BYTES: u64 = 16 << 20;
/// Two for each tensor that a checkpoint may have, and some to spare.
const MAX_INDEX_VALUES: u64 = 150_000;

pub(super) fn is_index(path: &Path) -> bool {
    path.to_string_lossy().ends_with(INDEX)
}

/// Whether `name` is `NAME-00002-of-0000N.gguf` or after it.
fn is_later_part(name: &str) -> bool {
    let number = |text: &str| text.parse::<u32>().ok().filter(|_| text.len() == 5);
    let fields: Vec<_> = name.trim_end_matches(".gguf").rsplit('-').collect();
    matches!(fields[..], [count, "of", part, ..] if number(count).is_some() && number(part) > Some(1))
}

/// The one file that stands for the folder's weights.
pub(super) fn main_file(folder: &Path) -> Result<PathBuf> {
    let entries = fs::read_dir(folder).map_err(Error::io(folder))?;
    let names: BTreeSet<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let preferences: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == "model.safetensors.index.json",
        &|name| name == "model.safetensors",
        &|name| name.ends_with(INDEX),
        &|name| name.ends_with(".safetensors"),
        &|name| name.ends_with(".gguf") && !is_later_part(name),
    ];
    for wanted in preferences {
        // macOS leaves `._` twins of files on foreign disks.
        match names.iter().map(String::as_str).filter(|name| !name.starts_with('.') && wanted(name)).collect::<Vec<_>>()
            [..]
        {
            [] => {}
            [only] => return Ok(folder.join(only)),
            ref several => {
                let problem =
                    format!("the folder has several weight files and no index; name one of {}", several.join(", "));
                return Err(Error::format(folder, problem));
            }
        }
    }
    Err(Error::format(folder, "the folder has no .safetensors or .gguf file"))
}

/// The files that an index lists, all in its own folder.
pub(super) fn shards(index: &Path) -> Result<Vec<PathBuf>> {
    let (file, length) = super::open_file(index)?;
    if length > MAX_INDEX_BYTES {
        return Err(Error::format(index, format!("the index is larger than the limit of {MAX_INDEX_BYTES} bytes")));
    }
    let (mut text, refused) = (Vec::new(), |problem| Error::format(index, problem));
    file.take(length).read_to_end(&mut text).map_err(Error::io(index))?;
    check_json(&text, &mut Limit::new(MAX_INDEX_VALUES, "JSON values in its index")).map_err(refused)?;
    let damaged = |problem: String| Error::format(index, format!("the index is damaged: {problem}"));
    let json: serde_json::Value = serde_json::from_slice(&text).map_err(|error| damaged(error.to_string()))?;
    let map = json["weight_map"].as_object().ok_or_else(|| damaged("it has no weight_map".into()))?;
    let mut names = BTreeSet::new();
    for shard in map.values() {
        check_name(shard.as_str().map_or(0, str::len) as u64).map_err(refused)?;
        let name = shard.as_str().filter(|name| Path::new(name).file_name().is_some_and(|plain| plain == *name));
        names.insert(name.ok_or_else(|| damaged(format!("{shard} is not a file name")))?);
    }
    if names.len() > MAX_FILES {
        return Err(refused(format!("the index lists {} files; the limit is {MAX_FILES}", names.len())));
    }
    Ok(names.into_iter().map(|name| index.with_file_name(name)).collect())
}
