// Cuts a long text into parts that the server takes, each of which reads as it would within the whole.

// Best first: a paragraph's end, a sentence's or a line's, and a word's.
const BREAKS = [/\n\s*\n/g, /[.!?…]["'”’)]*\s|\n/g, /\s/g];
const FENCE = /^ {0,3}```/gm;
const SPEAKER = /\[S[1-9]\]/g;
// For the speaker and the fences that a part may gain.
const SPARE = 16;

function lengthOfFirstPart(window) {
  for (const pattern of BREAKS) {
    const last = [...window.matchAll(pattern)].at(-1);
    if (last?.index > window.length / 4) return last.index + last[0].length;
  }
  const endsInHalfACharacter = window.length > 1 && /[\ud800-\udbff]$/.test(window);
  return window.length - Number(endsInHalfACharacter);
}

export function split(text, mostCharacters) {
  const parts = [];
  let start = "";
  let rest = text;
  while (rest && start.length + rest.length > mostCharacters) {
    const length = lengthOfFirstPart(rest.slice(0, Math.max(1, mostCharacters - SPARE)));
    const part = start + rest.slice(0, length);
    rest = rest.slice(length);
    const isInCode = part.match(FENCE)?.length % 2 === 1 && rest.match(FENCE);
    const speaker = part.match(SPEAKER)?.at(-1);
    parts.push(isInCode ? `${part}\n\`\`\`` : part);
    start = (speaker ? `${speaker}\n` : "") + (isInCode ? "```\n" : "");
  }
  return rest.trim() ? [...parts, start + rest] : parts;
}
