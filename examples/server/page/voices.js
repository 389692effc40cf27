// Words for what the server gives as codes: voices, and the warnings about text that a voice leaves out.

const KOKORO = /^[a-z][fm]_(?<name>.+)$/;
const PIPER = /^[a-z]+_[A-Z]+-(?<name>.+)-(?<quality>x_low|low|medium|high)$/;
const PERSONAPLEX = /^(?<kind>NAT|VAR)(?<sex>[FM])(?<number>\d+)\.pt$/;

const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// As in "Emma: British English, female (bf_emma)".
export function describeVoice({ id, accent, sex, reads_its_language }, defaultVoice) {
  const code = id === "default" ? defaultVoice : id;
  const { name = code, quality } = (KOKORO.exec(code) ?? PIPER.exec(code))?.groups ?? {};
  const traits = [
    accent,
    sex,
    quality && `${quality.replace("x_", "very ")} quality`,
    !reads_its_language && "reads only English",
  ];
  const label = [capitalised(name.replaceAll("_", " ")), traits.filter(Boolean).join(", ")].filter(Boolean).join(": ");
  return name === id ? label : `${label} (${id})`;
}

export const voiceChoices = ({ details, default_voice }) =>
  details.map((voice) => [voice.id, describeVoice(voice, default_voice)]);

export function describeVoicePrompt(file) {
  const { kind, sex, number } = PERSONAPLEX.exec(file)?.groups ?? {};
  return kind
    ? `${kind === "NAT" ? "Natural" : "Varied"} ${sex === "F" ? "female" : "male"} ${number} (${file})`
    : file;
}

// Undoes the escapes of a string that Rust has quoted.
function unescaped(quoted) {
  const character = (_, code, plain) =>
    code ? String.fromCodePoint(parseInt(code, 16)) : plain.replace(/[nrt0]/, " ");
  return quoted.replace(/\\(?:u\{([0-9a-f]+)\}|(.))/g, character);
}

export function describeWarnings(warnings) {
  const leftOut = new Set();
  const others = new Set();
  for (const warning of warnings) {
    const [, quoted, more] = /^cannot speak "(.*)"( and \d+ more characters)?$/s.exec(warning) ?? [];
    const [, passedOver] = /^passed over (.*)/.exec(warning) ?? [];
    if (quoted) {
      const text = unescaped(quoted);
      leftOut.add(/[^\p{C}\p{M}\p{Z}]/u.test(text) ? text + (more ?? "") : "invisible characters");
    } else if (passedOver) leftOut.add(passedOver);
    else others.add(`${capitalised(unescaped(warning))}.`);
  }
  return [leftOut.size && `Not spoken: ${[...leftOut].join(", ")}.`, ...others].filter(Boolean).join(" ");
}
