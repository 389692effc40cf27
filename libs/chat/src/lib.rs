//! The text side of a language model: tokenisers, chat templates, tools, constraints, reply decoding and sampling.
//!
//! ```no_run
//! use ggml_chat::{Message, ReplyDecoder, Sampler, SamplingOptions, TemplateOptions, Tokenizer};
//! # fn logits_after(_: &[u32]) -> Vec<f32> { Vec::new() }
//!
//! let tokenizer = Tokenizer::from_folder("SmolLM2-135M-Instruct")?;
//! let prompt = tokenizer.chat_prompt(&[Message::user("Hello")], &TemplateOptions::default())?;
//! let mut sampler = Sampler::new(&SamplingOptions::greedy(), &prompt.ids)?.constrained(prompt.constraint());
//! let mut reply = ReplyDecoder::new(&tokenizer, &prompt, &[])?;
//! let mut ids = prompt.ids.clone();
//! while !reply.is_stopped() && ids.len() < 512 {
//!     let id = sampler.sample(&logits_after(&ids))?.id;
//!     print!("{}", reply.push(id).text);
//!     ids.push(id);
//! }
//! println!("{}", reply.flush().text);
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod constraint;
mod dialect;
mod isolated;
mod matcher;
mod message;
mod reply;
mod template;
mod tokenizer;
mod tool;

pub use constraint::{AnswerFormat, MAX_SCHEMA_BYTES, ReplyConstraint};
pub use ggml_sampling::{Constraint, Logprobs, Sample, Sampler, SamplingOptions, Unset};
pub use message::{Message, Prompt, Role, TemplateOptions};
pub use reply::{Delta, ReplyDecoder};
pub use tokenizer::{Tokenizer, WordPiece};
pub use tool::{CallDelta, Tool, ToolCall, ToolChoice};
