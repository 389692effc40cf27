// All that the page knows. Events change it through `update`, and each view then draws its part from it alone.

const STORE = "ggml-serve";
const SAVE_DELAY_MS = 500;

function restored() {
  try {
    return JSON.parse(sessionStorage.getItem(STORE));
  } catch {
    return null;
  }
}

// The user's work. It outlives a reload, and ends with the tab.
export const kept = {
  key: "",
  tab: "",
  draft: "",
  // Each is { question, reply, reasoning, ending, isForgotten, madeRoom }.
  turns: [],
  // The chat that New chat put aside.
  otherTurns: [],
  text: "Hello! You are hearing this while the rest is still being made.",
  voice: "default",
  speed: "1",
  role: "",
  voicePrompt: null,
  isMuted: false,
  partner: "",
  // One for each call in which something was said: Moshi's words, or a list of { id, role, text, note }.
  transcripts: [],
  // Each is { source, text, isWhole }.
  transcriptions: [],
  ...restored(),
};

// What ends with the page.
export const live = {
  // "connecting", "up", or a trouble of server.js's.
  server: "connecting",
  // By task, as last listed.
  models: {},
  // { text, isGood }, about the last thing that happened.
  notice: null,
  // The activity in each slot. All that plays or records shares `sound`, so no two of those overlap.
  running: { chat: null, sound: null, transcribe: null },
  chatRate: "",
  // The server's warnings about the text as it stands.
  leftOut: [],
  // { chunks, warnings, firstAudio, elapsed, isWhole }
  recording: null,
  speechEnding: "",
  callEnding: "",
  // The audio of each transcription that is not whole.
  clips: new Map(),
};

const views = [];
let isSaveDue = false;
let canSave = true;

export const addView = (view) => views.push(view);

export function update(change) {
  change?.();
  for (const view of views) view();
  if (!isSaveDue) setTimeout(save, SAVE_DELAY_MS);
  isSaveDue = true;
}

function save() {
  try {
    sessionStorage.setItem(STORE, JSON.stringify(kept));
    canSave = true;
  } catch {
    const text = "This browser cannot store your work, so a reload would lose it. Copy what you want to keep.";
    if (canSave) update(() => (live.notice = { text }));
    canSave = false;
  }
  isSaveDue = false;
}

addEventListener("pagehide", save);
