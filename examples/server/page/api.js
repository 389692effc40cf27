// Requests to the server, and their failures in plain words. Paths are relative, to work under a proxy's prefix.

import { kept } from "./state.js";

// A failure whose message is for the user: what happened, and what to do.
export class Problem extends Error {
  constructor(message, details) {
    super(message);
    Object.assign(this, details);
  }
}

export const connectionLost = () => new Problem("The connection to the server was lost. Try again.");

// `error` is in OpenAI's shape, and absent if a proxy answered.
function refusal(status, error) {
  const cause = error?.message.replaceAll("`", "");
  let message = `The server refused this: ${cause ?? status}. Change it and try again.`;
  if (status >= 500) message = `The server failed: ${cause ?? status}. Try again, and if this goes on, see its log.`;
  if (status === 429) message = "The server is busy. Wait a moment and try again.";
  if (status === 413) message = "This is too large for the server. Try something shorter.";
  return new Problem(message, { status, code: error?.code, cause });
}

function lost() {
  throw connectionLost();
}

export async function request(path, body, signal) {
  const headers = kept.key ? { Authorization: `Bearer ${kept.key}` } : {};
  const isForm = body instanceof FormData;
  if (!isForm) headers["Content-Type"] = "application/json";
  const content = isForm ? body : JSON.stringify(body);
  const options = { method: body ? "POST" : "GET", headers, body: content, signal, cache: "no-store" };
  const response = await fetch(path, options).catch(lost);
  if (response.ok) return response;
  throw refusal(response.status, (await response.json().catch(() => null))?.error);
}

export async function requestJson(path, body, signal) {
  return (await request(path, body, signal)).json().catch(lost);
}

// Yields the JSON of each server-sent event.
export async function* events(path, body, signal) {
  const reader = (await request(path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(lost);
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const data of blocks.map((block) => block.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw refusal(500, event.error);
      signal.throwIfAborted();
      yield event;
    }
  }
}

// A page cannot set a websocket's headers, so the key goes as a subprotocol, which keeps it out of URLs and logs.
export function openSocket(path, protocol) {
  const encoded = btoa(kept.key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const url = new URL(path, location.href).href.replace("http", "ws");
  return Object.assign(new WebSocket(url, kept.key ? [protocol, `key.${encoded}`] : []), { binaryType: "arraybuffer" });
}
