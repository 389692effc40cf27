//! Decodes with Symphonia. As a player should, it passes over torn and damaged data, so each format has its own checks.

use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};

use super::{Clip, ClipProblem};

/// The most MP3 frames that a LAME header can mark as padding. Symphonia drops any more without a word.
const PADDING_PACKETS: usize = 8;

/// Makes one of Symphonia's readers.
pub type Open = for<'s> fn(MediaSourceStream<'s>, FormatOptions) -> Result<Box<dyn FormatReader + 's>, Error>;

pub struct Decoded {
    pub clip: Clip,
    /// The size of all the packets that were decoded.
    #[cfg_attr(not(feature = "flac"), expect(dead_code))]
    pub packet_bytes: u64,
}

/// Decodes what `next` gives, up to the first empty piece. A problem that `next` finds outranks the decoder's.
pub fn decode(
    next: impl FnMut() -> Result<Vec<u8>, ClipProblem> + Send + Sync,
    open: Open,
    most_seconds: f64,
) -> Result<Decoded, ClipProblem> {
    let mut pieces = Pieces { next, piece: Cursor::default(), end: None };
    let stream = MediaSourceStream::new(Box::new(ReadOnlySource::new(&mut pieces)), Default::default());
    let read = || drain(open(stream, FormatOptions::default()).map_err(problem)?, most_seconds);
    // Symphonia panics on some numbers that no encoder writes.
    let decoded = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(ClipProblem::damaged("it has values that its decoder cannot take")));
    pieces.end.transpose()?;
    decoded
}

fn drain(mut reader: Box<dyn FormatReader + '_>, most_seconds: f64) -> Result<Decoded, ClipProblem> {
    let track = reader.default_track(TrackType::Audio).ok_or(ClipProblem::NotAudio)?;
    let parameters = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or(ClipProblem::NotAudio)?;
    let promised = track.num_frames.unwrap_or(0);
    let mut clip = Clip::empty(parameters.sample_rate.unwrap_or(0))?;
    let options = AudioDecoderOptions::default().verify(true);
    let mut decoder = symphonia::default::get_codecs().make_audio_decoder(parameters, &options).map_err(problem)?;

    let (mut samples, mut packet_bytes, mut surplus) = (Vec::new(), 0, 0);
    loop {
        let packet = match reader.next_packet().map_err(problem) {
            Ok(Some(packet)) => packet,
            Ok(None) | Err(ClipProblem::CutOff) => break,
            Err(problem) => return Err(problem),
        };
        surplus += usize::from(promised > 0 && clip.samples.len() as u64 == promised);
        if surplus > PADDING_PACKETS {
            return Err(ClipProblem::damaged("it holds more audio than its header states"));
        }
        packet_bytes += packet.data.len() as u64;
        let audio = decoder.decode(&packet).map_err(|cause| ClipProblem::Damaged(cause.to_string()))?;
        if audio.spec().rate() != clip.sample_rate || audio.num_planes() == 0 {
            return Err(ClipProblem::damaged("its frames disagree with its header"));
        }
        audio.copy_to_vec_interleaved::<f32>(&mut samples);
        clip.append(&samples, audio.num_planes(), most_seconds)?;
    }
    if (clip.samples.len() as u64) < promised {
        return Err(ClipProblem::CutOff);
    }
    if decoder.finalize().verify_ok == Some(false) {
        return Err(ClipProblem::damaged("the audio does not match its checksum"));
    }
    Ok(Decoded { clip, packet_bytes })
}

fn problem(cause: Error) -> ClipProblem {
    match cause {
        Error::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => ClipProblem::CutOff,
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
