// Speaks text into a 16-bit WAV file, writing each chunk as it comes.
//
//   speak TEXT OUT.wav [MODEL [SEED]]

#include <ggml_models.h>

#include <stdio.h>
#include <stdlib.h>

static void log_message(void *data, gm_log_level level, const char *message) {
    (void)data;
    (void)level;
    fprintf(stderr, "warning: %s\n", message);
}

static void show_download(void *data, gm_stage stage, uint64_t done, uint64_t total) {
    (void)data;
    if (stage == GM_STAGE_DOWNLOAD && total > 0) {
        fprintf(stderr, "\rdownloading: %3d%%%s", (int)(100 * done / total), done == total ? "\n" : "");
    }
}

static void put_little_endian(FILE *file, uint32_t value, int bytes) {
    for (int byte = 0; byte < bytes; byte++) {
        fputc((int)(value >> 8 * byte & 0xff), file);
    }
}

static void put_header(FILE *file, uint32_t sample_rate, uint32_t samples) {
    fputs("RIFF", file);
    put_little_endian(file, 36 + 2 * samples, 4);
    fputs("WAVEfmt ", file);
    put_little_endian(file, 16, 4);              // the length of the next six fields
    put_little_endian(file, 1, 2);               // PCM
    put_little_endian(file, 1, 2);               // channels
    put_little_endian(file, sample_rate, 4);
    put_little_endian(file, 2 * sample_rate, 4); // bytes a second
    put_little_endian(file, 2, 2);               // bytes a sample
    put_little_endian(file, 16, 2);              // bits a sample
    fputs("data", file);
    put_little_endian(file, 2 * samples, 4);
}

static int report(void) {
    fprintf(stderr, "error: %s\n", gm_last_error());
    return EXIT_FAILURE;
}

static int write_wav(gm_speech *speech, uint32_t sample_rate, const char *path) {
    FILE *file = fopen(path, "wb");
    if (!file) {
        perror(path);
        return EXIT_FAILURE;
    }
    put_header(file, sample_rate, 0);

    const float *samples;
    size_t count, total = 0;
    gm_status status;
    while ((status = gm_speech_next(speech, &samples, &count)) == GM_OK) {
        for (size_t i = 0; i < count; i++) {
            float sample = samples[i] < -1 ? -1 : samples[i] > 1 ? 1 : samples[i];
            put_little_endian(file, (uint16_t)(int16_t)(sample * 32767), 2);
        }
        total += count;
    }

    int failed = fseek(file, 0, SEEK_SET) != 0;
    put_header(file, sample_rate, (uint32_t)total);
    failed |= ferror(file);
    if (fclose(file) != 0 || failed) {
        perror(path);
        return EXIT_FAILURE;
    }
    return status == GM_END ? EXIT_SUCCESS : report();
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 5) {
        fprintf(stderr, "usage: speak TEXT OUT.wav [MODEL [SEED]]\n");
        return 2;
    }
    gm_log_set(GM_LOG_WARN, log_message, NULL);

    gm_load_options load = {.size = sizeof load, .progress = show_download};
    gm_speech_options options = {.size = sizeof options};
    if (argc > 4) {
        options.seed = (gm_maybe_uint){1, strtoull(argv[4], NULL, 10)};
    }

    gm_tts *tts = NULL;
    gm_speech *speech = NULL;
    gm_tts_info info = {.size = sizeof info};
    int result;
    if (gm_tts_load(argc > 3 ? argv[3] : gm_default_voice(), &load, &tts) == GM_OK &&
        gm_tts_describe(tts, &info) == GM_OK && gm_speech_new(tts, argv[1], &options, &speech) == GM_OK) {
        result = write_wav(speech, info.sample_rate, argv[2]);
        const char *warning;
        for (size_t i = 0; gm_speech_warning(speech, i, &warning) == GM_OK; i++) {
            fprintf(stderr, "warning: %s\n", warning);
        }
    } else {
        result = report();
    }
    gm_speech_free(speech);
    gm_tts_free(tts);
    return result;
}
