// Whatever takes time is an activity: a reply, a speech, a call or a transcription. All start, stop and fail in the same way.

import { Problem } from "./api.js";
import { checkServer } from "./server.js";
import { live, update } from "./state.js";

const TICK_MS = 250;

class Activity {
  #controller = new AbortController();
  #heardAt = performance.now();
  signal = this.#controller.signal;

  constructor(name) {
    this.name = name;
  }

  // Notes a sign of life from the server.
  heard() {
    this.#heardAt = performance.now();
  }

  get silentSeconds() {
    return (performance.now() - this.#heardAt) / 1000;
  }

  // Has `release` called at the end. If that has passed, it is called now, and the work goes no further.
  atEnd(release) {
    if (this.signal.aborted) release();
    this.signal.throwIfAborted();
    this.signal.addEventListener("abort", release);
  }

  end() {
    this.#controller.abort();
  }
}

// The running activity of that name, if there is one.
export const running = (name) => Object.values(live.running).find((activity) => activity?.name === name);

export function stop(name) {
  running(name)?.end();
}

// Does `work` in place of what runs in the slot. At its end, even in the midst of `work`, `finish` gets "whole",
// "stopped" or "failed", and changes the state to suit.
export async function run(slot, name, work, finish) {
  live.running[slot]?.end();
  const activity = new Activity(name);
  const ticks = setInterval(update, TICK_MS);
  let outcome = "stopped";
  activity.atEnd(() => {
    clearInterval(ticks);
    update(() => {
      live.running[slot] = null;
      finish?.(outcome);
    });
  });
  update(() => {
    live.running[slot] = activity;
    live.notice = null;
  });
  try {
    await work(activity);
    outcome = "whole";
  } catch (error) {
    if (activity.signal.aborted) return;
    outcome = "failed";
    const text =
      error instanceof Problem ? error.message : `The page failed: ${error.message}. Try again, or reload it.`;
    live.notice = { text };
    checkServer();
  }
  activity.end();
}

// What to say of a wait for the model that has grown long.
export function longWait(activity) {
  return activity.silentSeconds > 10 ? "Still waiting for the model. You can stop and try again." : null;
}
