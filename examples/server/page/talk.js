// The talk tab: a call with Moshi or PersonaPlex. The model's words enter the page only as text nodes.

import { call, element, openSocket, report } from "./api.js";
import { Player } from "./audio.js";
import { OPUS_RATE, OpusReader, OpusWriter } from "./opus.js";

const [HANDSHAKE, AUDIO, TEXT, METADATA, ERROR] = [0, 1, 2, 4, 5];
// In seconds: the wait that absorbs an uneven stream, and the queue after a stall at which sound is skipped to get back to that.
const [LEAD, MOST_QUEUED] = [0.12, 0.4];
// Half a minute of sound that the network has not taken.
const MOST_UNSENT_BYTES = 200_000;

const [transcript, status, meter] = ["transcript", "talk-status", "lag-meter"].map(element);
let running = null;

export async function describeCalls() {
  const info = await (await call("api/info")).json();
  element("prompts").hidden = !info.takes_prompts;
  element("voice-prompt").replaceChildren(...info.voice_prompts.map((name) => new Option(name, name)), new Option("None", ""));
  Object.assign(meter, { max: 1.5 * info.max_lag, low: 0.5 * info.max_lag, high: info.max_lag, optimum: 0 });
  element("pace").textContent = info.real_time_calls ? "" : "This server is too slow for a whole call in real time, and will drop some of your sound.";
}

function showLag(lag, dropped) {
  meter.value = lag ?? 0;
  element("lag").textContent = lag === undefined ? "–" : `${lag.toFixed(2)} s`;
  element("dropped").textContent = dropped === undefined ? "–" : `${dropped.toFixed(2)} s`;
}

function write(text) {
  const isFollowing = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  transcript.append(transcript.hasChildNodes() ? text : text.trimStart());
  if (isFollowing) transcript.scrollTop = transcript.scrollHeight;
}

// Ends the call, if there is one, and releases all that it holds.
function hangUp(error) {
  if (!running) return;
  running.abort();
  running = null;
  element("dial").textContent = "Call";
  element("prompts").disabled = false;
  status.textContent = "The call has ended";
  report(error);
}

async function dial(signal, fail) {
  if (!isSecureContext) throw new Error("Browsers grant the microphone only on localhost or HTTPS: start the server with --cert-dir.");
  if (!window.AudioEncoder) throw new Error("This browser has no Opus codec for pages (WebCodecs).");
  const untilEnd = (release) => {
    if (signal.aborted) release();
    signal.throwIfAborted();
    signal.addEventListener("abort", release);
  };
  const [player, recorder] = [new Player(OPUS_RATE, LEAD), new AudioContext()];
  untilEnd(() => (player.stop(), recorder.close()));
  const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`Cannot use the microphone: ${error.message}`);
  });
  untilEnd(() => microphone.getTracks().forEach((track) => track.stop()));
  microphone.getTracks()[0].addEventListener("ended", () => fail(new Error("The microphone is gone.")));
  await recorder.audioWorklet.addModule("page/microphone.js");

  const prompts = element("prompts").hidden ? {} : { text_prompt: element("text-prompt").value, voice_prompt: element("voice-prompt").value };
  const socket = openSocket(`api/chat?${new URLSearchParams({ ...prompts, report_lag: true })}`);
  untilEnd(() => socket.close());
  let isSkipping = false;
  const reader = new OpusReader((samples) => {
    isSkipping = player.queued > (isSkipping ? LEAD : MOST_QUEUED);
    if (!isSkipping) player.play(samples);
  }, fail);
  untilEnd(() => reader.close());
  let writer;

  const record = () => {
    writer = new OpusWriter(recorder.sampleRate, (page) => socket.send(Uint8Array.of(AUDIO, ...page)), fail);
    const node = new AudioWorkletNode(recorder, "microphone", { channelCount: 1, channelCountMode: "explicit" });
    node.port.onmessage = ({ data }) => {
      if (socket.bufferedAmount > MOST_UNSENT_BYTES) fail(new Error("The connection has stalled."));
      else writer.write(element("mute").checked ? data.fill(0) : data);
    };
    untilEnd(() => ((node.port.onmessage = null), writer.close()));
    recorder.createMediaStreamSource(microphone).connect(node).connect(recorder.destination);
    status.textContent = "Listening";
  };
  socket.addEventListener("message", ({ data }) => {
    const [kind, payload] = [new Uint8Array(data)[0], new Uint8Array(data, 1)];
    const text = () => new TextDecoder().decode(payload);
    if (kind === HANDSHAKE) record();
    if (kind === AUDIO) reader.read(payload);
    if (kind === TEXT) write(text());
    if (kind === ERROR) fail(new Error(text()));
    if (kind === METADATA) {
      // From the microphone to the speakers: what was said since the frame that is answered here, and the queue to play.
      const { answered, dropped } = JSON.parse(text());
      showLag(Math.max(0, writer.seconds - answered - dropped) + player.queued, dropped);
    }
  }, { signal });
  // A page is never told why its websocket was refused.
  let farewell = `The server is down, or refused the call. To be called from ${location.origin}, it may need --allow-origin.`;
  socket.addEventListener("open", () => (farewell = "The connection to the server was lost."));
  socket.addEventListener("close", () => fail(new Error(farewell)), { signal });
}

element("talk-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) return hangUp();
  const mine = (running = new AbortController());
  const fail = (error) => running === mine && hangUp(error);
  element("dial").textContent = "Hang up";
  element("prompts").disabled = true;
  status.textContent = "Connecting…";
  transcript.replaceChildren();
  showLag();
  report();
  dial(mine.signal, fail).catch(fail);
});
element("talk").addEventListener("keydown", (event) => event.key === "Escape" && hangUp());
// No microphone stays open behind another tab of this page.
new MutationObserver(() => element("talk").hidden && hangUp()).observe(element("talk"), { attributeFilter: ["hidden"] });
