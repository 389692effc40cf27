// The transcribe tab. A recording is held until all of its text has come, so that it can be sent again.

import { longWait, run, stop } from "./activity.js";
import { connectionLost, events } from "./api.js";
import { copyable } from "./clipboard.js";
import { element, enable, followEnd, make, makeButton, onPress, redraw, setText } from "./dom.js";
import { recordFile } from "./recorder.js";
import { addView, kept, live, update } from "./state.js";

const log = element("transcriptions");
const chooser = element("audio-file");
const scrollToEnd = followEnd(log);

const recording = () => (live.running.sound?.name === "transcribe" ? live.running.sound : null);

function transcribe(entry) {
  const form = new FormData();
  form.set("file", live.clips.get(entry));
  form.set("stream", true);
  const work = async (activity) => {
    activity.entry = entry;
    update();
    let text = "";
    for await (const event of events("v1/audio/transcriptions", form, activity.signal)) {
      activity.heard();
      text = event.text ?? text + event.delta;
      update(() => Object.assign(entry, { text, isWhole: event.type === "transcript.text.done" }));
    }
    if (!entry.isWhole) throw connectionLost();
    live.clips.delete(entry);
  };
  run("transcribe", "transcribe", work);
}

// It waits, with Try again, if another is being transcribed.
function add(source, clip) {
  const entry = { source, text: "", isWhole: false };
  live.clips.set(entry, clip);
  update(() => kept.transcriptions.push(entry));
  if (!live.running.transcribe) transcribe(entry);
  scrollToEnd();
}

function record() {
  const source = `Recorded at ${new Date().toLocaleTimeString()}`;
  const mostSeconds = live.models.transcribe.max_seconds;
  run("sound", "transcribe", (activity) => recordFile(activity, mostSeconds, (clip) => add(source, clip)));
}

function drawEntry(node, entry) {
  const { source, text, isWhole } = entry;
  const activity = live.running.transcribe;
  const isRunning = activity?.entry === entry;
  redraw(node, [text, isWhole, isRunning, Boolean(activity)], () => {
    const note = make("div", "note", make("span", "", source));
    if (isRunning) note.append(makeButton("Stop", () => activity.end()));
    else if (!isWhole) note.append(make("span", "flaw", text ? "This text is incomplete." : "Not transcribed."));
    else if (!text) note.append(make("span", "flaw", "No speech was heard."));
    if (!activity && !isWhole && live.clips.has(entry)) note.append(makeButton("Try again", () => transcribe(entry)));
    node.replaceChildren(...(text ? [copyable(make("p", "", text))] : []), note);
  });
}

function status() {
  const { transcribe: transcribing } = live.running;
  if (recording()) return recording().isRecording ? "Recording…" : "Waiting for the microphone…";
  return transcribing ? (longWait(transcribing) ?? "Transcribing…") : "";
}

addView(() => {
  kept.transcriptions.forEach((entry, index) => {
    drawEntry(log.children[index] ?? log.appendChild(make("div", "turn")), entry);
  });
  for (const id of ["record", "choose-file"]) enable(id, !recording() && !live.running.transcribe);
  enable("finish", recording());
  setText(element("transcribe-status"), status());
});

onPress("record", record);
onPress("finish", () => stop("transcribe"));
onPress("choose-file", () => chooser.click());
chooser.addEventListener("change", () => {
  for (const file of chooser.files) add(file.name, file);
  chooser.value = "";
});
