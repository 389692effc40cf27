//! Decodes with Symphonia. As a player should, it passes over torn and damaged data, so each format has its own checks.

use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::{ClipProblem, Sink};

/// The most MP3 frames that a LAME header can mark as padding. Symphonia drops any more without a word.
const PADDING_PACKETS: usize = 8;

/// In a row.
const MAX_EMPTY_PACKETS: usize = 1 << 12;

/// Makes one of Symphonia's readers.
pub type Open = for<'s> fn(MediaSourceStream<'s>, FormatOptions) -> Result<Box<dyn FormatReader + 's>, Error>;

/// Decodes what `next` gives, up to the first empty piece, and gives the size of the packets. A problem that `next` finds
/// outranks the decoder's.
pub fn decode(
    next: impl FnMut() -> Result<Vec<u8>, ClipProblem> + Send + Sync,
    open: Open,
    sink: &mut Sink,
) -> Result<u64, ClipProblem> {
    let mut pieces = Pieces { next, piece: Cursor::default(), end: None };
    let decoded = decode_source(Box::new(ReadOnlySource::new(&mut pieces)), open, sink);
    pieces.end.transpose()?;
    decoded
}

/// The same for a whole source.
pub fn decode_source(source: Box<dyn MediaSource + '_>, open: Open, sink: &mut Sink) -> Result<u64, ClipProblem> {
    let size = source.byte_len().unwrap_or(u64::MAX);
    let stream = MediaSourceStream::new(source, Default::default());
    let read = || drain(open(stream, FormatOptions::default()).map_err(problem)?, size, sink);
    // Symphonia panics on some numbers that no encoder writes.
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(ClipProblem::damaged("it has values that its decoder cannot take")))
}

fn drain(mut reader: Box<dyn FormatReader + '_>, size: u64, sink: &mut Sink) -> Result<u64, ClipProblem> {
    let track = reader.default_track(TrackType::Audio).ok_or(ClipProblem::NoSound)?.clone();
    let parameters = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or(ClipProblem::NoSound)?;
    let mut decoder = Decoder::new(parameters)?;
    let promised = track.num_frames.unwrap_or(0).saturating_sub(decoder.unplayed());
    let (mut packet_bytes, mut surplus, mut empty) = (0, 0, 0);
    loop {
        let packet = match reader.next_packet().map_err(problem) {
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            Err(ClipProblem::CutOff) if promised > 0 || reader.media_info().duration.is_none() => break,
            Err(problem) => return Err(problem),
        };
        packet_bytes += packet.data.len() as u64;
        empty = if packet.data.is_empty() { empty + 1 } else { 0 };
        // A small index could otherwise list billions.
        if packet_bytes > size || empty > MAX_EMPTY_PACKETS {
            return Err(ClipProblem::damaged("it lists more packets than it holds"));
        }
        if packet.track_id != track.id {
            continue;
        }
        surplus += usize::from(promised > 0 && sink.count == promised);
        if surplus > PADDING_PACKETS {
            return Err(ClipProblem::damaged("it holds more audio than its header states"));
        }
        decoder.decode(&packet, sink)?;
    }
    if sink.count < promised {
        return Err(ClipProblem::CutOff);
    }
    if let Decoder::Symphonia(decoder) = &mut decoder
        && decoder.finalize().verify_ok == Some(false)
    {
        return Err(ClipProblem::damaged("the audio does not match its checksum"));
    }
    Ok(packet_bytes)
}

enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    #[cfg(feature = "containers")]
    Opus(super::opus::Decoder),
}

impl Decoder {
    fn new(parameters: &AudioCodecParameters) -> Result<Self, ClipProblem> {
        #[cfg(feature = "containers")]
        if let Some(decoder) = super::opus::Decoder::of(parameters)? {
            return Ok(Self::Opus(decoder));
        }
        let options = AudioDecoderOptions::default().verify(true);
        match symphonia::default::get_codecs().make_audio_decoder(parameters, &options) {
            Err(Error::Unsupported(what)) => Err(ClipProblem::Unsupported(format!("a codec or a profile ({what})"))),
            decoder => decoder.map(Self::Symphonia).map_err(problem),
        }
    }

    /// How many samples at the start a container may count, and the decoder drops.
    fn unplayed(&self) -> u64 {
        match self {
            Self::Symphonia(_) => 0,
            #[cfg(feature = "containers")]
            Self::Opus(decoder) => decoder.pre_skip as u64,
        }
    }

    fn decode(&mut self, packet: &Packet, sink: &mut Sink) -> Result<(), ClipProblem> {
        match self {
            Self::Symphonia(decoder) => {
                let audio = decoder.decode(packet).map_err(|cause| ClipProblem::Damaged(cause.to_string()))?;
                let mut samples = Vec::new();
                audio.copy_to_vec_interleaved::<f32>(&mut samples);
                sink.push(&samples, audio.num_planes(), audio.spec().rate())
            }
            #[cfg(feature = "containers")]
            Self::Opus(decoder) => decoder.decode(packet, sink),
        }
    }
}

fn problem(cause: Error) -> ClipProblem {
    match cause {
        Error::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => ClipProblem::CutOff,
        // This is how the readers of MP4 and WebM report a part that runs past the end.
        Error::Unsupported("isomp4: missing moov atom" | "mkv: missing segment element") => ClipProblem::CutOff,
        Error::DecodeError(how) => ClipProblem::damaged(how),
        other => ClipProblem::Damaged(other.to_string()),
    }
}

/// Joins pieces into a stream, and keeps the reason that it ended.
struct Pieces<F> {
    next: F,
    piece: Cursor<Vec<u8>>,
    end: Option<Result<(), ClipProblem>>,
}

impl<F: FnMut() -> Result<Vec<u8>, ClipProblem>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.end.is_none() && self.piece.position() == self.piece.get_ref().len() as u64 {
            match (self.next)() {
                Ok(piece) if !piece.is_empty() => self.piece = Cursor::new(piece),
                end => self.end = Some(end.map(drop)),
            }
        }
        self.piece.read(buffer)
    }
}
