// Loads, uses and frees every kind of handle, under LeakSanitizer. Run it in the folder of the test models.
//
//   cycles COUNT [leak]    with `leak`, one chat is never freed

#include "expect.h"

#include <string.h>

#define MAX_GROWTH (16 * 1024)

size_t __sanitizer_get_current_allocated_bytes(void);

static void ignore(void *data, gm_log_level level, const char *message) {
    (void)data;
    EXPECT(level >= GM_LOG_ERROR && strlen(message) < 10000);
}

static void cancel_at_once(void *cancel, gm_stage stage, uint64_t done, uint64_t total) {
    EXPECT(stage == GM_STAGE_LOAD && done <= total);
    OK(gm_cancel_request(cancel));
}

static void cycle(int number, int leak) {
    gm_device *device;
    gm_cancel *cancel;
    gm_tts *tts, *no_tts;
    gm_llm *llm, *no_llm;
    gm_speech *speech;
    gm_chat *chat;
    OK(gm_device_open("cpu", &device));
    OK(gm_cancel_new(&cancel));

    gm_load_options load = {.size = sizeof load, .device = device, .threads = number % 25 ? 1 : 2};
    int is_dia = number % 5 == 0;
    OK(gm_tts_load(is_dia ? "dia.gguf" : "tiny.onnx", &load, &tts));
    load.quantize = number % 3 ? NULL : "Q8_0";
    OK(gm_llm_load(number % 2 ? "llama" : "qwen3.gguf", &load, &llm));
    EXPECT(gm_tts_load("llama", &load, &no_tts) == GM_ERROR_MODEL && !no_tts);

    const float *samples;
    size_t count;
    const char *warning;
    gm_speech_options speaking = {.size = sizeof speaking, .cancel = cancel, .seed = {1, 1}, .max_tokens = {is_dia, 20}};
    OK(gm_speech_new(tts, "One. Two \xe2\x98\x83.", &speaking, &speech));
    OK((number % 2 ? gm_speech_next : gm_speech_rest)(speech, &samples, &count));
    EXPECT(count > 0 && samples[count - 1] >= -1 && gm_speech_warning(speech, 0, &warning) >= 0);

    const char *stops[] = {"never said"};
    gm_chat_options setup = {.size = sizeof setup, .system_prompt = "Be brief.", .context = 256};
    gm_reply_options replying = {.size = sizeof replying, .cancel = cancel, .stop_strings = stops,
                                 .stop_string_count = 1, .max_tokens = {1, 4}, .temperature = {1, 0}};
    gm_token token = {.size = sizeof token};
    gm_reply reply = {.size = sizeof reply};
    OK(gm_chat_new(llm, &setup, &chat));
    OK(gm_chat_send(chat, "Hello", &replying));
    OK(gm_chat_finish(chat, &reply));
    OK(gm_chat_send(chat, "Again", &replying));
    OK(gm_chat_next(chat, &token));

    // A load that is cancelled part way, which ends the speech and the reply too.
    load.cancel = load.progress_data = cancel;
    load.progress = cancel_at_once;
    EXPECT(gm_llm_load("llama", &load, &no_llm) == GM_ERROR_CANCELLED && !no_llm);
    if (number % 4 == 0) {
        EXPECT(gm_speech_next(speech, &samples, &count) != GM_OK && gm_chat_next(chat, &token) != GM_OK);
    }

    // Each handle is freed first in some cycles, forwards and backwards.
    for (int i = 0; i < 6; i++) {
        switch ((number + (number / 6 % 2 ? i : 6 - i)) % 6) {
        case 0: OK(gm_device_free(device)); break;
        case 1: OK(gm_cancel_free(cancel)); break;
        case 2: OK(gm_tts_free(tts)); break;
        case 3: OK(gm_llm_free(llm)); break;
        case 4: OK(gm_speech_free(speech)); break;
        case 5: OK(gm_chat_free(leak && number == 0 ? NULL : chat)); break;
        }
    }
}

int main(int argc, char **argv) {
    EXPECT(argc >= 2 && strcmp(gm_version(), GM_VERSION) == 0);
    OK(gm_log_set(GM_LOG_DEBUG, ignore, NULL));
    int cycles = atoi(argv[1]), leak = argc > 2;
    long settled = 0;
    for (int number = 0; number < cycles; number++) {
        cycle(number, leak);
        settled = number <= cycles / 5 ? (long)__sanitizer_get_current_allocated_bytes() : settled;
    }
    // LeakSanitizer does not report what is still reachable, such as a cache that only grows.
    long growth = (long)__sanitizer_get_current_allocated_bytes() - settled;
    printf("%d cycles; the heap grew by %ld bytes after the first fifth\n", cycles, growth);
    fflush(stdout);
    EXPECT(settled > 0 && (leak || growth < MAX_GROWTH));
    return EXIT_SUCCESS;
}
