// The microphone, for as long as an activity lasts.

import { Problem } from "./api.js";

const REFUSALS = {
  NotAllowedError:
    "The browser does not let this page use the microphone. Allow it in the site's settings and try again.",
  NotFoundError: "No microphone was found. Connect one and try again.",
};
const UNUSABLE =
  "The microphone cannot be used. Check that it is connected and that no other program has it, and try again.";

// Gives its `rate`, and `listen`, which starts to hand over its samples. Call it in a click or a key press.
export async function openMicrophone(activity, fail) {
  if (!isSecureContext) {
    throw new Problem("Browsers grant the microphone only on localhost or HTTPS. Restart the server with --cert-dir.");
  }
  const context = new AudioContext();
  activity.atEnd(() => context.close());
  const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Problem(REFUSALS[error.name] ?? UNUSABLE);
  });
  const [track] = stream.getTracks();
  activity.atEnd(() => track.stop());
  track.addEventListener("ended", () => fail(new Problem(UNUSABLE)));
  await context.audioWorklet.addModule("page/microphone.js").catch(() => {
    throw new Problem("The page could not load its recorder from the server. Try again.");
  });

  const listen = (hear) => {
    const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
    node.port.onmessage = ({ data }) => activity.signal.aborted || hear(data);
    context.createMediaStreamSource(stream).connect(node).connect(context.destination);
  };
  return { rate: context.sampleRate, listen };
}
