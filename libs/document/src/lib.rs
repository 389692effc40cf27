//! Reads Markdown, HTML, EPUB and subtitles as a script for a speech model. See docs/documents.md.
//!
//! Each format's reader writes an outline of blocks. A [`Script`] turns those into passages as they are asked for.
//!
//! ```
//! use ggml_document::{Gap, Script, ScriptOptions};
//!
//! let passages: Vec<_> = Script::new("# Rice\nBoil the **water**.", ScriptOptions::default())?.collect();
//! assert_eq!((&*passages[1].text, passages[1].gap), ("Boil the water.", Gap::Heading));
//! # Ok::<(), ggml_common::Error>(())
//! ```

#![forbid(unsafe_code)]

mod code;
mod cut;
mod epub;
mod file;
mod html;
mod inline;
mod left_out;
mod lexicon;
mod lines;
mod markdown;
mod outline;
mod passage;
mod script;
mod source;
mod subtitles;
mod tags;
mod windows;

pub use file::Document;
pub use left_out::LeftOut;
pub use lexicon::Lexicon;
pub use passage::{Chapter, Gap, Passage, Reading};
pub use script::{Script, ScriptOptions, parse_chapters};
