// Prints llama.cpp's logits after each of the token ids on stdin, a line for each, with an F32 cache.
// usage: llama_logits MODEL.gguf
#include "llama.h"
#include <cstdio>
#include <iostream>
#include <iterator>
#include <vector>

int main(int, char **argv) {
    llama_log_set([](ggml_log_level level, const char *text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
    }, nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    const std::vector<llama_token> ids{std::istream_iterator<llama_token>(std::cin), {}};
    llama_context_params options = llama_context_default_params();
    options.n_ctx = 512;
    options.n_threads = options.n_threads_batch = 1;
    options.type_k = options.type_v = GGML_TYPE_F32;
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *context = llama_init_from_model(model, options);
    if (!context) return 1;
    const int vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (llama_token id : ids) {
        if (llama_decode(context, llama_batch_get_one(&id, 1))) return 1;
        const float *logits = llama_get_logits(context);
        for (int at = 0; at < vocab; at++) printf("%.9g%c", logits[at], at + 1 < vocab ? ' ' : '\n');
    }
}
