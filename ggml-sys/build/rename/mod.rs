//! Prefixes the symbols that ggml's objects define, so that a program can hold another ggml as well.
//!
//! The names are read from the objects, so no list can fall behind a back end. Nothing in an object moves: each new
//! name is appended to its string table, and the entries that bore the old name point there.

mod coff;
mod elf;
mod macho;

use std::collections::HashSet;
use std::error::Error;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::archive::ArchiveFile;
use object::{Endianness, FileKind};

/// The bindings' `link_name`s start with this.
pub const PREFIX: &str = "grs_";

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// Where one object keeps its names.
#[derive(Default)]
struct Layout<'a> {
    names: Vec<Name<'a>>,
    /// Names that the object's directives to the linker spell out, which therefore cannot change.
    pinned: Vec<&'a [u8]>,
    strings: Range<usize>,
    /// Where the string table's position is stored, if anywhere, and its size.
    strings_offset: Option<Field>,
    strings_size: Field,
    big_endian: bool,
    /// Whether the compiler puts `_` before each name in the source.
    underscore: bool,
}

/// A name by which the linker matches one object with another.
struct Name<'a> {
    /// Text before the symbol, as in the section `.text$symbol`.
    stem: &'a [u8],
    symbol: &'a [u8],
    defined: bool,
    slot: Slot,
}

/// A position in the file that refers to the string table.
enum Slot {
    /// A 32-bit offset.
    Offset(usize),
    /// Eight bytes: zero, and a 32-bit offset.
    CoffSymbol(usize),
    /// Eight bytes: a slash, and an offset in decimal.
    CoffSection(usize),
}

/// An integer's position in the file.
#[derive(Clone, Copy, Default)]
struct Field {
    at: usize,
    bytes: usize,
}

impl Field {
    /// `value` must borrow from `file`.
    fn of<T>(value: &T, file: &[u8]) -> Self {
        Self { at: std::ptr::from_ref(value).addr() - file.as_ptr().addr(), bytes: size_of::<T>() }
    }
}

/// Writes the archives' objects into `folder`, renamed, and returns their paths.
pub fn unpack(archives: &[PathBuf], folder: &Path) -> Result<Vec<PathBuf>, String> {
    let mut members = Vec::new();
    for path in archives {
        members.extend(read_members(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?);
    }
    let failed = |member: &str, error| format!("cannot rename the symbols of {member}: {error}");
    let layouts = members.iter().map(|(name, file)| layout(file).map_err(|error| failed(name, error)));
    let layouts = layouts.collect::<Result<Vec<_>, _>>()?;

    let pinned: HashSet<_> = layouts.iter().flat_map(|layout| &layout.pinned).collect();
    let mut ours = HashSet::new();
    for layout in &layouts {
        let defined = layout.names.iter().filter(|name| name.defined).map(|name| name.symbol);
        ours.extend(defined.filter(|name| !pinned.contains(name) && !belongs_to_toolchain(layout.split(name).1)));
    }

    fs::create_dir_all(folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    let mut paths = Vec::new();
    for (index, ((name, file), layout)) in members.iter().zip(&layouts).enumerate() {
        let path = folder.join(format!("{index}-{name}"));
        let written = layout.renamed(file, &ours).and_then(|file| Ok(fs::write(&path, file)?));
        written.map_err(|error| failed(name, error))?;
        paths.push(path);
    }
    Ok(paths)
}

fn read_members(path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let archive = fs::read(path)?;
    let members = ArchiveFile::parse(&*archive)?.members().map(|member| {
        let member = member?;
        let name = String::from_utf8_lossy(member.name());
        Ok((name.rsplit(['/', '\\']).next().unwrap_or_default().to_owned(), member.data(&*archive)?.to_vec()))
    });
    members.collect()
}

fn layout(file: &[u8]) -> Result<Layout<'_>> {
    const UNKNOWN: &str = "it is not ELF, 64-bit Mach-O or COFF; turn link-time optimisation off for C and C++";
    match FileKind::parse(file) {
        Ok(FileKind::Elf32) => elf::layout::<object::elf::FileHeader32<Endianness>>(file),
        Ok(FileKind::Elf64) => elf::layout::<object::elf::FileHeader64<Endianness>>(file),
        Ok(FileKind::MachO64) => macho::layout(file),
        Ok(FileKind::Coff) => coff::layout::<object::pe::ImageFileHeader>(file),
        Ok(FileKind::CoffBig) => coff::layout::<object::pe::AnonObjectHeaderBigobj>(file),
        _ => Err(UNKNOWN.into()),
    }
}

/// Compilers, sanitisers and C libraries put symbols in every object that they expect to find again by name. These are
/// the names that C reserves, unless they are made from a C++ name or one of ggml's. Apple's linker likewise knows
/// Objective-C classes by their symbols, so `Plan::c_flags` renames those.
///
/// The C++ library's templates are not spared: ours may be compiled for a CPU that the rest of the program never checks.
fn belongs_to_toolchain(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    name.starts_with("OBJC_")
        || name.starts_with('_') && !["_Z", "?", "ggml", "gguf"].iter().any(|part| name.contains(part))
}

impl Layout<'_> {
    /// The platform's leading underscore, and the name as the source has it.
    fn split<'n>(&self, name: &'n [u8]) -> (&'n [u8], &'n [u8]) {
        name.split_at(usize::from(self.underscore && name.starts_with(b"_")))
    }

    fn renamed(&self, original: &[u8], ours: &HashSet<&[u8]>) -> Result<Vec<u8>> {
        let mut file = original.to_vec();
        if !self.names.iter().any(|name| ours.contains(name.symbol)) {
            return Ok(file);
        }
        let strings = original.get(self.strings.clone()).ok_or("its string table is cut short")?;
        // The table grows where it is if only an archive's padding follows it, and otherwise moves to the end.
        let after = &original[self.strings.end..];
        if after.len() < 8 && after.iter().all(|byte| matches!(byte, 0 | b'\n')) {
            file.truncate(self.strings.start);
        }
        let start = file.len();
        match self.strings_offset {
            Some(field) => self.store(&mut file, field, start),
            None if start == self.strings.start => {}
            None => return Err("its string table is not at its end".into()),
        }
        file.extend(strings);

        for name in self.names.iter().filter(|name| ours.contains(name.symbol)) {
            let offset = file.len() - start;
            let (underscore, plain) = self.split(name.symbol);
            file.extend([name.stem, underscore, PREFIX.as_bytes(), plain, b"\0"].concat());
            match name.slot {
                Slot::Offset(at) => self.store(&mut file, Field { at, bytes: 4 }, offset),
                Slot::CoffSymbol(at) => file[at..][..8].copy_from_slice(&((offset as u64) << 32).to_le_bytes()),
                Slot::CoffSection(_) if offset > 9_999_999 => return Err("its string table is too large".into()),
                Slot::CoffSection(at) => file[at..][..8].copy_from_slice(format!("/{offset:\0<7}").as_bytes()),
            }
        }
        file.resize(file.len().next_multiple_of(8), 0);
        let size = file.len() - start;
        self.store(&mut file, self.strings_size, size);
        Ok(file)
    }

    fn store(&self, file: &mut [u8], field: Field, value: usize) {
        let bytes = &mut file[field.at..][..field.bytes];
        bytes.copy_from_slice(&(value as u64).to_le_bytes()[..field.bytes]);
        if self.big_endian {
            bytes.reverse();
        }
    }
}
