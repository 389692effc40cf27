// The microphone, for as long as an activity lasts.

import { Problem } from "./api.js";

const REFUSALS = {
  NotAllowedError:
    "The browser does not let this page use the microphone. Allow it in the site's settings and try again.",
  NotFoundError: "No microphone was found. Connect one and try again.",
};
const UNUSABLE =
  "The microphone cannot be used. Check that it is connected and that no other program has it, and try again.";

async function openStream(activity, fail) {
  if (!isSecureContext) {
    throw new Problem("Browsers grant the microphone only on localhost or HTTPS. Restart the server with --cert-dir.");
  }
  activity.hasMicrophone = true;
  const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Problem(REFUSALS[error.name] ?? UNUSABLE);
  });
  const [track] = stream.getTracks();
  activity.atEnd(() => track.stop());
  track.addEventListener("ended", () => fail(new Problem(UNUSABLE)));
  return stream;
}

// Sets the activity's `isRecording`. However the activity ends, `keep` gets what was recorded, as a file.
export function recordFile(activity, mostSeconds, keep) {
  return new Promise((finish, fail) => {
    const start = (stream) => {
      const recorder = new MediaRecorder(stream);
      recorder.addEventListener("dataavailable", ({ data }) => data.size && keep(data));
      recorder.addEventListener("error", () => fail(new Problem(UNUSABLE)));
      recorder.start();
      // A timer can be late.
      const limit = setTimeout(finish, 0.9 * 1000 * mostSeconds);
      activity.atEnd(() => {
        clearTimeout(limit);
        recorder.stop();
      });
      activity.isRecording = true;
    };
    openStream(activity, fail).then(start).catch(fail);
  });
}

// Gives its `rate`, and `listen`, which starts to hand over its samples. Call it in a click or a key press.
export async function openMicrophone(activity, fail) {
  const context = new AudioContext();
  activity.atEnd(() => context.close());
  const stream = await openStream(activity, fail);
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
