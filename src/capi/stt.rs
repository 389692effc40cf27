//! Speech recognition.

use std::ffi::c_char;

use super::arguments::{array, create, free, handle, optional_text, required_text};
use super::cancel::{Watch, gm_cancel};
use super::load::{gm_load_options, read_load_options};
use super::mark::{OwnedMark, gm_mark};
use super::sized::{self, Answer, Growable, gm_maybe_float};
use super::status::{GM_END, gm_status, guard};
use super::text::Text;
use crate::whisper::{TranscribeOptions, Whisper};
use crate::{SubtitleFormat, load_stt};

/// A loaded Whisper. Any threads may use it at once.
pub struct gm_stt(Whisper);

/// How a recording is transcribed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_transcribe_options {
    /// `sizeof(gm_transcribe_options)`.
    pub size: usize,
    /// Ends the work.
    pub cancel: *const gm_cancel,
    /// The language that is spoken, such as "de" or "German". Null detects it.
    pub language: *const c_char,
    /// Text that suggests names, spelling and style.
    pub prompt: *const c_char,
    /// Not zero: write English, whatever is spoken.
    pub translate: usize,
    /// Not zero: time each word, which also lets subtitles divide long segments.
    pub word_times: usize,
    /// Not zero: transcribe everything, with no voice activity detection.
    pub no_vad: usize,
    /// Not zero: keep the first attempt, even if it loops.
    pub no_fallback: usize,
    /// That of the first attempt, from 0 to 1. The default is 0.
    pub temperature: gm_maybe_float,
}

// SAFETY: eight words and two numbers of 32 bits, and any bits of them are a valid value.
unsafe impl Growable for gm_transcribe_options {}

/// What a recording says. Any threads may use it at once.
pub struct gm_transcript {
    /// As in [`gm_transcript_info`].
    texts: [Text; 4],
    seconds: f64,
    marks: Vec<OwnedMark>,
}

/// The whole of a transcript. The strings last as long as its handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_transcript_info {
    /// The caller sets this to `sizeof(gm_transcript_info)`.
    pub size: usize,
    /// All of the text.
    pub text: *const c_char,
    /// The code of the language that is spoken, or "" if none was given and nobody spoke.
    pub language: *const c_char,
    /// The text as a file of SubRip subtitles.
    pub srt: *const c_char,
    /// The same in WebVTT.
    pub vtt: *const c_char,
    /// How many marks `gm_transcript_mark` gives.
    pub mark_count: usize,
    /// The length of the recording.
    pub seconds: f64,
}

// SAFETY: six words, and a number of 64 bits.
unsafe impl Growable for gm_transcript_info {}

/// Loads the Whisper that `name` holds: a safetensors folder, one of whisper.cpp's files, or an id on the Hugging Face Hub.
/// `options` may be null. Free it with `gm_stt_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_stt_load(
    name: *const c_char,
    options: *const gm_load_options,
    out: *mut *mut gm_stt,
) -> gm_status {
    let load = || {
        // SAFETY: the header's rules for pointers.
        let (name, (options, watch)) = unsafe { (required_text("name", name)?, read_load_options(options)?) };
        watch.run(|| load_stt(name, &options.load)).map(gm_stt)
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, load) })
}

/// Frees the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_stt_free(stt: *mut gm_stt) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(stt) })
}

/// Transcribes `count` mono samples, which lie in [-1, 1]. `options` may be null. Free the result with
/// `gm_transcript_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_transcribe(
    stt: *const gm_stt,
    samples: *const f32,
    count: usize,
    sample_rate: u32,
    options: *const gm_transcribe_options,
    out: *mut *mut gm_transcript,
) -> gm_status {
    let transcribe = || {
        // SAFETY: the header's rules for pointers.
        let (stt, samples, given) =
            unsafe { (handle("stt", stt)?, array("samples", samples, count)?, sized::read(options)?) };
        // SAFETY: the same rules, for the pointers in the options.
        let (language, prompt, watch) = unsafe {
            (
                optional_text("language", given.language)?,
                optional_text("prompt", given.prompt)?,
                Watch::new(given.cancel),
            )
        };
        let mut options = TranscribeOptions::default();
        options.language = language.map(str::parse).transpose()?;
        options.prompt = prompt.unwrap_or_default().into();
        options.temperature = given.temperature.get().unwrap_or(options.temperature);
        (options.translate, options.word_times) = (given.translate != 0, given.word_times != 0);
        (options.speech_only, options.fallback) = (given.no_vad == 0, given.no_fallback == 0);

        let transcript = watch.run(|| stt.0.transcribe(samples, sample_rate, &options))?;
        let [srt, vtt] = [SubtitleFormat::Srt, SubtitleFormat::Vtt].map(|format| transcript.subtitles(format));
        let language = transcript.language.map_or("", |language| language.code());
        Ok(gm_transcript {
            texts: [&transcript.text(), language, &srt, &vtt].map(Text::line),
            seconds: transcript.duration.as_secs_f64(),
            marks: transcript.segments.iter().flat_map(|segment| OwnedMark::all_of(&segment.to_mark())).collect(),
        })
    };
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, transcribe) })
}

/// Fills `out` with the whole of `transcript`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_transcript_describe(
    transcript: *const gm_transcript,
    out: *mut gm_transcript_info,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, transcript) = unsafe { (Answer::new(out)?, handle("transcript", transcript)?) };
        let [text, language, srt, vtt] = transcript.texts.each_ref().map(Text::as_ptr);
        let mark_count = transcript.marks.len();
        out.give(gm_transcript_info { size: 0, text, language, srt, vtt, mark_count, seconds: transcript.seconds })
    })
}

/// Fills `out` with one of the transcript's segments, as a `GM_MARK_SENTENCE`, or one of the words that follow each, or
/// gives `GM_END` if there are not that many. Its strings last as long as the transcript.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_transcript_mark(
    transcript: *const gm_transcript,
    index: usize,
    out: *mut gm_mark,
) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, transcript) = unsafe { (Answer::new(out)?, handle("transcript", transcript)?) };
        transcript.marks.get(index).map_or(Ok(GM_END), |mark| out.give(mark.borrowed()))
    })
}

/// Frees the transcript.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_transcript_free(transcript: *mut gm_transcript) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(transcript) })
}
