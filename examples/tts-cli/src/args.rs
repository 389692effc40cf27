//! The command line, which is a superset of TTS.cpp's.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
use ggml_models::dia::Release;
use ggml_models::document::parse_chapters;
use ggml_models::{DEFAULT_VOICE, DType, Device, TtsOptions, model_for_voice};
use ggml_terminal::{DEVICE_HEADING, DeviceArgs};

const DOCUMENTS: &str = "Documents";
const VOICES: &str = "Voices";
const DIA: &str = "Dia";
const IGNORED: &str = "Accepted from TTS.cpp, and ignored with a warning";

/// Speaks text into an audio file, a pipe or the sound card.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true, allow_negative_numbers = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// What to say, which may have Markdown. [S1] and [S2] mark the speakers
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(required_unless_present_any = ["prompt_file", "save_voice", "list_voices", "self_test"])]
    pub prompt: Option<String>,
    /// Read plain text, Markdown, HTML, EPUB, SRT or VTT of any length, from stdin for `-`
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,
    /// A file, a folder, a Hugging Face id (owner/repo or owner/repo/file), `dia`, `kokoro`, or a Piper voice
    /// [default: en_US-ljspeech-medium] [short: -mp]
    #[arg(long, visible_alias = "model-path", global = true)]
    pub model: Option<PathBuf>,
    /// The .wav, .flac, .opus, .mp3 or raw .pcm file to write, or `-` for a WAV stream on stdout [default: TTS.cpp.wav] [short: -sp]
    #[arg(short, long, visible_alias = "save-path", value_name = "FILE", global = true)]
    pub output: Option<PathBuf>,
    /// Play the audio, and save it only if --output is given. Needs a build with the `play` feature
    #[arg(long)]
    pub play: bool,
    /// Samples a second in the output [default: the model's]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(1000..=768_000))]
    pub sample_rate: Option<u32>,
    /// How much randomness. 0 takes Dia's likeliest codes, and turns noise off [default: the model's]
    #[arg(short, long)]
    pub temperature: Option<f32>,
    /// Repeat a result [default: a new one each time]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Bring every voice to this loudness, from -40 to -12. Podcasts have -16 [default: the model's own level]
    #[arg(long, value_name = "LUFS")]
    pub loudness: Option<f32>,
    /// Cut the audio at 3 s of silence, or else trim its silent end [short: -va]
    #[arg(long)]
    pub vad: bool,
    /// Print one line of JSON with timings and memory
    #[arg(long)]
    pub stats: bool,
    /// Print a table of time by op on stderr
    #[arg(long)]
    pub profile: bool,

    /// Make no audio, and print each sentence's words, phonemes, voice and pause as a line of JSON
    #[arg(long, help_heading = DOCUMENTS)]
    pub dry_run: bool,
    /// Your pronunciations. Each line has a word, a tab, and a respelling or /phonemes/
    #[arg(long, value_name = "FILE", help_heading = DOCUMENTS)]
    pub lexicon: Option<PathBuf>,
    /// Also write subtitles, to a .srt or .vtt file
    #[arg(long, value_name = "FILE", help_heading = DOCUMENTS)]
    pub subtitles: Option<PathBuf>,
    /// List the text's chapters, and exit. Needs no model
    #[arg(long, help_heading = DOCUMENTS)]
    pub list_chapters: bool,
    /// Read only these chapters: 3, 3-5 or 3-
    #[arg(long, alias = "chapter", value_name = "RANGE", value_parser = parse_chapters, help_heading = DOCUMENTS)]
    pub chapters: Option<RangeInclusive<usize>>,
    /// Write a file for each chapter, named after --output. Otherwise an .opus or .mp3 file has chapter marks
    #[arg(long, help_heading = DOCUMENTS)]
    pub split_chapters: bool,

    /// A name from --list-voices, a voice's file, or for Kokoro a mix such as af_heart:2+af_bella. With a,b, the first
    /// speaks as [S1] and the second as [S2]
    #[arg(short, long, group = "speaker", help_heading = VOICES)]
    voice: Option<String>,
    /// List the model's voices and the saved ones with their accent and sex, and exit
    #[arg(long, help_heading = VOICES)]
    pub list_voices: bool,
    /// From 0.25 to 4, for Piper and Kokoro [default: 1]
    #[arg(long, help_heading = VOICES)]
    pub speed: Option<f32>,
    /// For Dia, clone the voices in this WAV, FLAC, MP3, Ogg, M4A, WebM or AIFF clip. 5 to 10 seconds work best
    #[arg(long, value_name = "FILE", group = "speaker", help_heading = VOICES)]
    pub audio_prompt: Option<PathBuf>,
    /// What is said in the clip [default: what Whisper hears in it]
    #[arg(long, value_name = "TEXT", requires = "audio_prompt", allow_hyphen_values = true, help_heading = VOICES)]
    pub audio_prompt_text: Option<String>,
    /// The Whisper that transcribes the clip [default: openai/whisper-base]
    #[arg(long, value_name = "MODEL", requires = "audio_prompt", conflicts_with = "audio_prompt_text", help_heading = VOICES)]
    pub stt: Option<PathBuf>,
    /// Keep the cloned or mixed voice, under a name or in a file. Needs no prompt
    #[arg(long, value_name = "NAME", requires = "speaker", help_heading = VOICES)]
    pub save_voice: Option<PathBuf>,

    /// Draw among this many of the likeliest codes; 0 is all [default: the model's] [short: -tk]
    #[arg(long, visible_alias = "top-k", help_heading = DIA)]
    pub topk: Option<usize>,
    /// Draw among the likeliest codes that add up to this probability [default: the model's] [short: -tp]
    #[arg(long, help_heading = DIA)]
    pub top_p: Option<f32>,
    /// Above 1, makes a code less likely the longer it has been repeated [default: the model's, or 1]
    #[arg(short, long, help_heading = DIA)]
    pub repetition_penalty: Option<f32>,
    /// The most steps, 86 to a second, in each piece of the text; 16 give no audio, and 0 is no limit of yours [short: -mt]
    #[arg(long, help_heading = DIA)]
    pub max_tokens: Option<usize>,
    /// The strength of guidance [default: the model's, or 3]
    #[arg(long, help_heading = DIA)]
    pub cfg_scale: Option<f32>,
    /// The codec, named as a model is [default: the one in the GGUF, or descript/dac_44khz]
    #[arg(long, value_name = "MODEL", global = true, help_heading = DIA)]
    pub dac_path: Option<PathBuf>,
    /// Quantise while loading: Q4_0, Q4K, Q8_0, F16 and others
    #[arg(long, value_name = "TYPE", global = true, help_heading = DIA)]
    pub isq: Option<DType>,
    /// Whether cross-attention uses RoPE [default: true for April's files, false for June's]
    #[arg(long, value_name = "BOOL", global = true, help_heading = DIA)]
    pub cross_rope: Option<bool>,
    /// Which release's way of sampling to use [default: that of the files]
    #[arg(long, value_name = "RELEASE", global = true, help_heading = DIA)]
    pub sampling_rule: Option<Rule>,

    #[command(flatten)]
    device: DeviceArgs,
    /// The same as --device metal
    #[arg(short = 'm', long, conflicts_with = "device", help_heading = DEVICE_HEADING)]
    pub use_metal: bool,
    /// Check the device against the CPU with small graphs, print a report, and exit. Needs no model
    #[arg(long, help_heading = DEVICE_HEADING)]
    pub self_test: bool,

    /// We have a phonemiser of our own [short: -eid]
    #[arg(long, value_name = "ID", help_heading = IGNORED)]
    espeak_voice_id: Option<String>,
    /// For Parler [short: -ca]
    #[arg(long, help_heading = IGNORED)]
    no_cross_attn: bool,
    /// For Parler [short: -cp]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = IGNORED)]
    conditional_prompt: Option<String>,
    /// For Parler [short: -tep]
    #[arg(long, value_name = "FILE", help_heading = IGNORED)]
    text_encoder_path: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write the model, quantised and with its codec, to one GGUF that starts quickly
    Convert {
        /// The file to write [default: --output, or a name made of the model's and the type]
        target: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Rule {
    April,
    June,
}

impl From<Rule> for Release {
    fn from(rule: Rule) -> Self {
        match rule {
            Rule::April => Self::April,
            Rule::June => Self::June,
        }
    }
}

/// Short forms of several letters, which clap would read as several flags.
const LONG_SHORTS: [(&str, &str); 11] = [
    ("-mp", "--model"),
    ("-sp", "--output"),
    ("-tk", "--topk"),
    ("-tp", "--top-p"),
    ("-mt", "--max-tokens"),
    ("-nt", "--threads"),
    ("-va", "--vad"),
    ("-eid", "--espeak-voice-id"),
    ("-ca", "--no-cross-attn"),
    ("-cp", "--conditional-prompt"),
    ("-tep", "--text-encoder-path"),
];

impl Args {
    /// Without `--model`, it is that of `--voice`.
    pub fn model(&self) -> &Path {
        let of_voice = || Path::new(self.voice.as_deref().and_then(model_for_voice).unwrap_or(DEFAULT_VOICE));
        self.model.as_deref().unwrap_or_else(of_voice)
    }

    /// `--voice`, unless it named the model.
    pub fn voice_of_model(&self) -> Option<&str> {
        self.voice.as_deref().filter(|name| Path::new(name) != self.model())
    }

    /// `None` if the audio is only played.
    pub fn audio_path(&self) -> Option<&Path> {
        let is_played = self.play && cfg!(feature = "play");
        self.output.as_deref().or((!is_played).then_some(Path::new("TTS.cpp.wav")))
    }

    pub fn writes_to_stdout(&self) -> bool {
        self.audio_path().is_some_and(|path| path == Path::new("-") || path == Path::new("/dev/stdout"))
    }

    /// The files that the audio must not replace.
    pub fn inputs(&self) -> Vec<&Path> {
        let paths = [
            &self.model,
            &self.dac_path,
            &self.prompt_file,
            &self.audio_prompt,
            &self.stt,
            &self.save_voice,
            &self.lexicon,
        ];
        paths.into_iter().flatten().map(PathBuf::as_path).chain(self.voice.iter().map(Path::new)).collect()
    }

    pub fn device(&self) -> DeviceArgs {
        self.device.on(self.use_metal.then_some("Metal"))
    }

    pub fn options(&self) -> Result<TtsOptions> {
        let mut options = TtsOptions::default();
        options.load = self.device().load_options(self.isq)?;
        let members = options.load.device.as_ref().map_or(Vec::new(), Device::members);
        if members.len() > 1 {
            ggml_terminal::warn(format_args!("speech runs on one device, so only {} is used", members[0].name()));
        }
        options.load.device = members.into_iter().next();
        options.dac.clone_from(&self.dac_path);
        options.dia_cross_rope = self.cross_rope;
        options.dia_sampling = self.sampling_rule.map(Into::into);
        Ok(options)
    }

    /// The flags that were given and have no effect on any model here.
    pub fn ignored(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--espeak-voice-id", self.espeak_voice_id.is_some()),
            ("--no-cross-attn", self.no_cross_attn),
            ("--conditional-prompt", self.conditional_prompt.is_some()),
            ("--text-encoder-path", self.text_encoder_path.is_some()),
        ];
        flags.into_iter().filter_map(|(flag, given)| given.then_some(flag))
    }

    /// The flags that were given and affect only how Dia is loaded.
    pub fn for_loading_dia(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--dac-path", self.dac_path.is_some()),
            ("--isq", self.isq.is_some()),
            ("--cross-rope", self.cross_rope.is_some()),
            ("--sampling-rule", self.sampling_rule.is_some()),
        ];
        flags.into_iter().filter_map(|(flag, given)| given.then_some(flag))
    }
}

/// Replaces [`LONG_SHORTS`], except where one is another flag's value. Exits if `-m` is given a model.
pub fn spell_out(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = arguments.peekable();
    let command = Args::command();
    let is_value = |word: &str| !word.starts_with('-') && !["convert", "help"].contains(&word);
    let takes_value = |flag: &str| {
        command.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            option.get_long_and_visible_aliases().into_iter().flatten().any(|long| flag == format!("--{long}"))
                || option.get_short().is_some_and(|short| flag == format!("-{short}"))
        })
    };
    let mut spelled = Vec::new();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
        let next = arguments.peek().map(|next| next.to_string_lossy());
        if let Some(model) = text.strip_prefix("-m=").or(next.as_deref().filter(|next| text == "-m" && is_value(next)))
        {
            let hint = format!("-m is TTS.cpp's flag for Metal, and takes no value: did you mean --model {model}?");
            Args::command().error(ErrorKind::UnknownArgument, hint).exit();
        }
        let name = text.split('=').next().unwrap_or_default();
        let long =
            LONG_SHORTS.iter().find(|(short, _)| *short == name).map(|(short, long)| text.replacen(short, long, 1));
        let value_follows = takes_value(long.as_deref().unwrap_or(text));
        spelled.push(long.map_or(argument, OsString::from));
        if value_follows {
            spelled.extend(arguments.next());
        }
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Args {
        Args::try_parse_from(spell_out(line.split(' ').map(OsString::from))).unwrap()
    }

    #[test]
    fn every_short_form_of_tts_cpp_is_understood() {
        let args = parse(
            "x -mp m -p hi -sp s -t 0.5 -tk 3 -tp=0.9 -r 1.1 -mt 20 -nt 1 -m -va -v a -eid b -ca -cp c -tep d --play",
        );
        assert_eq!((args.model(), args.audio_path()), (Path::new("m"), Some(Path::new("s"))));
        assert_eq!((args.temperature, args.top_p, args.repetition_penalty), (Some(0.5), Some(0.9), Some(1.1)));
        assert_eq!((args.topk, args.max_tokens, args.device.threads), (Some(3), Some(20), Some(1)));
        assert!(args.use_metal && args.vad && args.prompt.as_deref() == Some("hi"));
        assert_eq!(args.ignored().count(), 4);
    }

    #[test]
    fn a_piper_voice_names_the_model_unless_one_is_given() {
        let [alone, with_model] = ["", " -mp m"].map(|model| parse(&format!("x -p convert -v en_GB-cori-high{model}")));
        assert_eq!((alone.model().to_str(), alone.voice_of_model()), (Some("en_GB-cori-high"), None));
        assert!(with_model.voice_of_model().is_some() && with_model.command.is_none());
    }

    #[test]
    fn a_prompt_that_looks_like_a_flag_stays_text() {
        let args = parse("x -p -tk -tk 2");
        assert_eq!((args.prompt.as_deref(), args.topk), (Some("-tk"), Some(2)));
    }
}
