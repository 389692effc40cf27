// A call with the voice assistant, over OpenAI's Realtime protocol.

import { Player, RATE } from "./audio.js";
import { connect, ended, goLive } from "./call.js";
import { openMicrophone } from "./recorder.js";

// The server says nothing while nobody speaks, so it is asked for a sign of life.
const ASK_EVERY_MS = 1000;

const decode = (text) => new Int16Array(Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0)).buffer);

function encode(samples) {
  const levels = Int16Array.from(samples, (sample) => 32767 * Math.max(-1, Math.min(1, sample)));
  return btoa(String.fromCharCode(...new Uint8Array(levels.buffer)));
}

// Sets the activity's `isConnected` and `doing`. `edit` gets a line's id, its role, and a function that changes it.
export async function callAssistant(call, { instructions, output, isMuted, edit, fail }) {
  const player = new Player();
  call.atEnd(() => player.close());
  const microphone = await openMicrophone(call, fail);
  const send = (type, fields) => socket.send(JSON.stringify({ type, ...fields }));
  // The last message that had audio, and the seconds of it that have come.
  let playing = {};
  let [isHearing, isThinking] = [false, false];
  call.doing = () => (isHearing && "Hearing you…") || (player.queued && "Speaking") || (isThinking && "Thinking…");

  const append = ({ item_id, delta }) => edit(item_id, "assistant", (line) => (line.text += delta));
  const cut = (id, heard) => edit(id, "assistant", (line) => (line.text = `${heard} …`));
  const handlers = {
    "session.created": () => {
      const input = { format: { type: "audio/pcm", rate: microphone.rate } };
      send("session.update", { session: { instructions, audio: { input, output } } });
      goLive(
        call,
        microphone,
        isMuted,
        (samples) => send("input_audio_buffer.append", { audio: encode(samples) }),
        fail,
      );
      const asking = setInterval(() => send("session.update", { session: {} }), ASK_EVERY_MS);
      call.atEnd(() => clearInterval(asking));
    },
    "input_audio_buffer.speech_started": () => {
      isHearing = true;
      if (!player.queued) return;
      const audio_end_ms = Math.max(0, Math.round(1000 * (playing.seconds - player.queued)));
      player.stop();
      send("conversation.item.truncate", { item_id: playing.id, content_index: 0, audio_end_ms });
    },
    "input_audio_buffer.speech_stopped": () => ([isHearing, isThinking] = [false, true]),
    "conversation.item.input_audio_transcription.completed": ({ item_id, transcript }) => {
      if (transcript) edit(item_id, "user", (line) => (line.text = transcript));
      else isThinking = false;
    },
    "conversation.item.input_audio_transcription.failed": ({ item_id, error }) => {
      isThinking = false;
      edit(item_id, "user", (line) => (line.note = `This was not heard: ${error.message}. Say it again.`));
    },
    "response.output_text.delta": append,
    "response.output_audio_transcript.delta": append,
    "response.output_audio.delta": ({ item_id, delta }) => {
      const samples = decode(delta);
      if (playing.id !== item_id) playing = { id: item_id, seconds: 0 };
      playing.seconds += samples.length / RATE;
      player.play(samples);
    },
    "response.done": ({ response: { id, output, status, status_details } }) => {
      isThinking = false;
      const said = output[0]?.content[0]?.transcript;
      if (status === "cancelled" && said) cut(output[0].id, said);
      const cause = status_details?.error?.message.replaceAll("`", "") ?? "the model ran out of room";
      if (status === "failed" || status === "incomplete") {
        edit(output[0]?.id ?? id, "assistant", (line) => (line.note = `The reply broke off: ${cause}. Ask again.`));
      }
    },
    "conversation.item.truncated": ({ item_id }) => send("conversation.item.retrieve", { item_id }),
    "conversation.item.retrieved": ({ item }) => cut(item.id, item.content[0].transcript),
    error: ({ error }) => fail(ended(error.message)),
  };
  const receive = (data) => {
    const event = JSON.parse(data);
    handlers[event.type]?.(event);
  };
  const socket = connect(call, "v1/realtime", "realtime", receive, fail);
}
