// What all calls share, whichever protocol they speak. `call` is the activity, and `fail` ends it with a Problem.

import { openSocket, Problem } from "./api.js";

// Every protocol has the server answer at least once a second.
const MOST_SILENT_SECONDS = 15;

export const ended = (cause) =>
  new Problem(`The call was ended: ${cause.replaceAll("`", "")}. Press Call to try again.`);

export function connect(call, path, protocol, receive, fail) {
  const socket = openSocket(path, protocol);
  call.atEnd(() => socket.close());
  // A page is never told why its websocket was refused.
  let farewell = new Problem(
    `The call did not connect. Try again, or restart the server with --allow-origin ${location.origin}.`,
  );
  const hear = ({ data }) => {
    call.heard();
    receive(data);
  };
  socket.addEventListener("open", () => (farewell = ended("the connection to the server was lost")));
  socket.addEventListener("message", hear, { signal: call.signal });
  socket.addEventListener("close", () => fail(farewell), { signal: call.signal });
  return socket;
}

// Gives `send` the microphone's samples, or silence while it is muted.
export function goLive(call, microphone, isMuted, send, fail) {
  microphone.listen((samples) => {
    if (call.silentSeconds > MOST_SILENT_SECONDS) fail(ended("the server stopped answering"));
    else send(isMuted() ? samples.fill(0) : samples);
  });
  call.isConnected = true;
}
