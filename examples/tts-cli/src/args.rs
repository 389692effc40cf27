//! The command line, which is a superset of TTS.cpp's.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser, ValueEnum};
use ggml_models::dia::Release;
use ggml_models::{DEFAULT_VOICE, DType};

const DIA: &str = "Dia";
const DEVICE: &str = "Device";
const IGNORED: &str = "Accepted from TTS.cpp, and ignored with a warning";

/// Speaks text into a WAV file.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// What to say. For Dia, [S1] and [S2] mark the speakers
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(required_unless_present_any = ["prompt_file", "list_devices", "self_test"])]
    pub prompt: Option<String>,
    /// Read the prompt from a UTF-8 file, or from stdin for `-`
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    pub prompt_file: Option<PathBuf>,
    /// A file, a folder, a Hugging Face id (owner/repo or owner/repo/file), or `dia` [short: -mp]
    #[arg(long, value_name = "MODEL", default_value = DEFAULT_VOICE)]
    pub model_path: PathBuf,
    /// The WAV file to write: mono, 16 bits [short: -sp]
    #[arg(long, value_name = "FILE", default_value = "TTS.cpp.wav")]
    pub save_path: PathBuf,
    /// How much randomness. 0 takes Dia's likeliest codes, and turns Piper's noise off
    #[arg(short, long, default_value_t = 1.0)]
    pub temperature: f32,
    /// Repeat a result [default: a new one each time]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Cut the audio at 3 s of silence, or else trim its silent end [short: -va]
    #[arg(long)]
    pub vad: bool,
    /// Print one line of JSON with timings and memory
    #[arg(long)]
    pub stats: bool,
    /// Print a table of time by op on stderr
    #[arg(long)]
    pub profile: bool,

    /// Draw among this many of the likeliest codes; 0 is all [default: 50] [short: -tk]
    #[arg(long, help_heading = DIA)]
    pub topk: Option<usize>,
    /// Draw among the likeliest codes that add up to this probability [default: 1] [short: -tp]
    #[arg(long, help_heading = DIA)]
    pub top_p: Option<f32>,
    /// Above 1, makes a code less likely the longer it has been repeated [default: 1]
    #[arg(short, long, help_heading = DIA)]
    pub repetition_penalty: Option<f32>,
    /// The most steps, 86 to a second, of which 16 give no audio; 0 is the model's limit [short: -mt]
    #[arg(long, help_heading = DIA)]
    pub max_tokens: Option<usize>,
    /// The strength of guidance [default: 3]
    #[arg(long, help_heading = DIA)]
    pub cfg_scale: Option<f32>,
    /// The codec, named as a model is [default: the one in the GGUF, or descript/dac_44khz]
    #[arg(long, value_name = "MODEL", help_heading = DIA)]
    pub dac_path: Option<PathBuf>,
    /// Quantise while loading: Q4_0, Q4K, Q8_0, F16 and others
    #[arg(long, value_name = "TYPE", help_heading = DIA)]
    pub isq: Option<DType>,
    /// Whether cross-attention uses RoPE [default: true for April's files, false for June's]
    #[arg(long, value_name = "BOOL", help_heading = DIA)]
    pub cross_rope: Option<bool>,
    /// Which release's way of sampling to use [default: that of the files]
    #[arg(long, value_name = "RELEASE", help_heading = DIA)]
    pub sampling_rule: Option<Rule>,

    /// A name from --list-devices, or cuda, metal, vulkan or cpu
    #[arg(long, default_value = "auto", help_heading = DEVICE)]
    pub device: String,
    /// The same as --device metal
    #[arg(short = 'm', long, conflicts_with = "device", help_heading = DEVICE)]
    pub use_metal: bool,
    /// CPU threads [default: one for each free core] [short: -nt]
    #[arg(long, help_heading = DEVICE)]
    pub n_threads: Option<usize>,
    /// List the devices, best first, and exit
    #[arg(long, help_heading = DEVICE)]
    pub list_devices: bool,
    /// Check the device against the CPU with small graphs, print a report, and exit. Needs no model
    #[arg(long, conflicts_with = "list_devices", help_heading = DEVICE)]
    pub self_test: bool,

    /// The audio is saved instead
    #[arg(long, help_heading = IGNORED)]
    play: bool,
    /// For models with voice packs
    #[arg(short, long, help_heading = IGNORED)]
    voice: Option<String>,
    /// For Kokoro [short: -eid]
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
    ("-mp", "--model-path"),
    ("-sp", "--save-path"),
    ("-tk", "--topk"),
    ("-tp", "--top-p"),
    ("-mt", "--max-tokens"),
    ("-nt", "--n-threads"),
    ("-va", "--vad"),
    ("-eid", "--espeak-voice-id"),
    ("-ca", "--no-cross-attn"),
    ("-cp", "--conditional-prompt"),
    ("-tep", "--text-encoder-path"),
];

impl Args {
    /// Parses the process's arguments, or exits with a usage message.
    pub fn from_env() -> Self {
        Self::parse_from(spell_out(std::env::args_os()))
    }

    /// The flags that were given and have no effect on any model here.
    pub fn ignored(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--play", self.play),
            ("--voice", self.voice.is_some()),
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

/// Replaces [`LONG_SHORTS`], except where one is another flag's value.
fn spell_out(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let command = Args::command();
    let takes_value = |flag: &str| {
        command.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            option.get_long().is_some_and(|long| flag == format!("--{long}"))
                || option.get_short().is_some_and(|short| flag == format!("-{short}"))
        })
    };
    let mut spelled = Vec::new();
    while let Some(argument) = arguments.next() {
        let text = argument.to_str().unwrap_or_default();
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
        assert_eq!((args.model_path.to_str(), args.save_path.to_str()), (Some("m"), Some("s")));
        assert_eq!((args.temperature, args.top_p, args.repetition_penalty), (0.5, Some(0.9), Some(1.1)));
        assert_eq!((args.topk, args.max_tokens, args.n_threads), (Some(3), Some(20), Some(1)));
        assert!(args.use_metal && args.vad && args.prompt.as_deref() == Some("hi"));
        assert_eq!(args.ignored().count(), 6);
    }

    #[test]
    fn a_prompt_that_looks_like_a_flag_stays_text() {
        let args = parse("x -p -tk -tk 2");
        assert_eq!((args.prompt.as_deref(), args.topk), (Some("-tk"), Some(2)));
    }
}
