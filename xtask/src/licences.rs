//! The licences of everything that is linked into a distribution, and the source that some of them call for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};

use crate::tools::{cargo, copy_tracked, metadata, output, pack, rustc};
use crate::{copy_tree, root, source};

/// Only a build script links this crate, but its lexicons go into the programs.
const DATA: &str = "misaki-rs";

struct Crate {
    /// With its version.
    name: String,
    /// An SPDX expression.
    licence: String,
    authors: Vec<String>,
    folder: PathBuf,
}

impl Crate {
    fn is_copyleft(&self) -> bool {
        ["GPL", "MPL"].iter().any(|family| self.licence.contains(family))
    }

    /// Whether it offers a licence whose text we ship as our own, or Boost's, which asks for none with machine code.
    fn needs_no_text(&self) -> bool {
        let mut choices = self.licence.split(" OR ").flat_map(|part| part.split('/'));
        choices.any(|choice| ["MIT", "Apache-2.0", "BSL-1.0"].contains(&choice))
    }
}

/// Fills `folder` for the builds that `selections` describe, each as cargo's packages and features.
pub fn write(selections: &[Vec<String>], target: &str, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let ggml = source::locate(&root().join("ggml-sys"), &root().join("target/xtask")).map_err(Error::msg)?;
    // The pinned copy has its licence one folder up.
    let ggml = [ggml.join("LICENSE"), ggml.with_file_name("LICENSE")].into_iter().find(|file| file.exists());
    let sysroot = PathBuf::from(output(rustc().arg("--print=sysroot"))?.trim());
    for (from, name) in [
        (root().join("LICENSE-APACHE"), "LICENSE-APACHE"),
        (root().join("LICENSE-MIT"), "LICENSE-MIT"),
        (root().join("xtask/dist/GPL-3.0.txt"), "GPL-3.0.txt"),
        (ggml.context("ggml's source has no LICENSE")?, "ggml.txt"),
        (sysroot.join("share/doc/rust/COPYRIGHT-library.html"), "rust.html"),
    ] {
        fs::copy(&from, folder.join(name)).with_context(|| format!("cannot copy {}", from.display()))?;
    }

    let crates = linked_crates(selections, target)?;
    fs::write(folder.join("crates.txt"), notices(&crates)?)?;

    // The LGPL lets users relink the programs, which takes our source too.
    let sources = folder.join("source");
    copy_tracked(":!tests/fixtures", &sources.join("ggml-rs"))?;
    for copyleft in crates.iter().filter(|each| each.is_copyleft()) {
        copy_tree(&copyleft.folder, &sources.join(copyleft.name.replace(" v", "-")))?;
    }
    pack(&sources, false).map(drop)
}

/// Other people's crates, without those that only run during the build.
fn linked_crates(selections: &[Vec<String>], target: &str) -> Result<Vec<Crate>> {
    let mut linked = BTreeSet::new();
    for selection in selections {
        let mut tree = cargo();
        tree.args(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", "--target", target]);
        linked.extend(output(tree.args(selection))?.lines().map(|line| line.trim_end_matches(" (*)").to_owned()));
    }
    let metadata = metadata(&["--locked", "--all-features"])?;
    let mut crates = Vec::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let text = |key: &str| package[key].as_str().with_context(|| format!("{} has no {key}", package["name"]));
        let name = format!("{} v{}", text("name")?, text("version")?);
        if linked.remove(&name) || text("name")? == DATA {
            let authors = package["authors"].as_array().into_iter().flatten().filter_map(|author| author.as_str());
            crates.push(Crate {
                name,
                licence: text("license")?.into(),
                authors: authors.map(String::from).collect(),
                folder: Path::new(text("manifest_path")?).with_file_name(""),
            });
        }
    }
    // cargo names our own crates with their folders.
    let ours = format!(" ({}", root().components().as_path().display());
    linked.retain(|line| !line.is_empty() && !line.contains(&ours));
    ensure!(linked.is_empty(), "cannot find the licences of {linked:?}");
    Ok(crates)
}

/// A list of the crates, and then each distinct text once, under the files that hold it.
fn notices(crates: &[Crate]) -> Result<String> {
    let mut notices = String::new();
    let mut holders = BTreeMap::<String, Vec<String>>::new();
    for each in crates {
        let Crate { name, licence, authors, folder } = each;
        let by = if authors.is_empty() { String::new() } else { format!(", by {}", authors.join(", ")) };
        writeln!(notices, "{name}: {licence}{by}")?;
        let files = licence_files(folder)?;
        ensure!(!files.is_empty() || each.needs_no_text(), "{name} lacks the text of its licence, {licence}");
        for file in files {
            let text = String::from_utf8_lossy(&fs::read(&file)?).replace('\r', "");
            let holder = format!("{name}: {}", file.strip_prefix(folder)?.display());
            holders.entry(text.trim_matches('\n').into()).or_default().push(holder);
        }
    }
    for (text, holders) in holders {
        write!(notices, "\n{0:=<80}\n{1}\n{0:-<80}\n{text}\n", "", holders.join("\n"))?;
    }
    Ok(notices)
}

/// At any depth, since a crate may carry a C library with a licence of its own.
fn licence_files(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            files.extend(licence_files(&entry.path())?);
        } else if ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start)) {
            files.insert(entry.path());
        }
    }
    Ok(files)
}
