//! `cache`: the models that have been downloaded.

use std::io::{self, Write};

use anyhow::Result;
use bytesize::ByteSize;
use ggml_models::files::{CachedRepository, downloads};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// Print one line of JSON for each repository
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (folder, repositories) = downloads()?;
    let mut out = io::stdout().lock();
    if args.json {
        for CachedRepository { id, bytes, unfinished_bytes, files, .. } in &repositories {
            let files: Vec<_> = files.iter().map(|(path, bytes)| json!({"path": path, "bytes": bytes})).collect();
            writeln!(
                out,
                "{}",
                json!({"id": id, "bytes": bytes, "unfinished_bytes": unfinished_bytes, "files": files})
            )?;
        }
        return Ok(());
    }
    let mut row = |bytes: u64, what: &str| writeln!(out, "{:>10}  {what}", ByteSize(bytes).to_string());
    for repository in &repositories {
        row(repository.bytes, &repository.id)?;
        for (path, bytes) in &repository.files {
            row(*bytes, &format!("  {path}"))?;
        }
        if repository.unfinished_bytes > 0 {
            row(repository.unfinished_bytes, "  (unfinished)")?;
        }
    }
    Ok(row(repositories.iter().map(|repository| repository.bytes).sum(), &format!("in all, in {}", folder.display()))?)
}
