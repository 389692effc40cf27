//! Our contestant in `run.py`. It loads a model, and answers each line of its input with one measurement.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use ggml_models::bert::{EmbedOptions, Embedder, Input};
use ggml_models::dac::Dac;
use ggml_models::dia::{BatchOptions, Dia};
use ggml_models::ggml_rs::Profile;
use ggml_models::kokoro::Kokoro;
use ggml_models::llm::{self, Engine, Llm, Message, ReplyOptions, RunOptions};
use ggml_models::mimi::Mimi;
use ggml_models::moshi::{self, CallOptions, FRAME_SAMPLES, Moshi};
use ggml_models::piper::Piper;
use ggml_models::whisper::{self, Language, TranscribeOptions, Whisper};
use ggml_models::{DType, Device, LoadOptions, Request, SpeechBatch, SpeechEvent, SpeechStats, Tts};

/// About the yardstick's 256 bytes.
const PROMPT: &str = "[S1] Hi, I am Dia. I read a script and speak both of its parts. [S2] That sounds useful, but how \
    fast are you on a small machine? [S1] We are about to find out, so please keep talking for a while. [S2] Then let \
    us begin with the weather, which is grey.";

const SENTENCE: &str = "When the train finally reached the coast the children ran down to the water and their parents \
    followed slowly with the bags";

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    /// Given a step, goes on to there; then steps a second over the next chunk, without the codec
    DiaDecode,
    /// Given a number of steps, steps a second for all streams together, with the encoder and the codec
    DiaSpeak,
    /// Seconds from a request to its first samples
    DiaFirstAudio,
    /// Given a number of frames, seconds of audio a second
    Dac,
    /// Given a number of frames, frames a second for each stream, each encoded to 8 codes and decoded in its turn
    Mimi,
    /// Given phoneme ids, seconds of audio a second
    Voice,
    /// Given the code points of phonemes, seconds of audio a second
    Kokoro,
    /// Given the number of words in each of some requests, Kokoro's seconds of audio a second for all in one batch
    Sentences,
    /// Given numbers of tokens that are cached, to feed, and to feed at a time, tokens a second
    Llm,
    /// Given numbers of frames to have heard and to time, milliseconds a frame for all calls together, with Mimi
    Moshi,
    /// Given numbers of chats and of tokens for each, and a top-k unless they are greedy, tokens a second for all together,
    /// with prompts and sampling
    Chats,
    /// Given how often to send a request and the tokens in each of its texts, tokens a second
    Embed,
    /// Given the number of a clip, seconds of audio a second. It reads `N.f32` in `--clips`, and writes `N.txt`
    Whisper,
    /// The same, with one greedy attempt at each 30 s and no detector. It writes the tokens to `N.ids`
    WhisperWindows,
}

#[derive(Parser)]
struct Args {
    work: Work,
    model: PathBuf,
    /// Dia's codec, unless the model is a GGUF that holds it
    #[arg(long)]
    dac: Option<PathBuf>,
    #[arg(long, default_value = ".")]
    clips: PathBuf,
    #[arg(long)]
    isq: Option<DType>,
    #[arg(long, default_value = "cpu")]
    device: String,
    #[arg(long)]
    threads: Option<usize>,
    #[arg(long, default_value_t = 1)]
    streams: usize,
    /// Print each measurement's time by op on stderr
    #[arg(long)]
    profile: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let device = Device::named(&args.device)?;
    let device = args.threads.map_or(device.clone(), |threads| device.with_threads(threads));
    let options = LoadOptions::default().on(device).quantized(args.isq);
    let dac = || Dac::load(args.dac.as_ref().unwrap_or(&args.model), &options);
    let dia = || Dia::load(&args.model, dac()?, &options);
    match args.work {
        Work::DiaDecode => {
            let mut speech = dia()?.speak(&request(0, None))?;
            args.answer(|numbers| {
                loop {
                    let before = speech.stats();
                    speech.next().context("the speech has ended")??;
                    if before.steps >= numbers[0] {
                        let after = speech.stats();
                        return Ok((after.steps - before.steps) as f64 / (after.decode - before.decode).as_secs_f64());
                    }
                }
            })
        }
        Work::DiaSpeak => {
            let dia = dia()?;
            args.answer(|numbers| per_second(|| speak_together(&dia, args.streams, numbers[0])))
        }
        Work::DiaFirstAudio => {
            let dia = dia()?;
            let mut turns = 0..;
            args.answer(|_| {
                // A text of another length needs another graph.
                let mut request = request(0, None);
                request.text.truncate(PROMPT.len() - turns.next().unwrap_or(0) % 2);
                let mut speech = dia.speak(&request)?;
                speech.next().transpose()?;
                Ok(speech.stats().first_audio.context("there was no audio")?.as_secs_f64())
            })
        }
        Work::Dac => {
            let dac = dac()?;
            let mut decoder = dac.decoder()?;
            args.answer(|numbers| {
                let codes = (0..numbers[0] * dac.codebooks()).map(|at| (at * 37 % dac.codebook_size()) as u32);
                let codes: Vec<_> = codes.collect();
                per_second(|| Ok(decoder.decode_all(&codes)?.len() as f64 / f64::from(dac.sample_rate())))
            })
        }
        Work::Mimi => {
            let mimi = Mimi::load(&args.model, &options)?;
            let (mut encoder, mut decoder) =
                (mimi.batch_encoder(args.streams, 8)?, mimi.batch_decoder(args.streams, 8)?);
            args.answer(|numbers| {
                let audio: Vec<_> = (0..numbers[0] * mimi.hop()).map(|at| (at as f32).powf(1.3).sin() / 4.0).collect();
                per_second(|| {
                    for frame in audio.chunks(mimi.hop()) {
                        let codes = encoder.step(&(0..args.streams).map(|slot| (slot, frame)).collect::<Vec<_>>())?;
                        decoder.step(&codes.iter().map(Vec::as_slice).enumerate().collect::<Vec<_>>())?;
                    }
                    Ok(numbers[0] as f64)
                })
            })
        }
        Work::Voice => {
            let voice = Piper::load(&args.model, &options)?;
            args.answer(|numbers| {
                let ids: Vec<u32> = numbers.iter().map(|&id| id as u32).collect();
                let rate = f64::from(voice.info().sample_rate);
                per_second(|| Ok(voice.speak_ids(&ids, &voice.controls())?.samples()?.len() as f64 / rate))
            })
        }
        Work::Kokoro => {
            let kokoro = Kokoro::load(&args.model, &options)?;
            args.answer(|numbers| {
                let phonemes: Option<String> = numbers.iter().map(|&code| char::from_u32(code as u32)).collect();
                let request = Request::new(phonemes.context("a number is no character")?);
                let rate = f64::from(kokoro.info().sample_rate);
                per_second(|| Ok(kokoro.speak_phonemes(&request)?.samples()?.len() as f64 / rate))
            })
        }
        Work::Sentences => {
            let kokoro = Kokoro::load(&args.model, &options)?;
            args.answer(|lengths| {
                let request =
                    |&words| Request::new(SENTENCE.split(' ').take(words).collect::<Vec<_>>().join(" ") + ".");
                per_second(|| {
                    let all = finish(&mut *kokoro.speech_batch(lengths.len())?, lengths.iter().map(request))?;
                    Ok(all.iter().map(|stats| stats.audio.as_secs_f64()).sum())
                })
            })
        }
        Work::Moshi => {
            let model = Moshi::load(&args.model, &options.clone().into())?;
            let mut batch = model.batch(&moshi::BatchOptions::new(args.streams))?;
            let hum: Vec<_> = (0..FRAME_SAMPLES).map(|at| 0.1 * (0.05 * at as f32).sin()).collect();
            let frames = (0..args.streams).map(|_| Ok((batch.open(&CallOptions::default())?, &hum[..])));
            let (frames, mut heard) = (frames.collect::<Result<Vec<_>>>()?, 0);
            let (weights, scratch) = (model.frame_bytes(None)?, batch.stats().compute_bytes);
            eprintln!("bytes: {weights} read a frame, {} a call, {scratch} of scratch", batch.bytes_per_call());
            let mut step = || batch.step(&frames)?.into_iter().try_for_each(|reply| reply.map(drop));
            args.answer(|numbers| {
                (heard..numbers[0]).try_for_each(|_| step())?;
                heard = heard.max(numbers[0]) + numbers[1];
                let timed = || Ok((0..numbers[1]).try_for_each(|_| step()).map(|()| numbers[1] as f64)?);
                Ok(1000.0 / per_second(timed)?)
            })
        }
        Work::Chats => {
            let mut engine = Llm::load(&args.model, &options)?.engine(&RunOptions::default().cache_tokens(8192))?;
            args.answer(|numbers| per_second(|| chat_together(&mut engine, numbers[0], numbers[1], numbers.get(2))))
        }
        Work::Embed => {
            let embedder = Embedder::load(&args.model, &options)?;
            args.answer(|numbers| {
                let ids = |&length: &usize| {
                    let pieces = (1..length - 1).map(|at| (2000 + (length + at) * 37 % 20000) as u32);
                    Input::Ids([101].into_iter().chain(pieces).chain([102]).collect())
                };
                let request = embedder.request(numbers[1..].iter().map(ids), &EmbedOptions::default())?;
                per_second(|| {
                    (0..numbers[0]).try_for_each(|_| embedder.run(&request).map(drop))?;
                    Ok((numbers[0] * request.tokens()) as f64)
                })
            })
        }
        Work::Whisper => {
            let mut asked = TranscribeOptions::default();
            asked.language = Some(Language::ENGLISH);
            let mut transcriber = Whisper::load(&args.model, &options)?.transcriber(whisper::SAMPLE_RATE, &asked)?;
            args.answer(|numbers| {
                let (clip, samples) = args.clip(numbers[0])?;
                let started = Instant::now();
                let earlier = transcriber.push(&samples)?;
                let transcript = transcriber.finish()?.after(earlier);
                let speed = transcript.duration.div_duration_f64(started.elapsed());
                Ok(std::fs::write(clip.with_extension("txt"), transcript.text()).map(|()| speed)?)
            })
        }
        Work::WhisperWindows => {
            let mut asked = TranscribeOptions::default();
            (asked.language, asked.fallback, asked.speech_only) = (Some(Language::ENGLISH), false, false);
            let mut recognizer = Whisper::load(&args.model, &options)?.recognizer();
            args.answer(|numbers| {
                let ((clip, samples), mut ids) = (args.clip(numbers[0])?, Vec::new());
                let speed = per_second(|| {
                    for window in samples.chunks(recognizer.whisper().window()) {
                        ids.extend(recognizer.recognize(window, &asked)?.tokens);
                    }
                    Ok(samples.len() as f64 / f64::from(whisper::SAMPLE_RATE))
                })?;
                Ok(std::fs::write(clip.with_extension("ids"), format!("{ids:?}")).map(|()| speed)?)
            })
        }
        Work::Llm => {
            let mut evaluator = Llm::load(&args.model, &options)?.evaluator(&RunOptions::default().context(4096))?;
            args.answer(|numbers| {
                let ids = |count: usize| (0..count as u32).map(|at| 100 + at * 37 % 1000).collect::<Vec<_>>();
                // One token at least is fed, so that whatever a model forgot is computed before the clock starts.
                evaluator.truncate(numbers[0].saturating_sub(1));
                if numbers[0] > 0 {
                    evaluator.feed(&ids(numbers[0] - evaluator.ids().len()))?;
                }
                let ids = ids(numbers[1]);
                per_second(|| {
                    ids.chunks(numbers[2]).try_for_each(|piece| evaluator.feed(piece).map(drop))?;
                    Ok(ids.len() as f64)
                })
            })
        }
    }
}

impl Args {
    /// Its path and its samples.
    fn clip(&self, number: usize) -> Result<(PathBuf, Vec<f32>)> {
        let path = self.clips.join(format!("{number}.f32"));
        let samples = std::fs::read(&path)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok((path, samples))
    }

    fn answer(&self, mut measure: impl FnMut(&[usize]) -> Result<f64>) -> Result<()> {
        for line in std::io::stdin().lines() {
            let numbers = line?.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
            let value = if self.profile {
                let (value, profile) = Profile::record(|| measure(&numbers));
                eprintln!("{profile}");
                value
            } else {
                measure(&numbers)
            };
            println!("{}", value?);
        }
        Ok(())
    }
}

fn per_second(work: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let started = Instant::now();
    Ok(work()? / started.elapsed().as_secs_f64())
}

fn request(seed: u64, max_tokens: Option<usize>) -> Request {
    let mut request = Request::new(PROMPT);
    (request.seed, request.max_tokens, request.top_k, request.temperature) =
        (Some(seed), max_tokens, Some(35), Some(1.3));
    request
}

/// The steps of all streams together.
fn speak_together(dia: &Dia, streams: usize, steps: usize) -> Result<f64> {
    let mut options = BatchOptions::new(streams);
    (options.max_tokens, options.max_text_bytes) = (Some(steps), Some(PROMPT.len()));
    let requests = (0..streams as u64).map(|seed| request(seed, Some(steps)));
    Ok(finish(&mut dia.batch(&options)?, requests)?.iter().map(|stats| stats.steps as f64).sum())
}

/// Speaks all of `requests`.
fn finish(batch: &mut dyn SpeechBatch, mut requests: impl Iterator<Item = Request>) -> Result<Vec<SpeechStats>> {
    requests.try_for_each(|request| batch.submit(&request).map(drop))?;
    let mut all = Vec::new();
    while !batch.is_idle() {
        for event in batch.step()? {
            match event {
                SpeechEvent::Finished(_, summary) => all.push(summary.stats),
                SpeechEvent::Failed(_, error) => bail!(error),
                _ => {}
            }
        }
    }
    Ok(all)
}

/// The tokens of all chats together. `server.py` sends the same ones.
fn chat_together(engine: &mut Engine, chats: usize, tokens: usize, top_k: Option<&usize>) -> Result<f64> {
    let (mut options, mut total) = (ReplyOptions::greedy().max_tokens(tokens), 0);
    options.ignore_stop_ids = true;
    if let Some(&top_k) = top_k {
        options.sampling = llm::SamplingOptions::new(0.8, top_k, 0.95);
    }
    for chat in 0..chats {
        let messages = [Message::user(format!("Tell me story number {chat}."))];
        engine.submit(&engine.llm().tokenizer().chat_prompt(&messages, &Default::default())?, &options)?;
    }
    while !engine.is_idle() {
        for event in engine.step()? {
            match event {
                llm::Event::Finished(_, reply) => total += reply.ids.len(),
                llm::Event::Failed(_, error) => bail!(error),
                _ => {}
            }
        }
    }
    Ok(total as f64)
}
