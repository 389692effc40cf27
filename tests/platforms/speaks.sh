# Sourced by scripts that try built programs. They define `fail`, and `run PROGRAM ARGUMENT...`.
# shellcheck shell=bash

# The file is 16-bit mono at 22,050 Hz, and its first 100 bytes may be its header.
is_speech() {
    od -An -v -td2 -j100 "$1" | awk '{ samples += NF; for (i = 1; i <= NF; i++) if ($i > peak) peak = $i }
        END { seconds = samples / 22050; printf "%.1f s of speech\n", seconds; exit !(seconds > 0.5 && seconds < 4 && peak > 3000) }' ||
        fail "$1 is not a short sentence"
}

# Downloads the default voice and SmolLM2-135M, and writes hello.wav.
speaks_and_chats() {
    local answer
    run tts-cli --prompt "Hello from Rust." --save-path hello.wav
    is_speech hello.wav
    answer=$(run llm-cli run -m HuggingFaceTB/SmolLM2-135M-Instruct --isq Q8_0 --temperature 0 --max-tokens 8 \
        --prompt "What is the capital of France?")
    [[ $answer == *Paris* ]] || fail "llm-cli answered: $answer"
    echo "$answer"
}
