//! Continuous batching: requests join, step together and leave.

use std::collections::VecDeque;
use std::fmt;
use std::mem::take;
use std::time::Instant;

use ggml_common::{Error, Lent, RequestId, Result, Spares};
use ggml_dac::{Decoder, Track};
use ggml_rs::{Cancel, PlanStats, share_out};
use ggml_speech::{Request, SpeechEvent, SpeechStats, SpeechSummary, Timeline, check_finite};

use crate::Dia;
use crate::codec::Codec;
use crate::generate::Generation;
use crate::runner::{Extent, Lane, Runner};

const MAX_STREAMS: usize = 256;

/// Drawing for fewer takes less time than starting a thread.
const STREAMS_A_THREAD: usize = 8;

/// What a batch of one stream leaves for the next.
pub(crate) type Kept = (Spares<Runner>, Spares<Decoder>);

/// The size of a [`Batch`]. Its caches are allocated in full when it is made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchOptions {
    /// The most requests that step together, up to 256. Others wait for their turn.
    pub streams: usize,
    /// The most tokens in one piece of a request, with those of its audio prompt. `None` is the model's limit.
    pub max_tokens: Option<usize>,
    /// The most bytes in one piece, with its prompt's transcript. Longer texts are split. `None` is the model's limit.
    pub max_text_bytes: Option<usize>,
}

impl Dia {
    /// Reserves the memory to speak several requests at once.
    pub fn batch(&self, options: &BatchOptions) -> Result<Batch> {
        let (streams, limits) = (options.streams, self.limits());
        if !(1..=MAX_STREAMS).contains(&streams) {
            return Err(Error::Request(format!("a batch has 1 to {MAX_STREAMS} streams, not {streams}")));
        }
        let size = |name, asked: Option<usize>, limit: usize| match asked {
            Some(0) => Err(Error::Request(format!("`{name}` must be at least 1"))),
            _ => Ok(asked.unwrap_or(limit).min(limit)),
        };
        let audio = size("max_tokens", options.max_tokens, limits.audio)?;
        let capacity = Extent { streams, audio, text: size("max_text_bytes", options.max_text_bytes, limits.text)? };
        Batch::of_size(self, capacity, true)
    }
}

impl BatchOptions {
    /// Room for `streams` requests of any length.
    pub fn new(streams: usize) -> Self {
        Self { streams, max_tokens: None, max_text_bytes: None }
    }
}

struct Job {
    id: RequestId,
    generation: Generation,
    /// `None` while the codec has it.
    track: Option<Track>,
    /// Drawn, and not yet in the track.
    codes: Vec<u32>,
    /// Decoded, and not yet given out.
    audio: Vec<f32>,
    timeline: Timeline,
    wants_marks: bool,
    failure: Option<Error>,
    submitted: Instant,
    stats: SpeechStats,
}

/// Speaks several requests in one pass over the weights. Each has its own text, options and end.
///
/// With our own CPU kernels, each gets exactly the audio that it would get alone. Other kernels round differently for
/// different numbers of rows, so a near tie between two codes can go the other way.
///
/// ```no_run
/// # use ggml_common::Error;
/// # use ggml_speech::{Request, SpeechEvent};
/// # use ggml_dia::*;
/// # fn speak(dia: Dia) -> Result<(), Error> {
/// let mut batch = dia.batch(&BatchOptions::new(4))?;
/// for text in ["[S1] Good morning.", "[S1] Good night."] {
///     batch.submit(&Request::new(text))?;
/// }
/// while !batch.is_idle() {
///     for event in batch.step()? {
///         if let SpeechEvent::Audio(request, samples) = event {
///             println!("{request:?}: {} samples", samples.len());
///         }
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub struct Batch {
    dia: Dia,
    capacity: Extent,
    runner: Lent<Runner>,
    /// What the runner had cost before this batch.
    earlier: PlanStats,
    codec: Codec,
    /// By slot.
    running: Vec<Job>,
    waiting: VecDeque<Job>,
    paused: Vec<Job>,
    /// Jobs that draw no more, and that a step has yet to report.
    leaving: Vec<Job>,
    /// What must be copied, and from which slot to which, before the caches match `running` again.
    moves: VecDeque<(Extent, [usize; 2])>,
    /// The warnings of the jobs that left in the latest step.
    left: Vec<(RequestId, Vec<String>)>,
}

impl Batch {
    pub(crate) fn of_size(dia: &Dia, capacity: Extent, has_prompts: bool) -> Result<Self> {
        let (runners, decoders) = dia.kept.clone().filter(|_| capacity.streams == 1).unwrap_or_default();
        let runner = runners.lend(
            |spare| spare.serves(capacity, dia.rules.cross_rope, has_prompts),
            || Runner::new(&dia.model, capacity, dia.rules.cross_rope, has_prompts),
        )?;
        Ok(Self {
            dia: dia.clone(),
            capacity,
            earlier: runner.stats(),
            runner,
            codec: Codec::new(decoders.lend(|_| true, || dia.dac.decoder())?, &dia.model.device),
            running: Vec::new(),
            waiting: VecDeque::new(),
            paused: Vec::new(),
            leaving: Vec::new(),
            moves: VecDeque::new(),
            left: Vec::new(),
        })
    }

    pub(crate) fn queue(&mut self, generation: Generation, request: &Request) -> RequestId {
        let id = RequestId::unique();
        self.waiting.push_back(Job {
            id,
            generation,
            track: Some(self.dia.dac.track()),
            codes: Vec::new(),
            audio: Vec::new(),
            timeline: Timeline::new(request, self.dia.info.sample_rate),
            wants_marks: request.wants_marks,
            failure: None,
            submitted: Instant::now(),
            stats: SpeechStats::default(),
        });
        id
    }

    /// Hands tracks to the codec and takes them back. It waits for them only if there is nothing left to draw.
    fn decode(&mut self) -> Result<()> {
        let wait = self.running.is_empty() && self.waiting.is_empty();
        loop {
            for job in self.running.iter_mut().chain(&mut self.leaving).filter(|job| job.failure.is_none()) {
                if let Some(track) = job.ready_track().unwrap_or_else(|error| job.fail(error)) {
                    self.codec.submit(job.id, track);
                }
            }
            let Some(decoded) = self.codec.take(wait) else { return Ok(()) };
            let mut jobs =
                self.running.iter_mut().chain(&mut self.leaving).chain(&mut self.waiting).chain(&mut self.paused);
            if let Some(job) = jobs.find(|job| job.id == decoded.request) {
                job.track = Some(decoded.track);
                job.audio.extend(decoded.audio);
                job.stats.codec += decoded.time;
            }
            decoded.outcome?;
        }
    }

    /// Gives the free streams to waiting requests, and brings the caches up to date for a step.
    pub(crate) fn admit(&mut self) -> Result<()> {
        if self.runner.needs_clearing {
            self.running.iter_mut().for_each(|job| job.generation.rewind());
            self.moves.clear();
            self.runner.clear()?;
        }
        while let Some((used, slots)) = self.moves.pop_front() {
            self.runner.move_slot(used, slots).inspect_err(|_| self.runner.needs_clearing = true)?;
        }
        let joining = self.waiting.len().min(self.capacity.streams - self.running.len());
        self.running.extend(self.waiting.drain(..joining));
        for (slot, job) in self.running.iter_mut().enumerate() {
            if let Some((text, prompt)) = job.generation.pending_prefill() {
                self.runner.prefill_slot(slot, text, prompt).inspect_err(|_| self.runner.needs_clearing = true)?;
                job.generation.mark_prefilled();
            }
        }
        Ok(())
    }

    /// Steps the decoder.
    pub(crate) fn draw(&mut self) -> Result<()> {
        self.admit()?;
        if self.running.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let lanes: Vec<_> = self.running.iter().map(|job| job.generation.lane()).collect();
        let logits = self.runner.step(&lanes)?;
        let device = &self.dia.model.device;
        let idle_cores = if device.capabilities().overlaps_sessions { device.threads() } else { 1 };
        let threads = idle_cores.min(self.running.len() / STREAMS_A_THREAD);
        share_out(self.running.iter_mut().zip(logits), threads, |jobs| {
            for (job, logits) in jobs {
                match job.generation.advance(&logits) {
                    Ok(frame) => job.codes.extend(frame.unwrap_or_default()),
                    Err(error) => job.failure = Some(error),
                }
            }
        });
        // Values that are not finite could pass a GPU's mask, and harm the slot's next request.
        self.runner.needs_clearing |=
            self.running.iter().any(|job| job.failure.is_some() && !job.generation.is_complete());
        let time = started.elapsed();
        self.running.iter_mut().for_each(|job| job.stats.decode += time);
        self.retire();
        Ok(())
    }

    /// Frees the slots of jobs that draw no more.
    fn retire(&mut self) {
        let has_ended = |job: &Job| job.generation.is_complete() || job.failure.is_some();
        while let Some(slot) = self.running.iter().rposition(has_ended) {
            let job = self.vacate(slot);
            self.leaving.push(job);
        }
    }

    /// Takes a job out of its slot, which the last one then fills.
    fn vacate(&mut self, slot: usize) -> Job {
        let (job, last) = (self.running.swap_remove(slot), self.running.len());
        if let Some(Lane { position, text_bytes, .. }) = self.running.get(slot).map(|moved| moved.generation.lane()) {
            self.moves.push_back((Extent { streams: 1, audio: position.max(1), text: text_bytes }, [last, slot]));
        }
        job
    }

    /// Takes out a job that is running or waiting.
    fn remove(&mut self, request: RequestId) -> Option<Job> {
        let named = |job: &Job| job.id == request;
        let running = self.running.iter().position(named).map(|slot| self.vacate(slot));
        running.or_else(|| self.waiting.remove(self.waiting.iter().position(named)?))
    }

    /// Has every request give marks.
    pub(crate) fn give_marks(&mut self) {
        self.waiting.iter_mut().for_each(|job| job.wants_marks = true);
    }

    /// The first request's cost and warnings so far.
    pub(crate) fn progress_of_first(&self) -> Option<(SpeechStats, &[String])> {
        self.running.first().or(self.leaving.first()).map(|job| (self.stats(job), job.generation.warnings()))
    }

    /// Draws to the end, and gives each request's frames instead of audio.
    #[cfg(test)]
    pub(crate) fn draw_all(&mut self) -> std::collections::BTreeMap<RequestId, Vec<Vec<u32>>> {
        while !(self.running.is_empty() && self.waiting.is_empty()) {
            self.draw().unwrap();
        }
        let frames = |job: Job| job.codes.chunks(self.dia.dac.codebooks()).map(Vec::from).collect();
        self.leaving.drain(..).map(|job| (job.id, frames(job))).collect()
    }

    fn stats(&self, job: &Job) -> SpeechStats {
        let (mut stats, decoder, codec) = (job.stats, self.runner.stats(), self.codec.compute_bytes);
        stats.steps = job.generation.steps;
        stats.plan_builds = decoder.builds - self.earlier.builds;
        stats.plan_growths = decoder.growths - self.earlier.growths;
        (stats.codec_bytes, stats.compute_bytes) = (codec, codec + decoder.compute_bytes);
        stats
    }

    /// Checks a request and queues it. It joins in the first step that has a free stream.
    pub fn submit(&mut self, request: &Request) -> Result<RequestId> {
        request.check_for(&self.dia.info)?;
        if request.is_dry_run {
            return Err(Error::Request("Dia makes a dry run in `speak`, and not in a batch".into()));
        }
        Ok(self.queue(Generation::new(&self.dia.model.config, self.dia.rules, request, self.capacity)?, request))
    }

    /// Removes a request at once. `false` if it has already left.
    pub fn cancel(&mut self, request: RequestId) -> bool {
        self.remove(request).is_some()
            || [&mut self.paused, &mut self.leaving]
                .into_iter()
                .any(|jobs| jobs.extract_if(.., |job| job.id == request).count() > 0)
    }

    /// Whether every request has left.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.paused.is_empty() && self.leaving.is_empty()
    }

    /// Draws a row of codes for each running request, and gives the audio that is ready. On a GPU the codec works beside
    /// the steps, so a request's audio and its end may come some steps after its codes.
    ///
    /// An error is the device's, and no one request's. All stay queued, to be tried again or cancelled. If a run
    /// was cut short, the next steps first feed the rows so far again, and give no audio until they have caught up.
    pub fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        Cancel::check()?;
        self.draw()?;
        self.decode()?;

        let mut events = Vec::new();
        for job in self.running.iter_mut().chain(&mut self.leaving) {
            events.extend(job.give_audio(self.dia.dac.hop()));
        }
        self.retire();
        let (done, decoding) = take(&mut self.leaving).into_iter().partition::<Vec<_>, _>(Job::is_done);
        self.leaving = decoding;
        self.left = done.iter().map(|job| (job.id, job.generation.warnings().to_vec())).collect();
        for mut job in done {
            events.push(match job.failure.take() {
                Some(error) => SpeechEvent::Failed(job.id, error),
                None => SpeechEvent::Finished(
                    job.id,
                    SpeechSummary::new(self.stats(&job), job.generation.warnings().to_vec()),
                ),
            });
        }
        Ok(events)
    }
}

impl ggml_common::Batch for Batch {
    type Request = Request;
    type Event = SpeechEvent;

    fn submit(&mut self, request: &Request) -> Result<RequestId> {
        self.submit(request)
    }

    fn cancel(&mut self, request: RequestId) -> bool {
        self.cancel(request)
    }

    fn step(&mut self) -> Result<Vec<SpeechEvent>> {
        self.step()
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    /// Its cache is computed again when it resumes, in passes of many rows, which round differently from single steps.
    fn pause(&mut self, request: RequestId) {
        if let Some(mut job) = self.remove(request) {
            job.generation.pause();
            self.paused.push(job);
        }
    }

    fn resume(&mut self, request: RequestId) {
        self.waiting.extend(self.paused.extract_if(.., |job| job.id == request));
    }

    fn warnings(&self, request: RequestId) -> &[String] {
        let mut jobs = self.running.iter().chain(&self.leaving).chain(&self.waiting).chain(&self.paused);
        let left = || self.left.iter().find(|(id, _)| *id == request).map_or(&[][..], |(_, warnings)| warnings);
        jobs.find(|job| job.id == request).map_or_else(left, |job| job.generation.warnings())
    }
}

impl Job {
    /// Brings the track up to date, and gives it away if it then has audio to give.
    fn ready_track(&mut self) -> Result<Option<Track>> {
        if let Some(track) = self.track.as_mut().filter(|_| !self.codes.is_empty()) {
            track.push(&take(&mut self.codes))?;
        }
        if let Some(track) = self.track.as_mut().filter(|_| self.generation.is_complete()) {
            track.end()?;
        }
        Ok(self.track.take_if(|track| track.is_ready()))
    }

    /// For a job that draws no more, whether only its end is left to report.
    fn is_done(&self) -> bool {
        self.failure.is_some() || self.track.is_some()
    }

    fn fail<T>(&mut self, error: Error) -> Option<T> {
        self.failure = Some(error);
        None
    }

    fn give_audio(&mut self, hop: usize) -> Vec<SpeechEvent> {
        self.generation.parts.splice(&mut self.audio, hop, &mut self.timeline);
        let (audio, marks) = (self.timeline.take_audio(), take(&mut self.timeline.marks));
        if let Err(error) = check_finite(&audio) {
            return self.fail(error).unwrap_or_default();
        }
        let mut events =
            Vec::from_iter(marks.into_iter().filter(|_| self.wants_marks).map(|mark| SpeechEvent::Mark(self.id, mark)));
        if !audio.is_empty() {
            self.stats.audio = self.timeline.now();
            self.stats.first_audio.get_or_insert_with(|| self.submitted.elapsed());
            events.push(SpeechEvent::Audio(self.id, audio));
        }
        events
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("running", &self.running.len())
            .field("waiting", &self.waiting.len())
            .finish_non_exhaustive()
    }
}
