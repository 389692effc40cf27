// The talk tab. What depends on a call's protocol is in assistant.js and moshi.js.

import { run, running, stop } from "./activity.js";
import { callAssistant } from "./assistant.js";
import { bind, element, enable, followEnd, make, offer, onPress, redraw, setText } from "./dom.js";
import { callMoshi } from "./moshi.js";
import { addView, kept, live, update } from "./state.js";
import { describeVoicePrompt, voiceChoices } from "./voices.js";

// Answers that are this many seconds apart are late.
const LATE = 2;

const transcript = element("transcript");
const meter = element("lag-meter");
followEnd(transcript);

function partner() {
  const { partners } = live.models.talk;
  return partners.find(({ id }) => id === kept.partner) ?? partners[0];
}

// `index` is the place of the call's transcript.
function withMoshi(call, index, shared) {
  const prompts = partner().takes_prompts ? { text_prompt: kept.role, voice_prompt: kept.voicePrompt } : {};
  const write = (text) =>
    update(() => (kept.transcripts[index] = ((kept.transcripts[index] ?? "") + text).trimStart()));
  return callMoshi(call, { prompts, write, ...shared });
}

function withAssistant(call, index, shared) {
  const output = live.models.speech && { voice: kept.voice, speed: Number(kept.speed) };
  const edit = (id, role, change) =>
    update(() => {
      const lines = (kept.transcripts[index] ??= []);
      if (!lines.some((line) => line.id === id)) lines.push({ id, role, text: "", note: "" });
      change(lines.find((line) => line.id === id));
    });
  return callAssistant(call, { instructions: kept.role.trim() || null, output, edit, ...shared });
}

function dial() {
  const [begin, index] = [partner().isAssistant ? withAssistant : withMoshi, kept.transcripts.length];
  // A call goes on until it is stopped or fails.
  const work = (call) =>
    new Promise((_, fail) => begin(call, index, { isMuted: () => kept.isMuted, fail }).catch(fail));
  run("sound", "talk", work, () => (live.callEnding = "The call has ended"));
}

function status(call) {
  if (!call) return live.callEnding;
  if (!call.isConnected) return "Connecting…";
  if (call.silentSeconds > LATE) return "Waiting for the server…";
  const doing = call.doing?.();
  if (kept.isMuted) return doing ? `${doing} (you are muted)` : "Muted";
  return doing || "Listening";
}

function showPartner({ isAssistant, takes_prompts, voice_prompts, max_lag, real_time_calls }) {
  const { talk, speech } = live.models;
  const shown = {
    "partner-label": talk.partners.length > 1,
    "role-label": isAssistant || takes_prompts,
    "voice-prompt-label": takes_prompts,
    "speaker-label": isAssistant && speech,
    pace: real_time_calls === 0,
    lags: !isAssistant,
  };
  for (const [id, isShown] of Object.entries(shown)) element(id).hidden = !isShown;
  offer(
    "partner",
    "partner",
    talk.partners.map(({ id, isAssistant }) => [id, isAssistant ? "The assistant" : id]),
  );
  if (speech) offer("speaker", "voice", voiceChoices(speech));
  if (isAssistant) return;
  offer("voice-prompt", "voicePrompt", [
    ...voice_prompts.map((file) => [file, describeVoicePrompt(file)]),
    ["", "None"],
  ]);
  Object.assign(meter, { max: 1.5 * max_lag, low: 0.5 * max_lag, high: max_lag, optimum: 0 });
}

// Only new words are added, so that a screen reader says only those.
function showWords(node, text) {
  const shown = node.textContent;
  if (!text.startsWith(shown)) node.textContent = text;
  else if (text !== shown) node.append(text.slice(shown.length));
}

function showTranscript(said, index) {
  const isMoshi = typeof said === "string";
  const node = transcript.children[index] ?? transcript.appendChild(isMoshi ? make("p") : make("div", "turn"));
  if (isMoshi) return redraw(node, [said], () => showWords(node, said));
  said.forEach(({ role, text, note }, at) => {
    const line = node.children[at] ?? node.appendChild(make("div", role, make("p"), make("p", "flaw")));
    redraw(line, [text, note], () => {
      showWords(line.firstChild, text.trim());
      setText(line.lastChild, note);
    });
  });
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
  redraw(meter, [model, partner()], () => showPartner(partner()));
  element("prompts").disabled = Boolean(call);
  enable("dial", !call);
  enable("hang-up", call);
  element("mute").setAttribute("aria-pressed", kept.isMuted);
  setText(element("talk-status"), status(call));
  showLag(call);
  kept.transcripts.forEach(showTranscript);
});

bind("partner", "partner");
bind("speaker", "voice");
bind("text-prompt", "role");
bind("voice-prompt", "voicePrompt");
onPress("dial", dial);
onPress("hang-up", () => stop("talk"));
onPress("mute", () => update(() => (kept.isMuted = !kept.isMuted)));
