// Live Opus in Ogg (RFC 7845 and 3533). The browser has the codec, but not the container.

// Opus counts time at this rate, and browsers decode to it.
export const OPUS_RATE = 48000;
const HEADER_BYTES = 27;
const HEADER_PACKETS = 2;
const BEGINS_STREAM = 2;
const FULL_SEGMENT = 255;

const ascii = (text) => new TextEncoder().encode(text);

function checksum(bytes) {
  let sum = 0;
  for (const byte of bytes) {
    sum ^= byte << 24;
    for (let bit = 0; bit < 8; bit++) sum = sum < 0 ? (sum << 1) ^ 0x04c11db7 : sum << 1;
  }
  return sum;
}

function page(packet, number, ticks) {
  const segments = [
    ...Array(Math.floor(packet.length / FULL_SEGMENT)).fill(FULL_SEGMENT),
    packet.length % FULL_SEGMENT,
  ];
  const start = [...ascii("OggS"), 0, number ? 0 : BEGINS_STREAM, ...Array(20).fill(0)];
  const bytes = Uint8Array.from([...start, segments.length, ...segments, ...packet]);
  const view = new DataView(bytes.buffer);
  view.setBigUint64(6, BigInt(ticks), true);
  view.setUint32(18, number, true);
  view.setInt32(22, checksum(bytes), true);
  return bytes;
}

// Takes mono samples at `rate`, and calls `send` with each page.
export class OpusWriter {
  #encoder;
  #rate;
  seconds = 0;

  constructor(rate, send, error) {
    let [number, ticks] = [0, 0];
    // Version 1, one channel, no pre-skip, 48 kHz, no gain, no mapping; then no vendor and no comments.
    send(page([...ascii("OpusHead"), 1, 1, 0, 0, 0x80, 0xbb, 0, 0, 0, 0, 0], number++, 0));
    send(page([...ascii("OpusTags"), ...Array(8).fill(0)], number++, 0));
    const output = (chunk) => {
      const packet = new Uint8Array(chunk.byteLength);
      chunk.copyTo(packet);
      send(page(packet, number++, (ticks += OPUS_RATE / 50)));
    };
    this.#rate = rate;
    this.#encoder = new AudioEncoder({ output, error });
    this.#encoder.configure({
      codec: "opus",
      sampleRate: rate,
      numberOfChannels: 1,
      bitrate: 48000,
      opus: { frameDuration: 20000 },
    });
  }

  write(data) {
    const shape = { format: "f32-planar", sampleRate: this.#rate, numberOfChannels: 1, numberOfFrames: data.length };
    const sound = new AudioData({ ...shape, timestamp: Math.round(1e6 * this.seconds), data });
    this.#encoder.encode(sound);
    sound.close();
    this.seconds += data.length / this.#rate;
  }

  close() {
    if (this.#encoder.state !== "closed") this.#encoder.close();
  }
}

// Takes the server's messages, each of which holds whole pages of whole packets, and calls `play` with their samples.
export class OpusReader {
  #decoder;
  #packets = 0;

  constructor(play, error) {
    const output = (sound) => {
      const samples = new Float32Array(sound.numberOfFrames);
      sound.copyTo(samples, { planeIndex: 0, format: "f32-planar" });
      sound.close();
      play(samples);
    };
    this.#decoder = new AudioDecoder({ output, error });
    this.#decoder.configure({ codec: "opus", sampleRate: OPUS_RATE, numberOfChannels: 1 });
  }

  read(bytes) {
    while (bytes.length) {
      const segments = bytes.subarray(HEADER_BYTES, HEADER_BYTES + bytes[HEADER_BYTES - 1]);
      let start = HEADER_BYTES + segments.length;
      let end = start;
      for (const length of segments) {
        end += length;
        if (length === FULL_SEGMENT) continue;
        const chunk = { type: "key", timestamp: 20000 * this.#packets, data: bytes.subarray(start, end) };
        if (this.#packets++ >= HEADER_PACKETS) this.#decoder.decode(new EncodedAudioChunk(chunk));
        start = end;
      }
      bytes = bytes.subarray(end);
    }
  }

  close() {
    if (this.#decoder.state !== "closed") this.#decoder.close();
  }
}
