//! The names in a Mach-O object.

use object::read::macho::{MachHeader, Nlist};
use object::{Endianness, macho};

use super::{Field, Layout, Name, Result, Slot};

type Header = macho::MachHeader64<Endianness>;

pub(super) fn layout(file: &[u8]) -> Result<Layout<'_>> {
    let header = Header::parse(file, 0)?;
    let endian = header.endian()?;
    let mut layout = Layout { underscore: true, big_endian: endian == Endianness::Big, ..Layout::default() };
    let mut commands = header.load_commands(endian, file, 0)?;
    while let Some(command) = commands.next()? {
        let Some(table) = command.symtab()? else { continue };
        let symbols = table.symbols::<Header, _>(endian, file)?;
        for entry in symbols.iter().filter(|entry| !entry.is_stab() && entry.n_type().is_ext()) {
            let common = entry.n_value(endian) != 0;
            layout.names.push(Name {
                stem: b"",
                symbol: entry.name(endian, symbols.strings())?,
                defined: !entry.is_undefined() || common,
                slot: Slot::Offset(Field::of(&entry.n_strx, file).at),
            });
        }
        let start = table.stroff.get(endian) as usize;
        layout.strings = start..start + table.strsize.get(endian) as usize;
        layout.strings_offset = Some(Field::of(&table.stroff, file));
        layout.strings_size = Field::of(&table.strsize, file);
    }
    Ok(layout)
}
