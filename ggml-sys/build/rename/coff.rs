//! The names in a COFF object, from MSVC or MinGW.

use object::pe;
use object::read::coff::{CoffHeader, Symbol};

use super::{Field, Layout, Name, Result, Slot};

pub(super) fn layout<Header: CoffHeader>(file: &[u8]) -> Result<Layout<'_>> {
    let mut after_header = 0;
    let header = Header::parse(file, &mut after_header)?;
    let (sections, symbols) = (header.sections(file, after_header)?, header.symbols(file)?);
    let mut layout = Layout { underscore: header.machine() == pe::IMAGE_FILE_MACHINE_I386, ..Layout::default() };
    if symbols.is_empty() {
        return Ok(layout);
    }

    for (index, entry) in symbols.iter() {
        let (name, slot) = (entry.name(symbols.strings())?, Slot::CoffSymbol(Field::of(entry, file).at));
        let defined = match entry.storage_class() {
            // A common symbol has no section either, but it has a size.
            pe::IMAGE_SYM_CLASS_EXTERNAL => entry.section_number() != pe::IMAGE_SYM_UNDEFINED || entry.value() != 0,
            pe::IMAGE_SYM_CLASS_WEAK_EXTERNAL => {
                // Its default may be an undefined entry for a name that another entry defines.
                let default =
                    symbols.symbol(symbols.aux_weak_external(index)?.default_symbol())?.name(symbols.strings())?;
                let mut defined = symbols.iter().filter(|(_, other)| other.section().is_some());
                defined.any(|(_, other)| other.name(symbols.strings()).is_ok_and(|name| name == default))
            }
            _ => {
                layout.names.extend(section_of_symbol(name, slot));
                continue;
            }
        };
        layout.names.push(Name { stem: b"", symbol: name, defined, slot });
    }
    for section in sections.iter() {
        let name = section.name(symbols.strings())?;
        layout.names.extend(section_of_symbol(name, Slot::CoffSection(Field::of(section, file).at)));
        if name == b".drectve" {
            layout.pinned.extend(named_by(section.coff_data(file).map_err(|()| "its directives are cut short")?));
        }
    }

    // The string table follows the symbols, and starts with its size.
    let start = header.pointer_to_symbol_table() as usize + symbols.len() * size_of::<Header::Symbol>();
    let size = file.get(start..).and_then(|rest| rest.first_chunk()).ok_or("it has no string table")?;
    layout.strings = start..start + u32::from_le_bytes(*size).max(4) as usize;
    layout.strings_size = Field { at: start, bytes: 4 };
    Ok(layout)
}

/// MinGW's linker merges sections called `.text$symbol`, `.pdata$symbol` and so on by their names.
fn section_of_symbol(name: &[u8], slot: Slot) -> Option<Name<'_>> {
    let dollar = name.iter().position(|&byte| byte == b'$').filter(|_| name.starts_with(b"."))?;
    let (stem, symbol) = name.split_at(dollar + 1);
    Some(Name { stem, symbol, defined: false, slot })
}

/// The symbols in `/include:a` and `/alternatename:a=b`.
fn named_by(directives: &[u8]) -> impl Iterator<Item = &[u8]> {
    let directives = directives.split(|&byte| byte == 0 || byte.is_ascii_whitespace());
    directives.flat_map(|directive| {
        let mut words = directive.split(|byte| b"/:=\"".contains(byte)).filter(|word| !word.is_empty());
        let option = words.next().unwrap_or_default();
        words.filter(|_| option.eq_ignore_ascii_case(b"include") || option.eq_ignore_ascii_case(b"alternatename"))
    })
}
