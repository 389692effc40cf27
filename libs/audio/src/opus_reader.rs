//! Decodes Opus in Ogg (RFC 7845) while it arrives.

use std::collections::VecDeque;
use std::fmt::Display;

use ogg::reading::{BasePacketReader, OggPage, PageParser};
use opus::{Channels, Decoder};

use crate::{Error, Result};

const CAPTURE: &[u8] = b"OggS";
const HEADER_BYTES: usize = 27;
const FLAGS_AT: usize = 5;
const BEGINS_STREAM: u8 = 2;
const LONGEST_PACKET_MS: usize = 120;
/// The pages that one packet may span. Audio needs under 61 kB, and tags can hold a picture.
const MAX_PACKET_BYTES: usize = 1 << 20;

/// Decodes a live Ogg/Opus stream to mono, from bytes in pieces of any size.
///
/// Every sample is kept: live writers disagree about the pre-skip and granule positions, so neither is used. A new stream
/// may begin at any page.
pub struct OpusReader {
    unread: VecDeque<u8>,
    packets: BasePacketReader,
    /// The bytes of the pages read since a packet last ended.
    held: usize,
    next: Packet,
    decoder: Decoder,
    samples: Vec<f32>,
}

enum Packet {
    Head,
    Tags,
    Audio,
}

impl OpusReader {
    /// A reader whose samples are at `rate` Hz: 8,000, 12,000, 16,000, 24,000 or 48,000.
    pub fn new(rate: u32) -> Result<Self> {
        let decoder = Decoder::new(rate, Channels::Mono).map_err(|_| bad(format_args!("Opus has no rate {rate}")))?;
        let samples = vec![0.0; rate as usize * LONGEST_PACKET_MS / 1000];
        Ok(Self {
            unread: VecDeque::new(),
            packets: BasePacketReader::new(),
            held: 0,
            next: Packet::Head,
            decoder,
            samples,
        })
    }

    /// Takes more bytes, and decodes nothing.
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
    }

    /// Decodes one packet, or gives `None` if that needs more bytes. A few bytes can stand for minutes, so the caller
    /// sets the pace. A header has no samples.
    pub fn next_packet(&mut self) -> Result<Option<&[f32]>> {
        let packet = loop {
            if let Some(packet) = self.packets.read_packet() {
                break packet.data;
            }
            let Some(page) = self.next_page()? else { return Ok(None) };
            self.packets
                .push_page(page)
                .map_err(|_| bad("an Ogg page neither begins a stream nor continues this one"))?;
        };
        self.held = 0;
        let (count, next) = match self.next {
            Packet::Head => (self.begin(&packet).map(|()| 0)?, Packet::Tags),
            Packet::Tags if packet.starts_with(b"OpusTags") => (0, Packet::Audio),
            Packet::Tags => return Err(bad("the second packet is not OpusTags")),
            // libopus would take it for a lost one, and make up 120 ms.
            Packet::Audio if packet.is_empty() => (0, Packet::Audio),
            Packet::Audio => {
                (self.decoder.decode_float(&packet, &mut self.samples, false).map_err(bad)?, Packet::Audio)
            }
        };
        self.next = next;
        Ok(Some(&self.samples[..count]))
    }

    fn next_page(&mut self) -> Result<Option<OggPage>> {
        let unread = &*self.unread.make_contiguous();
        if unread.iter().zip(CAPTURE).any(|(found, wanted)| found != wanted) {
            return Err(bad("an Ogg page must begin with OggS"));
        }
        let Some((header, rest)) = unread.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let (mut parser, segments) = PageParser::new(*header).map_err(bad)?;
        let Some((table, rest)) = rest.split_at_checked(segments) else { return Ok(None) };
        let Some(body) = rest.get(..parser.parse_segments(table.to_vec())) else { return Ok(None) };
        let page = parser.parse_packet_data(body.to_vec()).map_err(|_| bad("an Ogg page's checksum is wrong"))?;
        if header[FLAGS_AT] & BEGINS_STREAM != 0 {
            (self.packets, self.next) = (BasePacketReader::new(), Packet::Head);
        }
        let length = HEADER_BYTES + segments + body.len();
        self.unread.drain(..length);
        self.held += length;
        if self.held > MAX_PACKET_BYTES {
            return Err(bad(format_args!("a packet is longer than {MAX_PACKET_BYTES} bytes")));
        }
        Ok(Some(page))
    }

    fn begin(&mut self, head: &[u8]) -> Result<()> {
        match head.strip_prefix(b"OpusHead") {
            // The version and channels, then the pre-skip and rate, then the gain and the channels' mapping.
            Some(&[0..16, 1 | 2, _, _, _, _, _, _, low, high, 0, ..]) => {
                self.decoder.reset_state().map_err(bad)?;
                self.decoder.set_gain(i16::from_le_bytes([low, high]).into()).map_err(bad)
            }
            Some(_) => Err(bad("OpusHead must be of version 1, for plain mono or stereo")),
            None => Err(bad("the first packet is not OpusHead")),
        }
    }
}

fn bad(problem: impl Display) -> Error {
    Error::Decode(problem.to_string())
}
