// Runs on the audio thread, and hands the microphone's samples to the page 20 ms at a time.

registerProcessor(
  "microphone",
  class extends AudioWorkletProcessor {
    #samples = new Float32Array(Math.round(sampleRate / 50));
    #filled = 0;

    process([[heard = new Float32Array(128)]]) {
      for (const sample of heard) {
        this.#samples[this.#filled++] = sample;
        this.#filled %= this.#samples.length;
        if (!this.#filled) this.port.postMessage(this.#samples);
      }
      return true;
    }
  },
);
