// Calls to the server. Paths are relative, so that the page works under a proxy's prefix. The key is never stored.

let key = "";

export const element = (id) => document.getElementById(id);

export function useKey(value) {
  key = value;
}

// Shows an error, or clears the last one.
export function report(error) {
  element("problem").textContent = error && error.name !== "AbortError" ? error.message : "";
}

export async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  const message = failure?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

// A page cannot set a websocket's headers, so the key goes as a subprotocol, which keeps it out of URLs and logs.
export function openSocket(path) {
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const url = new URL(path, location.href).href.replace("http", "ws");
  return Object.assign(new WebSocket(url, key ? ["moshi", `key.${encoded}`] : []), { binaryType: "arraybuffer" });
}

// Yields the JSON of each server-sent event.
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const data of blocks.map((block) => block.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
