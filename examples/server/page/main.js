// The frame around the tabs: which is shown, the notice, and the form for the key.

import "./chat.js";
import "./speech.js";
import "./talk.js";
import "./transcribe.js";
import { stop } from "./activity.js";
import { element, onPress, redraw, setText } from "./dom.js";
import { checkServer, serverTrouble, useKey } from "./server.js";
import { addView, kept, live, update } from "./state.js";

const TASKS = [...document.querySelectorAll("[role=tabpanel]")].map((panel) => panel.id);
const offered = () => TASKS.filter((task) => task in live.models);
const shown = () => (offered().includes(kept.tab) ? kept.tab : offered()[0]);

function select(task) {
  // No microphone stays open behind another tab.
  const { sound } = live.running;
  if (sound?.hasMicrophone && sound.name !== task) sound.end();
  update(() => {
    kept.tab = task;
    live.notice = null;
  });
}

addView(function showTabs() {
  for (const task of TASKS) {
    const tab = element(`${task}-tab`);
    tab.hidden = !(task in live.models);
    tab.tabIndex = task === shown() ? 0 : -1;
    tab.setAttribute("aria-selected", task === shown());
    element(task).hidden = task !== shown();
  }
  setText(element("model"), live.models[shown()]?.id ?? "");
});

addView(function showNotice() {
  const trouble = serverTrouble();
  const text = trouble ?? live.notice?.text ?? "";
  setText(element("problem"), text);
  element("notice").hidden = !text;
  element("notice").classList.toggle(
    "calm",
    trouble ? live.server === "locked" && !kept.key : Boolean(live.notice?.isGood),
  );
  element("dismiss").hidden = Boolean(trouble);
  element("key-form").hidden = live.server !== "locked";
});

let lastServer = live.server;

addView(function moveFocus() {
  redraw(element("key-form"), [live.server], () => {
    if (live.server === "locked") element("key").focus();
    if (live.server === "up" && lastServer === "connecting") element(shown())?.querySelector("[data-focus]").focus();
    lastServer = live.server;
  });
});

for (const task of TASKS) {
  onPress(`${task}-tab`, () => select(task));
  element(`${task}-tab`).addEventListener("keydown", (event) => {
    const tasks = offered();
    const at = tasks.indexOf(task);
    const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % tasks.length, Home: 0, End: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    select(tasks.at(next));
    element(`${tasks.at(next)}-tab`).focus();
  });
}

// Each activity is named after its tab.
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && stop(shown() ?? ""));
onPress("dismiss", () => update(() => (live.notice = null)));
element("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(element("key").value.trim());
  event.target.reset();
});

checkServer();
