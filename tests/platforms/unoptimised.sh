#!/bin/sh
# A compiler launcher for cmake. It turns off the optimiser, which takes most of the time that ggml needs to build.
exec "$@" -O0
