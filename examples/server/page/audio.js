// Playing, drawing and saving the server's raw samples, which come as chunks of Int16Array.

export const RATE = 24000;

export const count = (chunks) => chunks.reduce((total, chunk) => total + chunk.length, 0);

// Plays chunks of integers or floats back to back as they come. It must be made in a click or a key press, or it stays silent.
export class Player {
  #context;
  #lead;
  #end = 0;
  #output;

  // A chunk that comes when nothing is playing starts `lead` seconds later.
  constructor(sampleRate = RATE, lead = 0.05) {
    [this.#context, this.#lead] = [new AudioContext({ sampleRate }), lead];
    this.stop();
  }

  // Drops all that has yet to play.
  stop() {
    this.#output?.disconnect();
    this.#output = new GainNode(this.#context);
    this.#output.connect(this.#context.destination);
    this.#end = 0;
  }

  // The seconds that have yet to play.
  get queued() {
    return Math.max(0, this.#end - this.#context.currentTime);
  }

  play(samples) {
    const { sampleRate, currentTime } = this.#context;
    const buffer = this.#context.createBuffer(1, samples.length, sampleRate);
    buffer.copyToChannel(
      samples instanceof Int16Array ? Float32Array.from(samples, (sample) => sample / 32768) : samples,
      0,
    );
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#output);
    if (this.#end <= currentTime) this.#end = Math.ceil((currentTime + this.#lead) * sampleRate) / sampleRate;
    source.start(this.#end);
    this.#end += buffer.duration;
  }

  // Resolves once all has been played, or the player is closed.
  async finished() {
    while (this.queued && this.#context.state !== "closed") await new Promise((resolve) => setTimeout(resolve, 50));
    // What the speakers have yet to get would be lost in closing.
    await new Promise((resolve) => setTimeout(resolve, 1000 * (this.#context.outputLatency ?? 0)));
  }

  close() {
    this.#context.close();
  }
}

export function draw(canvas, chunks) {
  if (!canvas.clientWidth) return;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pitch = Math.round(3 * devicePixelRatio);
  const peaks = new Uint16Array(Math.floor(canvas.width / pitch));
  const barsASample = peaks.length / count(chunks);
  // Some hundreds of samples find a bar's peak, however long the recording is.
  const stride = Math.max(1, Math.floor(count(chunks) / (500 * canvas.width + 1)));
  let start = 0;
  for (const chunk of chunks) {
    for (let at = 0; at < chunk.length; at += stride) {
      const bar = Math.floor((start + at) * barsASample);
      peaks[bar] = Math.max(peaks[bar], Math.abs(chunk[at]));
    }
    start += chunk.length;
  }
  const [pen, loudest] = [canvas.getContext("2d"), Math.max(1, ...peaks)];
  pen.fillStyle = getComputedStyle(canvas).color;
  peaks.forEach((peak, bar) => {
    const height = Math.max(1, (0.9 * canvas.height * peak) / loudest);
    pen.fillRect(bar * pitch, (canvas.height - height) / 2, (2 * pitch) / 3, height);
  });
}

export function wav(chunks) {
  const size = 2 * count(chunks);
  const [long, short] = [(...values) => new Uint32Array(values), (...values) => new Uint16Array(values)];
  const format = [long(16), short(1, 1), long(RATE, 2 * RATE), short(2, 16)];
  return new Blob(["RIFF", long(36 + size), "WAVEfmt ", ...format, "data", long(size), ...chunks], {
    type: "audio/wav",
  });
}
