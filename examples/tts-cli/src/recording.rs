//! A speech on its way to its files: audio with chapter marks and subtitles, whole or a chapter at a time.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ggml_audio::{ChapterMark, DataFile};
use ggml_models::document::Chapter;
use ggml_models::{Mark, SubtitleFormat, Subtitles};
use ggml_terminal::{note, warn};

use crate::args::Args;
use crate::output::Output;

/// The most characters of a title in a file's name.
const NAME_CHARACTERS: usize = 40;

/// One file of audio, and its subtitles.
struct Part {
    path: Option<PathBuf>,
    audio: Output,
    subtitles: Option<(DataFile, Subtitles)>,
    chapters: usize,
    /// Where it starts in the speech, in samples.
    start: u64,
}

pub struct Recording<'a> {
    args: &'a Args,
    sample_rate: u32,
    part: Option<Part>,
    /// Those that lie beyond the samples so far.
    marks: Vec<Mark>,
    samples: u64,
}

impl<'a> Recording<'a> {
    /// Refuses the files that could not be written, before there is a model.
    pub fn check(args: &Args) -> Result<()> {
        let has_file = args.audio_path().is_some() && !args.writes_to_stdout();
        ensure!(has_file || !args.split_chapters, "--split-chapters needs an --output that is a file");
        if let Some(path) = &args.subtitles {
            ensure!(Some(&**path) != args.audio_path(), "--subtitles and --output name the same file");
            subtitle_format(path)?;
        }
        // A pipe's reader would take a trial for the whole stream.
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        if !args.audio_path().is_some_and(is_pipe) {
            Output::open(args, args.audio_path(), Output::rate(args, 24_000)?)?;
        }
        open_subtitles(args, args.subtitles.as_deref().filter(|path| !is_pipe(path))).map(drop)
    }

    pub fn new(args: &'a Args, sample_rate: u32) -> Result<Self> {
        let mut recording = Self { args, sample_rate, part: None, marks: Vec::new(), samples: 0 };
        if !args.split_chapters {
            recording.part = Some(recording.open(None)?);
        }
        Ok(recording)
    }

    /// Takes a chunk of the speech, and the marks that came with it.
    pub fn write(&mut self, mut samples: &[f32], marks: &[Mark]) -> Result<()> {
        let mut marks = [&std::mem::take(&mut self.marks)[..], marks].concat().into_iter();
        while let Some(mark) = marks.next() {
            if let (Mark::Chapter(chapter, start), true) = (&mark, self.args.split_chapters) {
                let at = (start.as_secs_f64() * f64::from(self.sample_rate)).round() as u64;
                let Some((before, after)) = samples.split_at_checked(at.saturating_sub(self.samples) as usize) else {
                    self.marks = [mark].into_iter().chain(marks).collect();
                    break;
                };
                self.write_samples(before)?;
                self.finish()?;
                (samples, self.part) = (after, Some(self.open(Some(chapter))?));
            } else {
                self.write_mark(mark)?;
            }
        }
        self.write_samples(samples)
    }

    fn write_samples(&mut self, samples: &[f32]) -> Result<()> {
        if !samples.is_empty() {
            self.part()?.audio.write(samples)?;
            self.samples += samples.len() as u64;
        }
        Ok(())
    }

    fn write_mark(&mut self, mark: Mark) -> Result<()> {
        let rate = self.sample_rate;
        let part = self.part()?;
        let start = Duration::from_secs(part.start) / rate;
        let mark = mark.retimed(|time| time.saturating_sub(start));
        if let Mark::Chapter(chapter, start) = &mark {
            part.chapters += 1;
            let most = part.audio.mark_chapter(ChapterMark::new(&chapter.title, *start));
            if most > 0 && part.chapters == most + 1 {
                warn(format_args!("the file can mark only {most} chapters: use --split-chapters"));
            }
        }
        part.subtitles
            .iter_mut()
            .try_for_each(|(file, subtitles)| file.write(subtitles.write(std::slice::from_ref(&mark)).as_bytes()))?;
        Ok(())
    }

    /// With a file for each chapter, the one for any text before the first is opened here.
    fn part(&mut self) -> Result<&mut Part> {
        let part = self.part.take().map_or_else(|| self.open(None), Ok)?;
        Ok(self.part.insert(part))
    }

    fn open(&self, chapter: Option<&Chapter>) -> Result<Part> {
        let args = self.args;
        let named = |path: &Path| if args.split_chapters { chapter_path(path, chapter) } else { path.into() };
        let (path, subtitles) = (args.audio_path().map(named), args.subtitles.as_deref().map(named));
        let audio = Output::open(args, path.as_deref(), self.sample_rate)?;
        Ok(Part {
            path,
            audio,
            subtitles: open_subtitles(args, subtitles.as_deref())?,
            chapters: 0,
            start: self.samples,
        })
    }

    /// Completes the files that are open.
    pub fn finish(&mut self) -> Result<()> {
        let Some(Part { path, audio, subtitles, start, .. }) = self.part.take() else { return Ok(()) };
        audio.finish()?;
        self.report(path, start);
        Ok(subtitles.map_or(Ok(()), |(file, mut subtitles)| file.finish(subtitles.write(&[]).as_bytes()))?)
    }

    /// Ends speech that was interrupted, in files that replace nothing.
    pub fn keep_fragment(&mut self) -> Result<()> {
        let Some(Part { path, audio, subtitles, start, .. }) = self.part.take() else { return Ok(()) };
        self.report(audio.keep_fragment()?.or(path), start);
        if let Some(kept) = subtitles.map(|(file, _)| file.keep_fragment()).transpose()?.flatten() {
            note(format_args!("wrote their subtitles to {}", kept.display()));
        }
        Ok(())
    }

    fn report(&self, path: Option<PathBuf>, start: u64) {
        if let Some(path) = path {
            let place = if self.args.writes_to_stdout() { Path::new("stdout") } else { &path };
            let seconds = (self.samples - start) as f64 / f64::from(self.sample_rate);
            note(format_args!("wrote {seconds:.2} s to {}", place.display()));
        }
    }
}

fn subtitle_format(path: &Path) -> Result<SubtitleFormat> {
    let format = SubtitleFormat::named(&path.extension().unwrap_or_default().to_string_lossy());
    format.with_context(|| format!("cannot write {}", path.display()))
}

fn open_subtitles(args: &Args, path: Option<&Path>) -> Result<Option<(DataFile, Subtitles)>> {
    path.map(|path| Ok((DataFile::create_sparing(path, &args.inputs())?, Subtitles::new(subtitle_format(path)?))))
        .transpose()
}

/// `book.mp3` becomes `book-003-The-Storm.mp3`.
fn chapter_path(path: &Path, chapter: Option<&Chapter>) -> PathBuf {
    let title: String = chapter.map_or("", |chapter| &chapter.title).chars().take(NAME_CHARACTERS).collect();
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{:03}", chapter.map_or(0, |chapter| chapter.number)));
    let title = title.replace(['\'', '’'], "");
    title
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .for_each(|word| name.push(format!("-{word}")));
    path.extension().into_iter().for_each(|ending| name.extend([".".as_ref(), ending]));
    path.with_file_name(name)
}
