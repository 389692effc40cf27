//! The names in an ELF object.

use std::collections::HashSet;

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, elf};

use super::{Field, Layout, Name, Result, Slot};

pub(super) fn layout<Header: FileHeader<Endian = Endianness>>(file: &[u8]) -> Result<Layout<'_>> {
    let header = Header::parse(file)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, file)?;
    let symbols = sections.symbols(endian, file, elf::SHT_SYMTAB)?;
    if symbols.is_empty() {
        return Ok(Layout::default());
    }
    // The linker keeps one COMDAT group of each name, even when the symbol that gives the name is local.
    let groups = sections.iter().filter(|section| section.sh_type(endian) == elf::SHT_GROUP);
    let signatures: HashSet<_> = groups.map(|group| group.sh_info(endian) as usize).collect();

    let mut names = Vec::new();
    for (index, entry) in symbols.enumerate() {
        let symbol = symbols.symbol_name(endian, entry)?;
        if !symbol.is_empty() && (!entry.is_local() || signatures.contains(&index.0)) {
            let slot = Slot::Offset(Field::of(entry, file).at);
            names.push(Name { stem: b"", symbol, defined: !entry.is_undefined(endian), slot });
        }
    }

    let table = sections.section(symbols.string_section())?;
    let (start, size) = table.file_range(endian).unwrap_or_default();
    let (at, word) = (Field::of(table, file).at, if header.is_type_64() { 8 } else { 4 });
    Ok(Layout {
        names,
        pinned: Vec::new(),
        strings: start as usize..(start + size) as usize,
        strings_offset: Some(Field { at: at + 8 + 2 * word, bytes: word }), // sh_offset
        strings_size: Field { at: at + 8 + 3 * word, bytes: word },         // sh_size
        big_endian: endian == Endianness::Big,
        underscore: false,
    })
}
