// Finds what the server offers, asking for a key if it needs one, and shows a tab for each task.

import { call, element, report, useKey } from "./api.js";
import { useModelDefaults } from "./chat.js";
import { listVoices } from "./speech.js";
import { describeCalls } from "./talk.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const offered = () => tabs.filter((tab) => !tab.hidden);

function select(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    element(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  report();
}

for (const tab of tabs) {
  tab.addEventListener("click", () => select(tab));
  tab.addEventListener("keydown", (event) => {
    const shown = offered();
    const at = shown.indexOf(tab);
    const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % shown.length, Home: 0, End: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    select(shown.at(next));
    shown.at(next).focus();
  });
}

async function connect() {
  try {
    const { data } = await (await call("v1/models")).json();
    const prepare = { chat: useModelDefaults, speech: listVoices, talk: describeCalls };
    for (const model of data.filter(({ task }) => task in prepare)) {
      const { id, task } = model;
      await prepare[task](model);
      element(`${task}-tab`).hidden = false;
      element(task).querySelector(".model").textContent = id;
    }
    element("key-form").hidden = true;
    select(offered()[0]);
    if (!offered().length) report(new Error(`Served only through the API: ${data.map(({ id }) => id).join(", ")}`));
    document.querySelector("section:not([hidden]) [data-focus]")?.focus();
  } catch (error) {
    const isFirstAsk = error.status === 401 && element("key-form").hidden;
    report(isFirstAsk ? null : error);
    if (isFirstAsk) element("key-form").hidden = false;
    element("key").focus();
  }
}

element("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(element("key").value.trim());
  connect();
});

connect();
