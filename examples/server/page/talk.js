// The talk tab. What depends on a call's protocol is in moshi.js.

import { run, running, stop } from "./activity.js";
import { bind, element, enable, followEnd, make, offer, onPress, redraw, setText } from "./dom.js";
import { callMoshi } from "./moshi.js";
import { addView, kept, live, update } from "./state.js";
import { describeVoicePrompt } from "./voices.js";

// Answers that are this many seconds apart are late.
const LATE = 2;

const transcript = element("transcript");
const meter = element("lag-meter");
followEnd(transcript);

function dial() {
  const prompts = live.models.talk.takes_prompts ? { text_prompt: kept.role, voice_prompt: kept.voicePrompt } : {};
  const index = kept.transcripts.length;
  const write = (text) =>
    update(() => (kept.transcripts[index] = ((kept.transcripts[index] ?? "") + text).trimStart()));
  // A call goes on until it is stopped or fails.
  const work = (call) =>
    new Promise((_, fail) => callMoshi(call, { prompts, isMuted: () => kept.isMuted, write, fail }).catch(fail));
  run("sound", "talk", work, () => (live.callEnding = "The call has ended"));
}

function status(call) {
  if (!call) return live.callEnding;
  if (!call.isConnected) return "Connecting…";
  if (call.silentSeconds > LATE) return "Waiting for the server…";
  return kept.isMuted ? "Muted" : "Listening";
}

function showModel({ takes_prompts, voice_prompts, max_lag, real_time_calls }) {
  element("prompts").hidden = !takes_prompts;
  element("pace").hidden = real_time_calls > 0;
  offer("voice-prompt", "voicePrompt", [
    ...voice_prompts.map((file) => [file, describeVoicePrompt(file)]),
    ["", "None"],
  ]);
  Object.assign(meter, { max: 1.5 * max_lag, low: 0.5 * max_lag, high: max_lag, optimum: 0 });
}

function showLag(call) {
  const seconds = (value) => (value === undefined ? "–" : `${value.toFixed(2)} s`);
  const lag = call?.isConnected && call.silentSeconds > LATE ? (call.lag ?? 0) + call.silentSeconds : call?.lag;
  meter.value = lag ?? 0;
  setText(element("lag"), seconds(lag));
  setText(element("dropped"), seconds(call?.dropped));
}

addView(() => {
  const model = live.models.talk;
  const call = running("talk");
  if (!model) return;
  redraw(meter, [model], () => showModel(model));
  element("prompts").disabled = Boolean(call);
  enable("dial", !call);
  enable("hang-up", call);
  element("mute").setAttribute("aria-pressed", kept.isMuted);
  setText(element("talk-status"), status(call));
  showLag(call);
  // Only new words are added, so that a screen reader says only those.
  kept.transcripts.forEach((text, index) => {
    const paragraph = transcript.children[index] ?? transcript.appendChild(make("p"));
    redraw(paragraph, [text], () => paragraph.append(text.slice(paragraph.textContent.length)));
  });
});

bind("text-prompt", "role");
bind("voice-prompt", "voicePrompt");
onPress("dial", dial);
onPress("hang-up", () => stop("talk"));
onPress("mute", () => update(() => (kept.isMuted = !kept.isMuted)));
