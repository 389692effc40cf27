// Shows Markdown. The server parses it into a tree of tags and texts, from which no attribute or address can come.

import { requestJson } from "./api.js";
import { copyable } from "./clipboard.js";
import { make } from "./dom.js";

const TAGS = new Set("p h1 h2 h3 h4 h5 h6 blockquote pre code ul ol li table tr th td em strong del br hr".split(" "));
const PATIENCE_MS = 4000;
const PAUSE_MS = 100;

function build(tree) {
  if (typeof tree === "string") return document.createTextNode(tree);
  const [tag, ...children] = tree;
  const node = make(TAGS.has(tag) ? tag : "span");
  for (const child of children) {
    if (typeof child === "number") node.start = child;
    else node.append(build(child));
  }
  return tag === "pre" ? copyable(node) : node;
}

// A text that may grow. What the server could not parse is shown as it is written.
export class Markdown {
  node = make("div", "content");
  #wanted = "";
  #parsed = { text: "", blocks: [] };
  #isParsing = false;

  async show(wanted) {
    this.#wanted = wanted;
    if (this.#isParsing || (!wanted && !this.node.hasChildNodes())) return;
    this.#isParsing = true;
    for (let text = null; text !== this.#wanted; ) {
      text = this.#wanted;
      await this.#parse(text);
      this.#draw(text.slice(this.#parsed.text.length));
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    this.#isParsing = false;
  }

  async #parse(text) {
    if (!text.startsWith(this.#parsed.text)) this.#parsed = { text: "", blocks: [] };
    if (text === this.#parsed.text) return;
    const blocks = await requestJson("page/markdown", { text }, AbortSignal.timeout(PATIENCE_MS)).catch(() => null);
    if (blocks) this.#parsed = { text, blocks };
  }

  // Blocks that have not changed stay, with their selection.
  #draw(unparsed) {
    const blocks = this.#parsed.blocks.map(build);
    if (unparsed && blocks.at(-1)?.tagName !== "P") blocks.push(make("p"));
    if (unparsed) blocks.at(-1).append(make("span", "unparsed", unparsed));
    const old = [...this.node.childNodes];
    blocks.forEach((block, at) => {
      if (!old[at]) this.node.append(block);
      else if (!old[at].isEqualNode(block)) old[at].replaceWith(block);
    });
    for (const extra of old.slice(blocks.length)) extra.remove();
  }
}
