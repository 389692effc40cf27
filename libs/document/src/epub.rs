//! EPUB 2 and 3: a ZIP archive of pages, with their order and a table of contents.

use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read};

use percent_encoding::percent_decode_str;
use zip::ZipArchive;

use crate::html::Html;
use crate::left_out::Omission;
use crate::outline::Outline;
use crate::tags::{Tag, Token, tokens};

const MAX_FILES: usize = 20_000;
const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_CHAPTERS: usize = 20_000;
const MAX_TITLE_BYTES: usize = 1000;
/// Each link copies the path of its own file.
const MAX_PATH_CHARACTERS: usize = 512;
const CONTAINER: &str = "META-INF/container.xml";
/// Other formats that are ZIP archives, by a file that each has.
const OTHERS: [(&str, &str); 4] = [
    ("word/document.xml", "a Word document (DOCX)"),
    ("ppt/presentation.xml", "a PowerPoint presentation (PPTX)"),
    ("xl/workbook.xml", "an Excel workbook (XLSX)"),
    ("content.xml", "an OpenDocument file (ODT)"),
];

pub(crate) enum Refusal {
    /// What the archive is instead.
    Other(&'static str),
    Problem(String),
}

impl From<String> for Refusal {
    fn from(problem: String) -> Self {
        Self::Problem(problem)
    }
}

/// Titles by their page, and then by the id that they lead to. The start of the page has none.
type Contents = HashMap<String, HashMap<String, String>>;

/// Reads a book whose pages and indices unpack to no more than `most` bytes in all.
pub(crate) fn read(bytes: &[u8], most: usize) -> Result<Outline, Refusal> {
    let mut archive = Archive::open(bytes, most)?;
    let package =
        elements(&archive.read(CONTAINER)?, "rootfile").find_map(|tag| Some(resolve("", tag.get("full-path")?)));
    let (package, _) = package.ok_or_else(|| format!("the EPUB's {CONTAINER} names no package"))?;
    let index = archive.read(&package)?;
    let items: HashMap<_, _> = elements(&index, "item")
        .filter_map(|tag| Some((tag.get("id")?.to_owned(), Item::of(&tag, &package)?)))
        .collect();

    let (mut outline, mut pages) = (Outline::new(), Vec::new());
    for entry in elements(&index, "itemref") {
        let id = entry.get("idref").unwrap_or_default();
        match items.get(id).ok_or_else(|| format!("the EPUB lists the page \"{id:.60}\", but names no file for it"))? {
            item if item.is_image => outline.left_out.count(Omission::Image),
            _ if entry.get("linear") == Some("no") => outline.left_out.count(Omission::ExtraPage),
            item => pages.push(&item.path[..]),
        }
    }
    archive.check_pages(&pages)?;

    let table = items.values().filter(|item| item.table_rank > 0).max_by_key(|item| (item.table_rank, &item.path));
    let mut contents = match table.filter(|table| archive.has(&table.path)) {
        Some(table) => contents(&archive.read(&table.path)?, &table.path),
        None => Contents::new(),
    };
    for page in pages {
        read_page(&archive.read(page)?, contents.remove(page).unwrap_or_default(), &mut outline);
    }
    Ok(outline)
}

fn read_page(page: &str, mut titles: HashMap<String, String>, outline: &mut Outline) {
    let mut html = Html::default();
    titles.remove("").iter().for_each(|title| outline.chapter(title));
    for token in tokens(page) {
        let id = if let Token::Open(tag) = &token { tag.get("id").or(tag.get("name")) } else { None };
        let title = id.and_then(|id| titles.remove(id));
        html.take(token, outline);
        title.iter().for_each(|title| outline.chapter(title));
    }
    outline.close();
}

struct Item {
    path: String,
    is_image: bool,
    /// 2 for EPUB 3's table of contents, 1 for EPUB 2's, and otherwise 0.
    table_rank: u8,
}

impl Item {
    fn of(tag: &Tag, package: &str) -> Option<Self> {
        let media_type = tag.get("media-type").unwrap_or_default();
        Some(Self {
            path: resolve(package, tag.get("href")?).0,
            is_image: media_type.starts_with("image/"),
            table_rank: if tag.has("properties", &["nav"]) { 2 } else { u8::from(media_type.contains("dtbncx")) },
        })
    }
}

/// The chapters in either kind of table: its two upper levels, and any entry that is the first for its page.
fn contents(table: &str, path: &str) -> Contents {
    let (mut contents, mut count) = (Contents::new(), 0);
    let (mut is_in_table, mut depth, mut title, mut link) = (false, 0_usize, String::new(), None);
    for token in tokens(table) {
        // An entry ends with EPUB 3's `</a>`, or with EPUB 2's `<content>`.
        let mut target = None;
        match token {
            Token::Open(tag) => match local(&tag.name) {
                "nav" | "navmap" => is_in_table = tag.has("epub:type", &["toc"]) || tag.get("epub:type").is_none(),
                "ol" | "navpoint" => depth += 1,
                "a" | "navlabel" => (title, link) = (String::new(), tag.get("href").map(str::to_owned)),
                "content" => target = tag.get("src").map(str::to_owned),
                _ => {}
            },
            Token::Close(name) => match local(&name) {
                "nav" | "navmap" => is_in_table = false,
                "ol" | "navpoint" => depth = depth.saturating_sub(1),
                "a" => target = link.take(),
                _ => {}
            },
            Token::Text(text) if title.len() < MAX_TITLE_BYTES => title.extend(text.chars().take(MAX_TITLE_BYTES)),
            _ => {}
        }
        if let Some(target) = target.filter(|_| is_in_table && count < MAX_CHAPTERS) {
            let (page, id) = resolve(path, &target);
            let titles = contents.entry(page).or_default();
            if depth <= 2 || titles.is_empty() {
                titles.insert(id, title.split_whitespace().collect::<Vec<_>>().join(" "));
            }
            count += 1;
        }
    }
    contents
}

/// A name without its namespace's prefix.
fn local(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

fn elements(xml: &str, name: &'static str) -> impl Iterator<Item = Tag> {
    let wanted =
        move |token| if let Token::Open(tag) = token { (local(&tag.name) == name).then_some(tag) } else { None };
    tokens(xml).filter_map(wanted).take(MAX_FILES + 1)
}

/// The path in the archive that a link in the file `base` leads to, and the id in that page.
fn resolve(base: &str, link: &str) -> (String, String) {
    let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let (path, id) = link.split_once('#').unwrap_or((link, ""));
    let (path, mut parts) = (decoded(path), base.split('/').collect::<Vec<_>>());
    parts.truncate(if path.starts_with('/') { 0 } else { parts.len() - usize::from(!path.is_empty()) });
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    (parts.join("/").chars().take(MAX_PATH_CHARACTERS).collect(), decoded(id))
}

struct Archive<'b> {
    zip: ZipArchive<Cursor<&'b [u8]>>,
    /// The folder that has the book, if it was zipped together with that.
    root: String,
    most: usize,
    unpacked: usize,
}

impl<'b> Archive<'b> {
    fn open(bytes: &'b [u8], most: usize) -> Result<Self, Refusal> {
        // Before the directory is read into memory. Each of its entries starts so.
        if memchr::memmem::find_iter(bytes, b"PK\x01\x02").nth(MAX_FILES).is_some() {
            return Err(format!("the EPUB has more than {MAX_FILES} files").into());
        }
        let zip = ZipArchive::new(Cursor::new(bytes))
            .map_err(|cause| format!("the EPUB or ZIP archive is damaged or cut off: {cause}"))?;
        let roots = zip.file_names().flatten().filter_map(|name| Some(name.strip_suffix(CONTAINER)?.to_owned()));
        let Some(root) = roots.min_by_key(String::len) else {
            let other = OTHERS.iter().find(|(file, _)| zip.index_for_name(file).is_some());
            return Err(Refusal::Other(other.map_or("a ZIP archive", |(_, name)| name)));
        };
        Ok(Self { zip, root, most, unpacked: 0 })
    }

    fn has(&self, path: &str) -> bool {
        self.zip.index_for_name(&format!("{}{path}", self.root)).is_some()
    }

    /// Refuses pages that are locked, or that say they are too large, before any is unpacked.
    fn check_pages(&mut self, pages: &[&str]) -> Result<(), String> {
        const LOCKS: &str = "META-INF/encryption.xml";
        let locks = if self.has(LOCKS) { self.read(LOCKS)? } else { String::new() };
        let locked: HashSet<_> =
            elements(&locks, "cipherreference").filter_map(|tag| Some(resolve("", tag.get("uri")?).0)).collect();
        if pages.iter().any(|page| locked.contains(*page)) {
            return Err("the EPUB is locked with DRM, so its text cannot be read".into());
        }
        if pages.len() > MAX_FILES {
            return Err(format!("the EPUB has more than {MAX_FILES} pages"));
        }
        let mut total = self.unpacked;
        for page in pages {
            let size = self.zip.by_name(&format!("{}{page}", self.root)).map_or(0, |file| file.size());
            total = self.count(total, page, size.try_into().unwrap_or(usize::MAX))?;
        }
        Ok(())
    }

    fn count(&self, total: usize, path: &str, size: usize) -> Result<usize, String> {
        match size {
            ..=MAX_FILE_BYTES if total + size <= self.most => Ok(total + size),
            ..=MAX_FILE_BYTES => Err(format!("the EPUB's text unpacks to more than {} MiB", self.most >> 20)),
            _ => Err(format!("the EPUB's {path:.100} unpacks to more than {} MiB", MAX_FILE_BYTES >> 20)),
        }
    }

    fn read(&mut self, path: &str) -> Result<String, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("the EPUB's {path:.100} cannot be read: {cause}");
        let file = self.zip.by_name(&format!("{}{path}", self.root)).map_err(|cause| failed(&cause))?;
        // The size that a file states may be false.
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES.min(self.most) as u64 + 1).read_to_end(&mut bytes).map_err(|cause| failed(&cause))?;
        self.unpacked = self.count(self.unpacked, path, bytes.len())?;
        ggml_text::decode(&bytes).map_err(|cause| failed(&cause))
    }
}
