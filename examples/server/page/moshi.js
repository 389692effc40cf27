// A call with Moshi or PersonaPlex, over Kyutai's protocol.

import { Problem } from "./api.js";
import { Player } from "./audio.js";
import { connect, ended, goLive } from "./call.js";
import { OPUS_RATE, OpusReader, OpusWriter } from "./opus.js";
import { openMicrophone } from "./recorder.js";

const [HANDSHAKE, AUDIO, TEXT, METADATA, ERROR] = [0, 1, 2, 4, 5];
// In seconds: the wait that absorbs an uneven stream, and the queue after a stall at which sound is skipped to get back to that.
const [LEAD, MOST_QUEUED] = [0.12, 0.4];

// `call` is the activity, in which this sets `isConnected`, `lag` and `dropped`. `write` gets the model's words.
export async function callMoshi(call, { prompts, isMuted, write, fail }) {
  const player = new Player(OPUS_RATE, LEAD);
  call.atEnd(() => player.close());
  const microphone = await openMicrophone(call, fail);
  if (!window.AudioEncoder) {
    throw new Problem("This browser lacks the Opus codec that calls need (WebCodecs). Update it, or use another.");
  }

  let isSkipping = false;
  const reader = new OpusReader((samples) => {
    isSkipping = player.queued > (isSkipping ? LEAD : MOST_QUEUED);
    if (!isSkipping) player.play(samples);
  }, fail);
  call.atEnd(() => reader.close());
  let writer;

  const begin = () => {
    writer = new OpusWriter(microphone.rate, (page) => socket.send(Uint8Array.of(AUDIO, ...page)), fail);
    call.atEnd(() => writer.close());
    goLive(call, microphone, isMuted, (samples) => writer.write(samples), fail);
  };
  const receive = (data) => {
    const kind = new Uint8Array(data)[0];
    const payload = new Uint8Array(data, 1);
    const text = () => new TextDecoder().decode(payload);
    if (kind === HANDSHAKE) begin();
    if (kind === AUDIO) reader.read(payload);
    if (kind === TEXT) write(text());
    if (kind === ERROR) fail(ended(text()));
    if (kind === METADATA) {
      // From the microphone to the speakers: what was said since the frame that is answered here, and the queue to play.
      const { answered, dropped } = JSON.parse(text());
      call.lag = Math.max(0, writer.seconds - answered - dropped) + player.queued;
      call.dropped = dropped;
    }
  };
  const path = `api/chat?${new URLSearchParams({ ...prompts, report_lag: true })}`;
  const socket = connect(call, path, "moshi", receive, fail);
}
