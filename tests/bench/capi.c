// The C half of capi.rs: one speech and one reply at a time, through the committed header.

#include <ggml_models.h>

#include <stdio.h>
#include <stdlib.h>

static gm_tts *tts;
static gm_speech *speech;
static gm_llm *llm;
static gm_chat *chat;

static int more(gm_status status) {
    if (status < 0) {
        fprintf(stderr, "%s\n", gm_last_error());
        exit(EXIT_FAILURE);
    }
    return status == GM_OK;
}

void c_load_voice(const char *name) {
    gm_load_options options = {.size = sizeof options, .threads = 1};
    gm_tts_free(tts);
    more(gm_tts_load(name, &options, &tts));
}

void c_start_speech(const char *text) {
    gm_speech_options options = {.size = sizeof options, .seed = {1, 1}};
    more(gm_speech_new(tts, text, &options, &speech));
}

// The next chunk's length, or -1 at the end.
int64_t c_next_chunk(void) {
    const float *samples;
    size_t count;
    if (more(gm_speech_next(speech, &samples, &count))) {
        return (int64_t)count;
    }
    gm_speech_free(speech);
    return -1;
}

void c_load_chat(const char *name) {
    gm_load_options options = {.size = sizeof options, .threads = 1, .quantize = "Q8_0"};
    gm_chat_free(chat);
    gm_llm_free(llm);
    more(gm_llm_load(name, &options, &llm));
    more(gm_chat_new(llm, NULL, &chat));
}

void c_start_reply(const char *text, uint64_t tokens) {
    gm_reply_options options = {.size = sizeof options, .temperature = {1, 0}, .max_tokens = {1, tokens}};
    more(gm_chat_send(chat, text, &options));
}

// The next token's id, or -1 at the end.
int64_t c_next_token(void) {
    gm_token token = {.size = sizeof token};
    return more(gm_chat_next(chat, &token)) ? token.id : -1;
}
