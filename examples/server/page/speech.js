// The speech tab. A new recording replaces the last only when its making has ended, and not by a failure.

import { longWait, run, running, stop } from "./activity.js";
import { connectionLost, events, requestJson } from "./api.js";
import { count, draw, Player, RATE, wav } from "./audio.js";
import { bind, element, enable, offer, onPress, redraw, setText } from "./dom.js";
import { split } from "./parts.js";
import { addView, kept, live, update } from "./state.js";
import { describeWarnings, voiceChoices } from "./voices.js";

const PAUSE_BETWEEN_PARTS = new Int16Array(0.4 * RATE);
const TYPING_PAUSE_MS = 400;

const canvas = element("waveform");
const parts = () => split(kept.text, live.models.speech.max_characters);

function openPlayer(activity) {
  const player = new Player();
  activity.atEnd(() => player.close());
  return player;
}

async function generate(activity, take, player) {
  const options = { voice: kept.voice, speed: Number(kept.speed), response_format: "pcm", stream_format: "sse" };
  const inputs = parts();
  const started = performance.now();
  const add = (chunk) => {
    take.elapsed = (performance.now() - started) / 1000;
    take.firstAudio ??= take.elapsed;
    take.chunks.push(chunk);
    player.play(chunk);
  };
  for (const [index, input] of inputs.entries()) {
    activity.progress = inputs.length > 1 ? ` part ${index + 1} of ${inputs.length}` : "";
    if (index) add(PAUSE_BETWEEN_PARTS);
    let warnings;
    for await (const event of events("v1/audio/speech", { input, ...options }, activity.signal)) {
      activity.heard();
      if (event.audio) add(new Int16Array(Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0)).buffer));
      if (event.type === "speech.audio.done") warnings = event.warnings;
    }
    if (!warnings) throw connectionLost();
    take.warnings.push(...warnings);
  }
}

function finish(outcome) {
  live.speechEnding = { whole: "Done", stopped: "Stopped", failed: "Failed" }[outcome];
}

function speak() {
  if (!kept.text.trim()) return element("text").focus();
  const take = { chunks: [], warnings: [], isWhole: false };
  const work = async (activity) => {
    const player = openPlayer(activity);
    activity.take = take;
    await generate(activity, take, player);
    take.isWhole = true;
    activity.take = null;
    live.recording = take;
    await player.finished();
  };
  run("sound", "speech", work, (outcome) => {
    finish(outcome);
    if (outcome === "failed" && live.recording) live.speechEnding = "Failed. The last recording is kept";
    else if (take.chunks.length) live.recording = take;
  });
}

function replay() {
  const { chunks } = live.recording;
  const work = (activity) => {
    const player = openPlayer(activity);
    for (const chunk of chunks) player.play(chunk);
    return player.finished();
  };
  run("sound", "speech", work, finish);
}

function download() {
  const href = URL.createObjectURL(wav(live.recording.chunks));
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let dryRun = null;

// Asks what would be left out, once the typing pauses. If the server cannot say, Speak will report why.
function findLeftOut() {
  dryRun?.abort();
  dryRun = new AbortController();
  const { signal } = dryRun;
  const ask = async () => {
    signal.throwIfAborted();
    const warnings = [];
    for (const input of parts()) {
      warnings.push(
        ...(await requestJson("v1/audio/speech", { input, voice: kept.voice, dry_run: true }, signal)).warnings,
      );
    }
    return warnings;
  };
  setTimeout(async () => {
    const warnings = await ask().catch((error) => (error.status === 400 ? [error.cause] : []));
    if (!signal.aborted) update(() => (live.leftOut = warnings));
  }, TYPING_PAUSE_MS);
}

function status(activity) {
  if (activity?.take) {
    return (
      longWait(activity) ??
      `${activity.take.chunks.length ? "Playing, and generating" : "Generating"}${activity.progress}…`
    );
  }
  if (activity) return "Playing";
  const news = live.recording?.warnings.filter((warning) => !live.leftOut.includes(warning)) ?? [];
  const flaw = live.recording?.isWhole === false && "The recording is incomplete.";
  return [live.speechEnding, flaw, describeWarnings(news)].filter(Boolean).join("\n");
}

function showRecording({ chunks, firstAudio, elapsed }) {
  const length = count(chunks) / RATE;
  const show = (id, text) => setText(element(id), length ? text() : "–");
  show("first-audio", () => `${firstAudio.toFixed(2)} s`);
  show("length", () => `${length.toFixed(2)} s`);
  show("factor", () => `${(elapsed / length).toFixed(2)} (${(length / elapsed).toFixed(1)}× real time)`);
  draw(canvas, chunks);
}

let canvasWidth = 0;

addView(() => {
  const model = live.models.speech;
  if (!model) return;
  redraw(element("voice"), [model], () => offer("voice", "voice", voiceChoices(model)));
  // The canvas has a width only while its tab is shown.
  if (canvasWidth) redraw(element("left-out"), [kept.text, kept.voice, model, live.server], findLeftOut);
  setText(element("left-out"), describeWarnings(live.leftOut));

  const activity = running("speech");
  const shown = activity?.take ?? live.recording;
  redraw(canvas, [shown, shown?.chunks.length, canvasWidth], () => showRecording(shown ?? { chunks: [] }));
  enable("speech-stop", activity);
  for (const id of ["replay", "download"]) enable(id, live.recording && !activity?.take);
  setText(element("speech-status"), status(activity));
});

for (const id of ["text", "voice", "speed"]) bind(id, id);
element("speech-form").addEventListener("submit", (event) => {
  event.preventDefault();
  speak();
});
element("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element("speech-form").requestSubmit();
});
onPress("speech-stop", () => stop("speech"));
onPress("replay", replay);
onPress("download", download);
new ResizeObserver(() => update(() => (canvasWidth = canvas.clientWidth))).observe(canvas);
