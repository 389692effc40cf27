// A block of text with a button that copies it.

import { make } from "./dom.js";

async function copy(button, block) {
  const copySelection = () => {
    getSelection().selectAllChildren(block);
    return document.execCommand("copy");
  };
  // There is a clipboard only on localhost and HTTPS.
  const written = navigator.clipboard?.writeText(block.textContent.replace(/\n$/, ""));
  const isCopied = await (written?.then(() => true, copySelection) ?? copySelection());
  button.textContent = isCopied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

export function copyable(block) {
  const button = make("button", "copy", "Copy");
  button.addEventListener("click", () => copy(button, block));
  return make("div", "copyable", button, block);
}
