//! One utterance, pulled as PCM.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::ptr::null;
use std::sync::Mutex;

use super::arguments::{array, create, exclusive, free, handle, invalid, optional_text, output, required_text};
use super::cancel::{Watch, gm_cancel};
use super::mark::{OwnedMark, gm_mark};
use super::progress::{UserData, gm_progress_callback, reporter};
use super::sized::{self, Answer, Growable, gm_maybe_float, gm_maybe_uint};
use super::status::{GM_END, GM_OK, Outcome, gm_status, guard};
use super::text::Text;
use super::tts::gm_tts;
use super::voice::gm_voice;
use crate::document::parse_chapters;
use crate::{Lexicon, Request, Speech, SubtitleFormat, Subtitles};

/// One utterance and its working memory. It takes one call at a time, from any thread.
pub struct gm_speech(Mutex<Utterance>);

struct Utterance {
    speech: Speech,
    watch: Watch,
    /// `GM_OK` while there may be more, and then how it ended.
    state: Outcome,
    /// What C was last given.
    samples: Vec<f32>,
    marks: Vec<OwnedMark>,
    cues: Text,
    warnings: Vec<Text>,
    subtitles: Option<Subtitles>,
}

/// How to speak. Setting an option that the model lacks gives `GM_ERROR_REQUEST`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gm_speech_options {
    /// `sizeof(gm_speech_options)`.
    pub size: usize,
    /// Ends the speech.
    pub cancel: *const gm_cancel,
    /// Told after each step, during calls on the speech.
    pub progress: gm_progress_callback,
    /// Passed to `progress`. It must last until the speech is freed.
    pub progress_data: *mut c_void,
    /// The same seed gives the same audio on the same device and build.
    pub seed: gm_maybe_uint,
    /// How much randomness. Zero is none: the likeliest tokens, or no noise.
    pub temperature: gm_maybe_float,
    /// Token option: draw among this many of the likeliest. Zero is all.
    pub top_k: gm_maybe_uint,
    /// Token option: draw among the likeliest that add up to this probability.
    pub top_p: gm_maybe_float,
    /// Token option: above 1, makes a token less likely for each step that it has just been repeated.
    pub repetition_penalty: gm_maybe_float,
    /// Token option: the strength of classifier-free guidance.
    pub cfg_scale: gm_maybe_float,
    /// Token option: the most steps to generate.
    pub max_tokens: gm_maybe_uint,
    /// From 0.25 to 4. At 2 the speech takes half the time, at the same pitch.
    pub speed: gm_maybe_float,
    /// Not zero: end at 3 s of silence, and trim a silent end.
    pub vad: u64,
    /// Who speaks, as [S1] or with no tag. Null is the model's default.
    pub voice: *const gm_voice,
    /// Samples a second, from 1,000 to 768,000. Zero is the model's own.
    pub sample_rate: usize,
    /// Who speaks as [S2], [S3] and so on.
    pub other_voices: *const *const gm_voice,
    /// How many of those there are.
    pub other_voice_count: usize,
    /// The text of a lexicon. Each line has a word, a tab, and a respelling or /phonemes/.
    pub lexicon: *const c_char,
    /// Only these chapters, such as "3" or "3-5".
    pub chapters: *const c_char,
    /// "srt" or "vtt", for `gm_speech_subtitles`.
    pub subtitles: *const c_char,
    /// Not zero: compute no audio. Each pull gives marks, and no samples.
    pub dry_run: usize,
    /// Brings each sentence to this loudness, from -40 to -12 LUFS.
    pub loudness: gm_maybe_float,
}

// SAFETY: four words, numbers in multiples of 64 bits, eight words, and 64 bits.
unsafe impl Growable for gm_speech_options {
    const FIRST_SIZE: usize = offset_of!(Self, other_voices);
}

/// Checks the request and starts to speak `text`, which may have Markdown. The audio is computed as it is pulled. `options` may be null. Free it
/// with `gm_speech_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_new(
    tts: *const gm_tts,
    text: *const c_char,
    options: *const gm_speech_options,
    out: *mut *mut gm_speech,
) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { create(out, || start(handle("tts", tts)?, Request::new(required_text("text", text)?), options)) })
}

/// As `gm_speech_new`, for the `length` bytes of an EPUB, or of a text file as people save it: plain, Markdown, HTML,
/// SRT or VTT, in UTF-8, UTF-16 or Windows-1252.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_new_document(
    tts: *const gm_tts,
    bytes: *const c_void,
    length: usize,
    options: *const gm_speech_options,
    out: *mut *mut gm_speech,
) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        create(out, || {
            let (tts, bytes) = (handle("tts", tts)?, array("bytes", bytes.cast(), length)?);
            start(tts, Watch::default().run(|| Request::from_document(bytes))?, options)
        })
    })
}

/// # Safety
/// `options` follows the header's rules for pointers, and the one on `progress_data`.
unsafe fn start(tts: &gm_tts, mut request: Request, options: *const gm_speech_options) -> Outcome<gm_speech> {
    // SAFETY: the caller's promise.
    let (options, watch, [lexicon, chapters, subtitles]) = unsafe {
        let options = sized::read(options)?;
        request.progress = reporter(options.progress, UserData(options.progress_data));
        request.voice = options.voice.as_ref().map(|voice| voice.0.clone());
        for &voice in array("other_voices", options.other_voices, options.other_voice_count)? {
            request.other_voices.push(handle("other_voices", voice)?.0.clone());
        }
        let lexicon = optional_text("lexicon", options.lexicon)?;
        let texts =
            [lexicon, optional_text("chapters", options.chapters)?, optional_text("subtitles", options.subtitles)?];
        (options, Watch::new(options.cancel), texts)
    };
    let subtitles = subtitles.map(SubtitleFormat::named).transpose();
    let subtitles =
        subtitles.map_err(|error| invalid("subtitles", format_args!("is unknown: {error}")))?.map(Subtitles::new);
    request.lexicon = watch.run(|| Lexicon::parse(lexicon.unwrap_or_default()))?;
    request.chapters = watch.run(|| chapters.map(parse_chapters).transpose())?;
    if request.voice.is_none() && request.other_voices.is_empty() {
        request.set_voices(tts.cast.clone());
    }
    request.loudness = options.loudness.get();
    request.is_dry_run = options.dry_run != 0;
    request.speed = options.speed.get();
    request.seed = options.seed.get();
    request.temperature = options.temperature.get();
    request.top_k = options.top_k.count();
    request.top_p = options.top_p.get();
    request.repetition_penalty = options.repetition_penalty.get();
    request.cfg_scale = options.cfg_scale.get();
    request.max_tokens = options.max_tokens.count();
    let asked = u32::try_from(options.sample_rate).unwrap_or(u32::MAX);
    let rate = if asked == 0 { tts.model.info().sample_rate } else { asked };
    let speech = watch.run(|| tts.model.speak(&request)?.with_sample_rate(rate))?;
    let speech = if options.vad == 0 { speech } else { speech.with_vad() };
    let (samples, marks, cues, warnings) = Default::default();
    Ok(gm_speech(Mutex::new(Utterance { speech, watch, state: Ok(GM_OK), samples, marks, cues, warnings, subtitles })))
}

/// Computes the next chunk of samples, in [-1, 1], or gives `GM_END`. They belong to the speech, and last until it is
/// pulled again or freed. After the end or a failure, every pull gives that status again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_next(
    speech: *mut gm_speech,
    samples: *mut *const f32,
    count: *mut usize,
) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { pull(speech, samples, count, |speech| speech.next().transpose()) })
}

/// As `gm_speech_next`, but gives all that is left as one chunk.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_rest(
    speech: *mut gm_speech,
    samples: *mut *const f32,
    count: *mut usize,
) -> gm_status {
    let rest =
        |speech: &mut Speech| Ok(Some(speech.samples()?).filter(|all| !all.is_empty() || !speech.marks().is_empty()));
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { pull(speech, samples, count, rest) })
}

/// # Safety
/// The pointers follow the header's rules.
unsafe fn pull(
    speech: *mut gm_speech,
    samples: *mut *const f32,
    count: *mut usize,
    compute: impl FnOnce(&mut Speech) -> crate::Result<Option<Vec<f32>>>,
) -> Outcome {
    // SAFETY: the caller's promise.
    let (samples, count, speech) =
        unsafe { (output("samples", samples, null()), output("count", count, 0), handle("speech", speech)) };
    let (samples, count) = (samples?, count?);
    let utterance = &mut *exclusive("speech", &speech?.0)?;
    (utterance.marks, utterance.cues) = Default::default();
    if matches!(utterance.state, Ok(GM_OK)) {
        utterance.state = utterance.watch.run(|| compute(&mut utterance.speech)).map(|chunk| {
            let Some(chunk) = chunk else { return GM_END };
            utterance.samples = chunk;
            (*samples, *count) = (utterance.samples.as_ptr(), utterance.samples.len());
            GM_OK
        });
        let marks = utterance.speech.marks();
        utterance.marks = marks.iter().flat_map(OwnedMark::all_of).collect();
        utterance.cues = Text::line(&utterance.subtitles.as_mut().map(|file| file.write(marks)).unwrap_or_default());
    }
    utterance.state.clone()
}

/// Fills `out` with one of the chapters, sentences and words of the latest pull, or gives `GM_END` if there are not
/// that many. They are in order. The pull that gave `GM_END` may have some too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_mark(speech: *mut gm_speech, index: usize, out: *mut gm_mark) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, speech) = unsafe { (Answer::new(out)?, handle("speech", speech)?) };
        exclusive("speech", &speech.0)?.marks.get(index).map_or(Ok(GM_END), |mark| out.give(mark.borrowed()))
    })
}

/// Gives the text that the latest pull adds to a file of subtitles, which is empty unless the options ask for them. It
/// lasts until the speech is pulled again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_subtitles(speech: *mut gm_speech, out: *mut *const c_char) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, speech) = unsafe { (output("out", out, null())?, handle("speech", speech)?) };
        *out = exclusive("speech", &speech.0)?.cues.as_ptr();
        Ok(GM_OK)
    })
}

/// Gives a warning for the user, such as text that could not be spoken, or `GM_END` if there are not that many so far.
/// The string lasts until the speech is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_warning(speech: *mut gm_speech, index: usize, out: *mut *const c_char) -> gm_status {
    guard(|| {
        // SAFETY: the header's rules for pointers.
        let (out, speech) = unsafe { (output("out", out, null())?, handle("speech", speech)?) };
        let Utterance { speech, warnings, .. } = &mut *exclusive("speech", &speech.0)?;
        warnings.extend(speech.warnings().iter().skip(warnings.len()).map(|warning| Text::line(warning)));
        let Some(warning) = warnings.get(index) else { return Ok(GM_END) };
        *out = warning.as_ptr();
        Ok(GM_OK)
    })
}

/// Frees the speech, finished or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gm_speech_free(speech: *mut gm_speech) -> gm_status {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { free(speech) })
}
