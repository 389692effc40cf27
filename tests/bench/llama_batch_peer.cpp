// Answers each line "CACHED TOKENS" with the tokens a second at which llama.cpp decodes that many of each sequence in
// one batch, after the cached ones and without sampling.   usage: llama_batch_peer MODEL.gguf THREADS SEQUENCES
#include "llama.h"
#include <cstdlib>
#include <iostream>

int main(int, char **argv) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    const int sequences = atoi(argv[3]);
    llama_context_params p = llama_context_default_params();
    p.n_ctx = 4096;
    p.n_seq_max = sequences;
    p.n_threads = p.n_threads_batch = atoi(argv[2]);
    llama_context *ctx = llama_init_from_model(model, p);
    llama_batch batch = llama_batch_init(p.n_batch, 0, 1);
    auto feed = [&](int from, int count) {
        batch.n_tokens = sequences * count;
        for (int row = 0; row < batch.n_tokens; row++) {
            batch.pos[row] = from + row % count;
            batch.token[row] = 100 + (from + row) * 37 % 1000;
            batch.n_seq_id[row] = 1;
            batch.seq_id[row][0] = row / count;
            batch.logits[row] = row % count == count - 1;
        }
        if (llama_decode(ctx, batch)) exit(1);
        llama_synchronize(ctx);
    };
    for (int cached, tokens; std::cin >> cached >> tokens;) {
        llama_memory_clear(llama_get_memory(ctx), false);
        feed(0, cached);
        int64_t started = ggml_time_us();
        for (int at = 0; at < tokens; at++) feed(cached + at, 1);
        std::cout << sequences * tokens * 1e6 / (ggml_time_us() - started) << std::endl;
    }
}
