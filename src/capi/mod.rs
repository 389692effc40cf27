//! The C API. `build.rs` turns this module into `ggml_models.h`, so the comments on its public items are written for C.
//!
//! Every function that can fail runs inside [`status::guard`], checks all its arguments before it changes anything, and
//! relies on the rules at the top of the header for what it cannot check. Nothing here may change once it is released:
//! add functions, constants, and fields at the end of a struct.

#![allow(non_camel_case_types, reason = "these are the names in C")]

mod arguments;
mod call;
mod cancel;
mod chat;
mod conversation;
mod device;
mod embedder;
mod llm;
mod load;
mod log;
mod mark;
mod moshi;
mod progress;
mod reply;
mod reranker;
mod sized;
mod speech;
mod status;
mod stt;
#[cfg(test)]
mod tests;
mod text;
mod tts;
mod turn;
mod version;
mod voice;
