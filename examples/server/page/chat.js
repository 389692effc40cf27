// The conversation. Whatever the model or the user wrote enters the page only as text nodes.

import { call, element, events, report } from "./api.js";

const [log, input, status] = ["log", "message", "chat-status"].map(element);
let messages = [];
let running = null;
const sampling = { temperature: 0.7, top_p: 0.95 };

// The page's sampling is only for what the model's files leave open.
export function useModelDefaults({ model_defaults }) {
  for (const field of model_defaults) delete sampling[field];
}

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function addReply() {
  const bubble = add(log, "div", "assistant");
  const details = Object.assign(add(bubble, "details", ""), { hidden: true, open: true });
  add(details, "summary", "", "Reasoning");
  return { bubble, details, reasoning: add(details, "div", "reasoning"), content: add(bubble, "div", "content") };
}

function setRunning(controller) {
  running = controller;
  if (!running && document.activeElement === element("chat-stop")) input.focus();
  element("send").disabled = Boolean(running);
  element("chat-stop").disabled = !running;
}

async function stream(history, reply) {
  const started = performance.now();
  const body = { messages: history, ...sampling, stream: true, stream_options: { include_usage: true } };
  let ending = "";
  for await (const { choices, usage } of events(await call("v1/chat/completions", body, running.signal))) {
    const isFollowing = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    for (const { delta, finish_reason } of choices) {
      if (delta.content) reply.content.append(delta.content);
      if (delta.reasoning_content) {
        reply.details.hidden = false;
        reply.reasoning.append(delta.reasoning_content);
      }
      if (finish_reason === "length") ending = "; the context is full";
    }
    if (isFollowing) log.scrollTop = log.scrollHeight;
    if (usage) {
      const rate = (1000 * usage.completion_tokens) / (performance.now() - started);
      status.textContent = `${usage.completion_tokens} tokens, ${rate.toFixed(0)} a second${ending}`;
    }
  }
}

async function send() {
  const question = { role: "user", content: input.value };
  if (running || !question.content.trim()) return;
  const [history, asked, reply] = [messages, add(log, "div", "user", question.content), addReply()];
  input.value = status.textContent = "";
  input.focus();
  log.scrollTop = log.scrollHeight;
  report();
  setRunning(new AbortController());
  reply.bubble.setAttribute("aria-busy", true);
  await stream([...history, question], reply).catch(report);
  reply.bubble.setAttribute("aria-busy", false);
  setRunning(null);
  if (reply.content.textContent || reply.reasoning.textContent) {
    history.push(question, { role: "assistant", content: reply.content.textContent });
  } else {
    // Nothing came, so the question goes back to be changed or sent again.
    asked.remove();
    reply.bubble.remove();
    input.value ||= question.content;
  }
}

element("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
input.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
});
element("chat-stop").addEventListener("click", () => running?.abort());
element("clear").addEventListener("click", () => {
  running?.abort();
  messages = [];
  log.replaceChildren();
  status.textContent = "";
  report();
  input.focus();
});
