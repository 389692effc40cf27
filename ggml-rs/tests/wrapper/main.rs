//! The wrapper, tested through its public API. `GGML_TEST_DEVICE` names the device (default `cpu`), or is `strict`.

mod array;
mod attention;
mod cancel;
mod cuda_kernels;
mod custom;
mod delta_net;
mod dump;
mod errors;
mod extremes;
mod files;
mod fusion;
mod gguf;
mod host;
mod layout;
mod loading;
mod ops;
mod plans;
mod products;
mod profile;
mod pytorch;
mod quirks;
mod random;
mod ranking;
mod safetensors;
mod strict;
mod support;
