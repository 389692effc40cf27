// Checks for the test programs. Unlike assert, they cannot be compiled out.
#pragma once

#include <ggml_models.h>

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                                  \
    do {                                                                                                   \
        if (!(condition)) {                                                                                \
            fprintf(stderr, "%s:%d: not %s (%s)\n", __FILE__, __LINE__, #condition, gm_last_error());      \
            _Exit(EXIT_FAILURE);                                                                           \
        }                                                                                                  \
    } while (0)

#define OK(call) EXPECT((call) == GM_OK)
