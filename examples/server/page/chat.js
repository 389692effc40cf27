// The chat tab. A question is in the log from the moment that it is sent, whatever becomes of its reply.

import { longWait, run, running, stop } from "./activity.js";
import { connectionLost, events } from "./api.js";
import { bind, element, enable, followEnd, make, makeButton, onPress, redraw, setText } from "./dom.js";
import { Markdown } from "./markdown.js";
import { addView, kept, live, update } from "./state.js";

// Only for what the model's files leave open.
const SAMPLING = { temperature: 0.7, top_p: 0.95 };

// A turn's ending is "broken" until it is known to be another, so a reload in its midst needs no care.
const ENDINGS = {
  whole: "",
  stopped: "You stopped this reply.",
  broken: "This reply broke off.",
  full: "This reply was cut short, as the model's memory is full. Try again, or ask for less.",
  tooLong: "This message is too long for the model. Shorten it, or restart the server with a larger --context.",
};
const NO_REPLY = "No reply came.";
const MADE_ROOM = "To make room, the model has forgotten the oldest messages.";

const log = element("log");
const input = element("message");
const scrollToEnd = followEnd(log);

async function stream(activity, turn, history) {
  const messages = history.flatMap(({ question, reply }) => [
    { role: "user", content: question },
    { role: "assistant", content: reply },
  ]);
  messages.push({ role: "user", content: turn.question });
  const body = { messages, ...SAMPLING, stream: true, stream_options: { include_usage: true } };
  for (const field of live.models.chat.model_defaults) delete body[field];

  const started = performance.now();
  // An earlier attempt stays until this one has something to show.
  const attempt = { reply: "", reasoning: "", ending: "broken" };
  for await (const { choices, usage } of events("v1/chat/completions", body, activity.signal)) {
    activity.heard();
    for (const { delta, finish_reason } of choices) {
      attempt.reply += delta.content ?? "";
      attempt.reasoning += delta.reasoning_content ?? "";
      if (finish_reason) attempt.ending = finish_reason === "length" ? "full" : "whole";
    }
    if (attempt.reply || attempt.reasoning) update(() => Object.assign(turn, attempt));
    if (usage) {
      const rate = (1000 * usage.completion_tokens) / (performance.now() - started);
      live.chatRate = `${usage.completion_tokens} tokens, ${rate.toFixed(0)} a second`;
    }
  }
  if (attempt.ending === "broken") throw connectionLost();
}

// Answers the last turn. While the context overflows, the older half of the history is left out.
function answer() {
  const turn = kept.turns.at(-1);
  const remembered = kept.turns.slice(0, -1).filter(({ reply, isForgotten }) => reply && !isForgotten);
  const newerHalf = (turns) => turns.slice(Math.ceil(turns.length / 2));
  let history = turn.ending === "full" ? newerHalf(remembered) : remembered;
  const work = async (activity) => {
    for (;;) {
      try {
        return await stream(activity, turn, history);
      } catch (error) {
        if (error.code !== "context_length_exceeded") throw error;
        if (!history.length) break;
        history = newerHalf(history);
      }
    }
    turn.ending = "tooLong";
  };
  live.chatRate = "";
  run("chat", "chat", work, (outcome) => {
    if (outcome === "stopped" && turn.ending === "broken") turn.ending = "stopped";
    if (!turn.reply) return;
    for (const old of remembered.slice(0, remembered.length - history.length)) {
      old.isForgotten = true;
      turn.madeRoom = true;
    }
  });
  scrollToEnd();
  input.focus();
}

function send() {
  if (running("chat") || !kept.draft.trim()) return;
  kept.turns.push({ question: kept.draft, reply: "", reasoning: "", ending: "broken" });
  kept.draft = "";
  answer();
}

// Moves a question back to the box, above what is there.
function edit(turn) {
  update(() => {
    kept.turns = kept.turns.filter((other) => other !== turn);
    kept.draft = [turn.question, kept.draft].filter(Boolean).join("\n\n");
  });
  input.focus();
}

// Puts the chat aside, and shows `turns`.
function switchTo(turns) {
  stop("chat");
  update(() => {
    Object.assign(kept, { turns, otherTurns: kept.turns });
    Object.assign(live, { chatRate: "", notice: null });
  });
  scrollToEnd();
  input.focus();
}

class TurnView {
  #turn;
  #markdown = new Markdown();
  #reasoning = make("div", "reasoning");
  #details = Object.assign(make("details", "", make("summary", "", "Reasoning"), this.#reasoning), { open: true });
  #bubble = make("div", "assistant", this.#details, this.#markdown.node);
  #note = make("div", "note");

  constructor(turn) {
    this.#turn = turn;
    this.node = make("div", "turn", make("div", "user", turn.question), this.#bubble, this.#note);
  }

  draw() {
    const { reply, reasoning, ending, isForgotten, madeRoom } = this.#turn;
    const isLast = this.#turn === kept.turns.at(-1);
    const isRunning = isLast && Boolean(running("chat"));
    redraw(this.node, [reply, reasoning, ending, isForgotten, isLast, isRunning, live.server], () => {
      this.node.classList.toggle("forgotten", Boolean(isForgotten));
      this.#bubble.hidden = !(isRunning || reply || reasoning);
      this.#bubble.setAttribute("aria-busy", isRunning);
      this.#details.hidden = !reasoning;
      setText(this.#reasoning, reasoning);
      this.#markdown.show(reply);

      const flaw = reply || reasoning || ending === "tooLong" ? ENDINGS[ending] : NO_REPLY;
      const parts = [
        madeRoom && make("span", "", MADE_ROOM),
        flaw && make("span", "flaw", flaw),
        flaw && isLast && makeButton("Try again", answer),
        !reply && makeButton("Edit", () => edit(this.#turn)),
      ];
      this.#note.replaceChildren(...(isRunning ? [] : parts.filter(Boolean)));
    });
  }
}

const turnViews = new WeakMap();

addView(() => {
  for (const turn of kept.turns) if (!turnViews.has(turn)) turnViews.set(turn, new TurnView(turn));
  const views = kept.turns.map((turn) => turnViews.get(turn));
  redraw(log, views, () => {
    const nodes = views.map((view) => view.node);
    for (const node of [...log.children]) if (!nodes.includes(node)) node.remove();
    log.append(...nodes.slice(log.children.length));
  });
  for (const view of views) view.draw();

  const activity = running("chat");
  enable("send", !activity);
  enable("chat-stop", activity);
  enable("clear", kept.turns.length);
  element("undo").hidden = !kept.otherTurns.length;
  setText(element("undo"), kept.turns.length ? "Other chat" : "Undo");
  setText(element("chat-status"), activity ? (longWait(activity) ?? "") : live.chatRate);
});

bind("message", "draft");
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
onPress("send", send);
onPress("chat-stop", () => stop("chat"));
onPress("clear", () => switchTo([]));
onPress("undo", () => switchTo(kept.otherTurns));
