// What the views share. Text enters the page only as text nodes.

import { addView, kept, update } from "./state.js";

export const element = (id) => document.getElementById(id);

export function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) node.append(child);
  return node;
}

export const makeButton = (label, onclick) => Object.assign(make("button", "", label), { onclick });

// Text that has not changed keeps its selection, and is not announced again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const drawnFrom = new WeakMap();

// Calls `draw` unless `node` was last drawn from the same values.
export function redraw(node, values, draw) {
  const last = drawnFrom.get(node);
  if (last?.length === values.length && values.every((value, at) => value === last[at])) return;
  drawnFrom.set(node, values);
  draw();
}

// Unlike `disabled`, this leaves the focus where it is, so a second Enter cannot land on another button.
export function enable(id, isEnabled) {
  element(id).setAttribute("aria-disabled", !isEnabled);
}

export function onPress(id, action) {
  element(id).addEventListener("click", () => element(id).getAttribute("aria-disabled") !== "true" && action());
}

// Ties an input to a field of `kept`.
export function bind(id, field) {
  const input = element(id);
  input.addEventListener("input", () => update(() => (kept[field] = input.value)));
  addView(() => {
    if (input.value !== kept[field]) input.value = kept[field];
  });
}

// Fills a list from pairs of a value and its label. A choice that is no longer there gives way to the first.
export function offer(id, field, choices) {
  element(id).replaceChildren(...choices.map(([value, label]) => new Option(label, value)));
  if (!choices.some(([value]) => value === kept[field])) kept[field] = choices[0][0];
  element(id).value = kept[field];
}

// Keeps the end of `box` in view, unless the user has scrolled up. Returns a function that goes back to the end.
export function followEnd(box) {
  let isFollowing = true;
  let lastTop = 0;
  const follow = () => {
    if (isFollowing) box.scrollTop = box.scrollHeight;
  };
  box.addEventListener("scroll", () => {
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    isFollowing = isAtEnd || (isFollowing && box.scrollTop >= lastTop);
    lastTop = box.scrollTop;
  });
  new MutationObserver(follow).observe(box, { childList: true, subtree: true });
  new ResizeObserver(follow).observe(box);
  return () => {
    isFollowing = true;
    follow();
  };
}
