//! Language models on ggml-rs: Llama, Qwen, Gemma, gpt-oss, Mistral, Phi and SmolLM, from safetensors or GGUF.
//!
//! An [`Llm`] holds the weights, and threads share it. Each way of running one owns a session and a KV cache: a
//! [`Chat`] for a conversation, an [`Engine`] for raw completions and batches, and an [`Evaluator`] for logits.
//!
//! ```no_run
//! use ggml_llm::{DType, Llm, LoadOptions, RunOptions};
//!
//! let llm = Llm::load("SmolLM2-135M-Instruct", &LoadOptions::default().quantized(DType::Q8_0))?;
//! let mut chat = llm.chat(&RunOptions::default())?;
//! for question in ["What is the capital of France?", "And of Spain?"] {
//!     for chunk in chat.send(question)? {
//!         print!("{}", chunk?.text);
//!     }
//!     println!();
//! }
//! # Ok::<(), ggml_llm::Error>(())
//! ```

#![forbid(unsafe_code)]

mod arch;
mod block;
mod cache;
mod chat;
mod config;
mod convert;
mod decoder;
mod engine;
mod evaluator;
mod experts;
mod info;
mod llm;
mod mixture;
mod naming;
mod options;
mod per_layer;
mod placement;
mod recipe;
mod reply;
mod runner;
mod source;
mod step;
mod stream;
mod weights;

pub use ggml_chat::{AnswerFormat, CallDelta, MAX_SCHEMA_BYTES, Tool, ToolCall, ToolChoice};
pub use ggml_chat::{Logprobs, Message, Prompt, Role, SamplingOptions, TemplateOptions, Tokenizer, Unset};
pub use ggml_common::{Batch, Error, LoadOptions, Quantization, RequestId, Result};
pub use ggml_rs::{DType, Device};

pub use chat::Chat;
pub use convert::convert;
pub use engine::{Engine, EngineStats, Event};
pub use evaluator::{Evaluator, Perplexity};
pub use info::{Footprint, Info, locate};
pub use llm::Llm;
pub use options::RunOptions;
pub use reply::{Chunk, FinishReason, Reply, ReplyOptions};
pub use stream::Stream;
