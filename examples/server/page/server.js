// Finds out whether the server answers and what it offers: at the start, after a failure, and while anything runs.

import { requestJson } from "./api.js";
import { kept, live, update } from "./state.js";

const CHECK_EVERY_MS = 2000;
const PATIENCE_MS = 6000;

// The tasks that have a tab, and where each tells more about its model.
const DETAILS = { chat: null, speech: "v1/audio/voices", transcribe: null, talk: "api/info" };

const TROUBLES = {
  down: "The server cannot be reached. Check that ggml-serve is running. This page will reconnect by itself.",
  hung: "The server is not answering. Wait, or restart ggml-serve. This page will reconnect by itself.",
  broken: "A model on the server has stopped working. Restart ggml-serve. This page will reconnect by itself.",
  forbidden: `The server refuses this address. Restart it with --allow-origin ${location.origin}, or with --api-key.`,
  locked: "The server does not accept your API key. Enter its current one.",
};

let known = { listing: "", ids: [], models: {} };

// What stands in the way of everything, in plain words.
export function serverTrouble() {
  if (live.server === "locked" && !kept.key) return "This server needs its API key.";
  if (live.server === "up" && !Object.keys(live.models).length) {
    return `Served only through the API: ${known.ids.join(", ")}. To use this page, add --llm, --tts, --stt or --moshi.`;
  }
  return TROUBLES[live.server];
}

async function describe(signal) {
  await requestJson("health", undefined, signal);
  const { data } = await requestJson("v1/models", undefined, signal);
  // A listing has the time of the server's start.
  const listing = JSON.stringify(data);
  if (listing === known.listing) return known;
  const models = {};
  for (const model of data.filter(({ task }) => task in DETAILS)) {
    const path = DETAILS[model.task];
    models[model.task] = { ...(path && (await requestJson(path, undefined, signal))), ...model };
  }
  // A call is with Moshi, or with the assistant that the other models make.
  const assistant = models.transcribe && models.chat && { id: models.chat.id, isAssistant: true };
  const partners = [assistant, models.talk].filter(Boolean);
  if (partners.length) models.talk = { id: partners.map(({ id }) => id).join(", or "), partners };
  return { listing, ids: data.map(({ id }) => id), models };
}

function troubleOf({ status, cause }) {
  // With no cause, the answer was a proxy's.
  return (cause && { 401: "locked", 403: "forbidden", 503: "broken" }[status]) || "down";
}

let newestCheck = null;

export async function checkServer() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  newestCheck = signal;
  let server = "up";
  const found = await describe(signal).catch((error) => {
    server = signal.aborted ? "hung" : troubleOf(error);
  });
  if (newestCheck !== signal) return;
  newestCheck = null;
  known = found ?? known;
  update(() => {
    if (server === "up" && live.server in TROUBLES) live.notice = { text: "The server is back.", isGood: true };
    Object.assign(live, { server, models: known.models });
  });
}

export function useKey(key) {
  update(() => {
    kept.key = key;
    Object.assign(live, { server: "connecting", notice: null });
  });
  checkServer();
}

setInterval(() => {
  const isIdle = live.server === "up" && !Object.values(live.running).some(Boolean);
  if (!isIdle && live.server !== "locked" && !newestCheck) checkServer();
}, CHECK_EVERY_MS);
document.addEventListener("visibilitychange", () => document.hidden || checkServer());
