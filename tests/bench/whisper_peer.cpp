// Answers each line "N" with the seconds of audio a second at which whisper.cpp transcribes CLIPS/N.f32 greedily, and
// writes the text to CLIPS/N.txt, as `ggml-bench whisper` does.   usage: whisper_peer MODEL.bin CLIPS THREADS FLASH
#include "whisper.h"
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

int main(int, char **argv) {
    whisper_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    whisper_context_params loading = whisper_context_default_params();
    loading.flash_attn = atoi(argv[4]);
    whisper_context *ctx = whisper_init_from_file_with_params(argv[1], loading);
    if (!ctx) return 1;
    whisper_full_params p = whisper_full_default_params(WHISPER_SAMPLING_GREEDY);
    p.n_threads = atoi(argv[3]);
    p.language = "en";
    p.print_progress = false;
    p.greedy.best_of = 1;
    p.n_max_text_ctx = 0; // no window is prompted with the one before
    for (std::string number; std::cin >> number;) {
        const std::string stem = std::string(argv[2]) + "/" + number;
        std::vector<float> samples(std::filesystem::file_size(stem + ".f32") / sizeof(float));
        std::ifstream(stem + ".f32", std::ios::binary).read((char *)samples.data(), samples.size() * sizeof(float));
        const int64_t started = ggml_time_us();
        if (whisper_full(ctx, p, samples.data(), samples.size())) return 1;
        const double seconds = (ggml_time_us() - started) / 1e6;
        std::ofstream text(stem + ".txt");
        for (int at = 0; at < whisper_full_n_segments(ctx); at++) text << whisper_full_get_segment_text(ctx, at);
        text.close();
        std::cout << samples.size() / seconds / WHISPER_SAMPLE_RATE << std::endl;
    }
}
