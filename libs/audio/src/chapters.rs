//! Chapter marks. Both formats keep them before the audio, so the finished file is copied behind them.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use crate::Format;

/// An ID3 table of contents counts its entries in a byte.
const TABLE_ENTRIES: usize = 255;

/// Where a chapter starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChapterMark {
    /// What players show.
    pub title: String,
    /// From the start of the audio.
    pub start: Duration,
}

impl ChapterMark {
    /// Control characters in the title become spaces.
    pub fn new(title: &str, start: Duration) -> Self {
        Self { title: title.replace(char::is_control, " "), start }
    }
}

impl Format {
    /// How many chapter marks a file can have.
    pub fn max_chapters(self) -> usize {
        match self {
            Self::Opus => 999,
            Self::Mp3 => TABLE_ENTRIES * TABLE_ENTRIES,
            _ => 0,
        }
    }
}

/// Copies a whole file of `length`, and adds as many of the marks as the format can have.
pub(crate) fn copy_with_marks(
    mut from: impl Read + Seek,
    mut to: impl Write,
    format: Format,
    marks: &[ChapterMark],
    length: Duration,
) -> io::Result<()> {
    let marks = &marks[..marks.len().min(format.max_chapters())];
    from.rewind()?;
    match format {
        _ if marks.is_empty() => {}
        #[cfg(feature = "opus")]
        Format::Opus => return copy_opus(from, to, marks),
        _ => to.write_all(&id3_tag(marks, length))?,
    }
    io::copy(&mut from, &mut to).and_then(|_| to.flush())
}

/// As [`copy_with_marks`], between files.
pub(crate) fn copy_file(
    from: &File,
    to: &File,
    format: Format,
    marks: &[ChapterMark],
    length: Duration,
) -> io::Result<()> {
    copy_with_marks(io::BufReader::new(from), io::BufWriter::new(to), format, marks, length)
}

/// Xiph's chapter extension of Vorbis comments. The comments may take more pages than before, so all are numbered anew.
#[cfg(feature = "opus")]
fn copy_opus(from: impl Read + Seek, to: impl Write, marks: &[ChapterMark]) -> io::Result<()> {
    use ogg::{PacketReader, PacketWriteEndInfo as End, PacketWriter};

    let comments = (1..).zip(marks).flat_map(|(number, ChapterMark { title, start })| {
        let (seconds, name) = (start.as_secs(), format!("CHAPTER{number:03}"));
        let time =
            format!("{:02}:{:02}:{:02}.{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, start.subsec_millis());
        [format!("{name}={time}"), format!("{name}NAME={title}")]
    });
    let tags = crate::encoder::opus_tags(&comments.collect::<Vec<_>>());
    let (mut reader, mut writer) = (PacketReader::new(from), PacketWriter::new(to));
    for index in 0.. {
        let Some(packet) = reader.read_packet().map_err(io::Error::other)? else { break };
        let end = match (packet.last_in_stream(), packet.last_in_page()) {
            (true, _) => End::EndStream,
            (_, true) => End::EndPage,
            _ => End::NormalPacket,
        };
        let (serial, granule) = (packet.stream_serial(), packet.absgp_page());
        writer.write_packet(if index == 1 { tags.clone() } else { packet.data }, serial, end, granule)?;
    }
    writer.inner_mut().flush()
}

/// ID3v2.3, which more players read than 2.4, with the frames of its chapter addendum.
fn id3_tag(marks: &[ChapterMark], length: Duration) -> Vec<u8> {
    const IS_ORDERED: u8 = 1;
    const IS_TOP_LEVEL: u8 = 2;
    const UTF_16: u8 = 1;
    const NO_OFFSETS: [u8; 8] = [0xff; 8];
    let frame = |id: &[u8], body: Vec<u8>| [id, &(body.len() as u32).to_be_bytes(), &[0, 0], &body].concat();
    let table = |id: &str, flags: u8, children: &[String]| {
        frame(b"CTOC", [id.as_bytes(), &[flags, children.len() as u8], children.concat().as_bytes()].concat())
    };
    let ids: Vec<_> = (1..=marks.len()).map(|number| format!("ch{number}\0")).collect();
    let mut frames = Vec::new();
    let parts: Vec<_> = (0..ids.len().div_ceil(TABLE_ENTRIES)).map(|number| format!("part{number}\0")).collect();
    frames.extend(table("toc\0", IS_TOP_LEVEL | IS_ORDERED, if parts.len() > 1 { &parts } else { &ids }));
    for (part, ids) in parts.iter().zip(ids.chunks(TABLE_ENTRIES)).filter(|_| parts.len() > 1) {
        frames.extend(table(part, IS_ORDERED, ids));
    }
    let ends = marks.iter().skip(1).map(|next| next.start).chain([length]);
    for ((mark, id), end) in marks.iter().zip(&ids).zip(ends) {
        let times = [mark.start, end].map(|time| u32::try_from(time.as_millis()).unwrap_or(u32::MAX).to_be_bytes());
        let title = [0xfeff].into_iter().chain(mark.title.encode_utf16()).flat_map(u16::to_le_bytes);
        let title = frame(b"TIT2", [UTF_16].into_iter().chain(title).collect());
        frames.extend(frame(b"CHAP", [id.as_bytes(), times.as_flattened(), &NO_OFFSETS, &title].concat()));
    }
    let size = [21, 14, 7, 0].map(|shift| (frames.len() >> shift) as u8 & 0x7f);
    [&b"ID3\x03\0\0"[..], &size, &frames].concat()
}
