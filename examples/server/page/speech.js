// The speech tab.

import { call, element, events, report } from "./api.js";
import { Player, RATE, count, draw, wav } from "./audio.js";

const [canvas, status] = ["waveform", "speech-status"].map(element);
let chunks = [];
let player = null;
let running = null;
let frame = 0;

export async function listVoices() {
  const { details } = await (await call("v1/audio/voices")).json();
  const option = ({ id, accent, sex, reads_its_language }) =>
    new Option([id, accent, sex, !reads_its_language && "reads only English"].filter(Boolean).join(", "), id);
  element("voice").replaceChildren(...details.map(option));
}

function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => draw(canvas, chunks));
  element("replay").disabled = element("download").disabled = Boolean(running) || !chunks.length;
}

function stop() {
  running?.abort();
  player?.stop();
}

async function receive(signal) {
  const [input, voice, speed] = [element("text").value, element("voice").value, element("speed").valueAsNumber];
  const body = { input, voice, speed, response_format: "pcm", stream_format: "sse" };
  const started = performance.now();
  for await (const event of events(await call("v1/audio/speech", body, signal))) {
    signal.throwIfAborted();
    if (event.type === "speech.audio.done") return event.warnings;
    chunks.push(new Int16Array(Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0)).buffer));
    player.play(chunks.at(-1));
    const [elapsed, length] = [(performance.now() - started) / 1000, count(chunks) / RATE];
    if (chunks.length === 1) element("first-audio").textContent = `${elapsed.toFixed(2)} s`;
    element("length").textContent = `${length.toFixed(2)} s`;
    element("factor").textContent = `${(elapsed / length).toFixed(2)} (${(length / elapsed).toFixed(1)}× real time)`;
    redraw();
  }
  throw new Error("The speech was cut off.");
}

element("speech-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  stop();
  const mine = (running = new AbortController());
  [chunks, player] = [[], new Player()];
  for (const id of ["first-audio", "length", "factor"]) element(id).textContent = "–";
  status.textContent = "Generating…";
  report();
  redraw();
  const lines = await receive(mine.signal).then((warnings) => ["Done", ...warnings], report);
  if (running !== mine) return;
  running = null;
  status.textContent = lines?.join("\n") ?? "Stopped";
  redraw();
});

element("text").addEventListener("keydown", (event) => {
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element("speech-form").requestSubmit();
});
element("speech-stop").addEventListener("click", stop);
element("replay").addEventListener("click", () => {
  stop();
  player = new Player();
  chunks.forEach((chunk) => player.play(chunk));
});
element("download").addEventListener("click", () => {
  const href = URL.createObjectURL(wav(chunks));
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
new ResizeObserver(redraw).observe(canvas);
