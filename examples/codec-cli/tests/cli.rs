//! The program as people run it, on small codecs. NumPy made the `.npy` fixtures.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ggml_audio::read_clip;
use ggml_models::ggml_rs::{Checkpoint, DType, HostTensor};
use ggml_test_support::{dia, mimi, read_json, read_wav, snr_db, write_safetensors};
use tempfile::TempDir;

/// A working folder with the `odd` Mimi in `transformers/`, its clip as `in.wav`, and no network.
struct Desk {
    folder: TempDir,
    case: mimi::Case,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let desk = Self { case: mimi::Case::write("odd", folder.path()), folder };
        desk.write_wav("in.wav", &desk.case.clip, 16_000, 1);
        for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap().flatten() {
            fs::copy(entry.path(), desk.folder.path().join(entry.file_name())).unwrap();
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write_wav(&self, name: &str, samples: &[f32], sample_rate: u32, channels: u16) {
        let spec =
            hound::WavSpec { channels, sample_rate, bits_per_sample: 32, sample_format: hound::SampleFormat::Float };
        let mut wav = hound::WavWriter::create(self.path(name), spec).unwrap();
        samples.iter().for_each(|&sample| (0..channels).for_each(|_| wav.write_sample(sample).unwrap()));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_codec-cli"));
        command.current_dir(self.folder.path()).args(line.split(' ')).args(["--threads", "1"]);
        if !line.contains("--device") {
            command.args(["--device", "cpu"]);
        }
        command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", self.path("hub"));
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Gives the file that the line ends with.
    #[track_caller]
    fn makes(&self, line: &str) -> PathBuf {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        self.path(line.rsplit(' ').next().unwrap())
    }

    #[track_caller]
    fn codes(&self, line: &str) -> Vec<Vec<u32>> {
        read_json(&self.makes(line))
    }

    /// Asserts an orderly failure that names `cause`, and that changes no file.
    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let files = || {
            let entries =
                ["", "transformers"].into_iter().flat_map(|name| self.path(name).read_dir().unwrap().flatten());
            entries.map(|entry| (entry.path(), fs::read(entry.path()).ok())).collect::<std::collections::BTreeSet<_>>()
        };
        let (before, output) = (files(), self.run(line));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(cause), "{line}: {cause:?} is not in: {stderr}");
        assert!(files() == before && output.stdout.is_empty(), "{line} changed a file");
    }
}

fn first(codes: &[Vec<u32>], count: usize) -> Vec<Vec<u32>> {
    codes.iter().map(|frame| frame[..count].to_vec()).collect()
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
}

#[test]
fn mimi_goes_through_json_with_any_number_of_codebooks() {
    let desk = Desk::new();
    for (flag, count) in [("", 5), (" --codebooks 3", 3)] {
        assert_eq!(
            desk.codes(&format!("encode -m transformers{flag} in.wav codes.json")),
            first(&desk.case.codes, count)
        );
        let (rate, audio) = read_wav(&desk.makes("decode -m transformers codes.json out.wav"));
        assert_eq!((rate, audio.len()), (16_000, desk.case.codes.len() * 80));
        assert!(desk.case.audio_db(&audio, count) > 50.0);
    }
}

#[test]
fn json_may_be_saved_as_windows_saves_it() {
    let desk = Desk::new();
    let text = format!("\u{feff}{:?}\r\n", desk.case.codes);
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        fs::write(desk.path("codes.json"), bytes).unwrap();
        assert!(desk.case.audio_db(&read_wav(&desk.makes("decode -m transformers codes.json out.wav")).1, 5) > 50.0);
        assert_eq!(desk.codes("encode -m transformers in.wav codes.json"), desk.case.codes);
    }
}

#[test]
fn npy_is_written_as_numpy_writes_it_and_read_in_its_other_forms() {
    let desk = Desk::new();
    let written = fs::read(desk.makes("encode -m transformers in.wav codes.NPY")).unwrap();
    // NumPy ends the header's dictionary with a comma, which Python's syntax leaves optional.
    assert!(written == replaced(&fs::read(desk.path("i8.npy")).unwrap(), "), }", ")}  "));
    fs::write(desk.path("ordered.npy"), replaced(&fs::read(desk.path("u1.npy")).unwrap(), "|u1", "<u1")).unwrap();
    for name in ["i8", "u1", "columns", "version2", "ordered"] {
        let clip = read_clip(desk.makes(&format!("decode -m transformers {name}.npy out.flac")), 10.0).unwrap();
        assert!(desk.case.audio_db(&clip.samples, 5) > 50.0, "{name}");
        assert!(fs::read(desk.path("out.flac")).unwrap().starts_with(b"fLaC"));
    }
}

#[test]
fn a_clip_may_have_any_rate_channels_and_format() {
    let desk = Desk::new();
    for (name, rate, channels) in [("own.wav", 16_000, 1), ("other.wav", 44_100, 2)] {
        let wave = |at: u32| (f64::from(at) / f64::from(rate)).powi(2) * 9000.0;
        desk.write_wav(name, &(0..rate / 2).map(|at| wave(at).sin() as f32 / 2.0).collect::<Vec<_>>(), rate, channels);
    }
    let [own, other] = ["own", "other"].map(|name| desk.codes(&format!("encode -m transformers {name}.wav c.json")));
    assert_eq!((own.len(), other.len()), (100, 100));
    assert!(own.iter().zip(&other).filter(|(own, other)| own == other).count() > 90);

    for name in ["s16.flac", "stereo.mp3", "stereo.ogg"] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../libs/audio/tests/fixtures").join(name);
        let clip = read_clip(&source, 10.0).unwrap();
        fs::copy(source, desk.path(name)).unwrap();
        let frames = (clip.samples.len() * 200).div_ceil(clip.sample_rate as usize);
        assert_eq!(desk.codes(&format!("encode -m transformers {name} c.json")).len(), frames);
    }
}

#[test]
fn dac_gives_transformers_codes_and_audio() {
    let desk = Desk::new();
    let case = dia::Case::write("june-clone", desk.folder.path());
    let clip = case.expected.clip.as_ref().unwrap();
    // The codes of a clip's last frames depend on what follows.
    desk.write_wav("dac.wav", &clip.audio()[..40 * 512], 44_100, 1);
    assert_eq!(desk.codes("encode -m dac dac.wav c.json")[..25], clip.codes[..25]);
    assert_eq!(desk.codes("encode -m dac --codebooks 4 dac.wav c.json")[..25], first(&clip.codes[..25], 4));

    fs::write(desk.path("all.json"), format!("{:?}", case.expected.codes)).unwrap();
    let (rate, audio) = read_wav(&desk.makes("decode -m dac all.json out.wav"));
    assert!(rate == 44_100 && snr_db(&audio, &case.audio) > 50.0);

    // To leave codebooks out is to give them projections of zero.
    let checkpoint = Checkpoint::open(&case.dac).unwrap();
    let muted = checkpoint.tensors().map(|info| {
        let tensor = checkpoint.read(&info.name).unwrap();
        let is_left_out = (4..9).any(|book| info.name.contains(&format!("quantizers.{book}.out_proj")));
        let zeros = || HostTensor::new(&info.name, DType::F32, &info.shape, vec![0; tensor.bytes().len()]).unwrap();
        if is_left_out { zeros() } else { tensor }
    });
    write_safetensors(&desk.path("dac/muted.safetensors"), &muted.collect::<Vec<_>>());
    fs::write(desk.path("four.json"), format!("{:?}", first(&case.expected.codes, 4))).unwrap();
    let [four, muted] = ["dac four.json", "dac/muted.safetensors all.json"]
        .map(|words| read_wav(&desk.makes(&format!("decode -m {words} out.wav"))).1);
    assert!(snr_db(&four, &muted) > 60.0 && snr_db(&four, &audio) < 30.0);

    fs::write(desk.path("bad.json"), "[[0], [1024]]").unwrap();
    desk.refuses("decode -m dac bad.json out.wav", "frame 1 has the code 1024, but codes lie below 1024");
    desk.refuses("encode -m dac --codebooks 10 dac.wav c.json", "from 1 to 9 codebooks, not 10");
    desk.refuses("encode -m dia dac.wav c.json", "neither DAC nor Mimi");
}

#[test]
fn bad_codes_name_their_frame_and_leave_the_old_audio() {
    let desk = Desk::new();
    fs::write(desk.path("out.wav"), "old").unwrap();
    for (json, cause) in [
        ("[[1, 2], [3, 4], [64, 5]]", "frame 2 has the code 64, but codes lie below 64"),
        ("[[1, 2], [3, -4]]", "frame 1 has the code -4"),
        ("[[1], [4294967296]]", "frame 1 has the code 4294967296"),
        ("[[1.5]]", "frame 0 has the code 1.5"),
        ("[[1], [\"2\"]]", "frame 1 is not a list of codes"),
        ("[[1], [2", "frame 1 is not a list of codes"),
        ("[[1, 2], [3]]", "frame 1 has 1 codes, but frame 0 has 2"),
        ("[[]]", "frame 0 has no codes"),
        ("[[1, 2, 3, 4, 5, 6]]", "from 1 to 5 codebooks, not 6"),
        ("[]", "it has no codes"),
        ("[[1]] x", "trailing characters"),
        ("[1, 2]", "neither a JSON list of frames"),
    ] {
        fs::write(desk.path("bad.json"), json).unwrap();
        desk.refuses("decode -m transformers bad.json out.wav", cause);
    }
    let whole = fs::read(desk.path("i8.npy")).unwrap();
    for (name, bytes) in [
        ("cut", &whole[..200]),
        ("stub", &whole[..20]),
        ("huge", &replaced(&whole, &format!("(61, 5), }}{:17}", ""), "(9999999999999999999, 5), }")),
        ("nested", &replaced(&whole, &format!("(61, 5), }}{:50}", ""), &"{".repeat(60))),
        ("long", b"\x93NUMPY\x02\0\xff\xff\xff\xff{"),
    ] {
        fs::write(desk.path(&format!("{name}.npy")), bytes).unwrap();
    }
    for (name, cause) in [
        ("negative", "frame 2 has the code -6"),
        ("floats", "but codes are integers"),
        ("batch", "must be [frames, codebooks]"),
        ("cut", "takes 2440 bytes, but it has 72"),
        ("stub", "header is cut off"),
        ("huge", "[9999999999999999999, 5] takes"),
        ("nested", "too many brackets"),
        ("long", "has 4294967295 bytes, and the limit is 10000"),
        ("absent", "cannot read absent.npy"),
    ] {
        desk.refuses(&format!("decode -m transformers {name}.npy out.wav"), cause);
    }
}

#[test]
fn no_mistake_harms_a_file() {
    let desk = Desk::new();
    desk.makes("encode -m transformers in.wav codes.json");
    fs::copy(desk.path("codes.json"), desk.path("codes")).unwrap();
    for (line, cause) in [
        ("encode -m transformers in.wav transformers/config.json", "holds something other than codes"),
        ("encode -m transformers codes.json in.wav", "not .wav"),
        ("encode -m transformers in.wav absent/codes.json", "its folder does not exist"),
        ("encode -m transformers u1.npy codes.json", "cannot read u1.npy"),
        ("encode -m transformers --codebooks 0 in.wav codes.json", "from 1 to 5 codebooks, not 0"),
        ("encode -m absent.safetensors in.wav new.json", "absent.safetensors"),
        ("encode -m in.wav in.wav new.json", "not a GGUF or safetensors file"),
        ("encode -m transformers --device abacus in.wav new.json", "abacus"),
        ("decode -m transformers codes codes", "it is one of the inputs"),
        ("decode -m transformers codes.json kyutai.safetensors", "not an audio extension"),
    ] {
        desk.refuses(line, cause);
    }
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_the_old_audio_and_the_fragment_beside_it() {
    use ggml_test_support::signals::{Writer, names_in};

    let desk = Desk::new();
    fs::create_dir(desk.path("out")).unwrap();
    fs::write(desk.path("out/a.wav"), "old").unwrap();
    fs::write(desk.path("long.json"), format!("{:?}", vec![[1]; 1_000_000])).unwrap();
    let writer = Writer::start(&mut desk.command("decode -m transformers long.json out/a.wav"), &desk.path("out"));
    writer.signal("TERM");
    assert!(writer.ends_interrupted().contains("out/a.interrupted.wav"));
    assert_eq!(names_in(&desk.path("out")), ["a.interrupted.wav", "a.wav"]);
    assert_eq!(fs::read(desk.path("out/a.wav")).unwrap(), b"old");
    assert!(read_wav(&desk.path("out/a.interrupted.wav")).1.len() >= 64 * 80);
}
