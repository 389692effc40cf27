//! Plays audio on the default sound card.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cpal::traits::{DeviceTrait, HostTrait, StreamTrait};
use cpal::{ErrorKind, FromSample, OutputCallbackInfo, SampleFormat, SizedSample, StreamConfig};
use ggml_signal::Resampler;

use crate::{Error, Result};

const BUFFERED_SECONDS: usize = 2;
/// A card that takes nothing for this long has failed.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest 24-bit sample. 1.0 itself would overflow a card of that width.
const PEAK: f32 = 1.0 - 1.0 / (1 << 23) as f32;

/// Plays mono audio on every channel of the default sound card. Dropping it stops the sound at once.
pub struct Player {
    resampler: Resampler,
    shared: Arc<Shared>,
    /// The most samples that wait for the card.
    capacity: usize,
    _stream: cpal::Stream,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    samples: VecDeque<f32>,
    /// When the last sample that the card took will have been heard.
    heard: Option<Instant>,
    failure: Option<String>,
}

impl Player {
    /// Opens the card for audio at `rate` Hz, which is converted to the card's own rate.
    pub fn new(rate: u32) -> Result<Self> {
        let device = cpal::default_host().default_output_device().ok_or_else(|| failed("no sound card was found"))?;
        let unusable = |cause| failed(format_args!("no sound card could be opened ({cause})"));
        let config = device.default_output_config().map_err(unusable)?;
        let resampler = Resampler::new(rate, config.sample_rate()).map_err(failed)?;
        let capacity = BUFFERED_SECONDS * config.sample_rate() as usize;
        let open = match config.sample_format() {
            SampleFormat::F32 => open::<f32>,
            SampleFormat::F64 => open::<f64>,
            SampleFormat::I16 => open::<i16>,
            SampleFormat::I24 => open::<cpal::I24>,
            SampleFormat::I32 => open::<i32>,
            SampleFormat::U8 => open::<u8>,
            SampleFormat::U16 => open::<u16>,
            other => return Err(failed(format_args!("the sound card takes {other} samples, which are not supported"))),
        };
        let shared = Arc::default();
        let stream = open(&device, config.into(), &shared).map_err(unusable)?;
        stream.play().map_err(failed)?;
        Ok(Self { resampler, shared, capacity, _stream: stream })
    }

    /// Queues audio, and waits while 2 s of it are unplayed. The card plays silence whenever the queue is empty.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let samples = self.resampler.push(samples);
        self.enqueue(&samples)
    }

    /// Waits until everything has been heard.
    pub fn finish(mut self) -> Result<()> {
        let rest = self.resampler.finish();
        self.enqueue(&rest)?;
        let heard = self.shared.wait_for_fewer_than(1)?.heard;
        if let Some(heard) = heard {
            std::thread::sleep(heard.saturating_duration_since(Instant::now()).min(STALL_TIMEOUT));
        }
        Ok(())
    }

    fn enqueue(&self, mut samples: &[f32]) -> Result<()> {
        while !samples.is_empty() {
            let mut queue = self.shared.wait_for_fewer_than(self.capacity)?;
            let (now, later) = samples.split_at(samples.len().min(self.capacity - queue.samples.len()));
            queue.samples.extend(now.iter().map(|sample| if sample.is_nan() { 0.0 } else { sample.clamp(-1.0, PEAK) }));
            samples = later;
        }
        Ok(())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for_fewer_than(&self, samples: usize) -> Result<MutexGuard<'_, Queue>> {
        let full = |queue: &mut Queue| queue.failure.is_none() && queue.samples.len() >= samples;
        let (queue, wait) =
            self.changed.wait_timeout_while(self.lock(), STALL_TIMEOUT, full).unwrap_or_else(PoisonError::into_inner);
        match &queue.failure {
            Some(failure) => Err(failed(failure)),
            None if wait.timed_out() => Err(failed("the sound card has stopped taking audio")),
            None => Ok(queue),
        }
    }
}

fn open<T: SizedSample + FromSample<f32>>(
    device: &cpal::Device,
    config: StreamConfig,
    shared: &Arc<Shared>,
) -> Result<cpal::Stream, cpal::Error> {
    let (channels, rate) = (usize::from(config.channels), config.sample_rate);
    let (for_samples, for_errors) = (Arc::clone(shared), Arc::clone(shared));
    let fill = move |buffer: &mut [T], info: &OutputCallbackInfo| {
        let mut queue = for_samples.lock();
        if !queue.samples.is_empty() {
            let latency = info.timestamp().playback.duration_since(info.timestamp().callback);
            let length = Duration::from_secs((buffer.len() / channels) as u64) / rate;
            queue.heard = Instant::now().checked_add(latency + length);
        }
        for frame in buffer.chunks_mut(channels) {
            frame.fill(T::from_sample(queue.samples.pop_front().unwrap_or(0.0)));
        }
        for_samples.changed.notify_one();
    };
    let report = move |error: cpal::Error| {
        if !matches!(error.kind(), ErrorKind::Xrun | ErrorKind::DeviceChanged | ErrorKind::RealtimeDenied) {
            for_errors.lock().failure.get_or_insert_with(|| error.to_string());
            for_errors.changed.notify_one();
        }
    };
    device.build_output_stream(config, fill, report, None)
}

fn failed(cause: impl Display) -> Error {
    Error::Play(cause.to_string())
}
