//! The sizes that a chat, an engine or an evaluator is made with.

use ggml_rs::DType;

/// The context when none is asked for, unless the model's own is shorter.
pub(crate) const DEFAULT_CONTEXT: usize = 4096;

/// How much memory to set aside for running a model. None of it depends on how much is free.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunOptions {
    /// The most tokens in one sequence, prompt and reply together. `None` is [`Llm::default_context`].
    ///
    /// [`Llm::default_context`]: crate::Llm::default_context
    pub context: Option<usize>,
    /// The tokens in the KV cache that all sequences share. `None` is the context, and less than that is an error.
    pub cache_tokens: Option<usize>,
    /// The most requests in an engine's batch; more wait their turn. The default is 16.
    pub max_sequences: usize,
    /// The most tokens in one step, and so the size of the pieces of a long prompt. The default is 512.
    pub step_tokens: usize,
    /// The type of the keys and values: F32, F16, or Q8_0 for about half of F16's memory. `None` is F16, unless the
    /// weights were asked for in F32.
    pub cache_type: Option<DType>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { context: None, cache_tokens: None, max_sequences: 16, step_tokens: 512, cache_type: None }
    }
}

impl RunOptions {
    /// Sets the context.
    #[must_use]
    pub fn context(self, tokens: impl Into<Option<usize>>) -> Self {
        Self { context: tokens.into(), ..self }
    }

    /// Sets the size of the shared cache.
    #[must_use]
    pub fn cache_tokens(self, tokens: impl Into<Option<usize>>) -> Self {
        Self { cache_tokens: tokens.into(), ..self }
    }

    /// Sets the type of the cache.
    #[must_use]
    pub fn cache_type(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { cache_type: dtype.into(), ..self }
    }

    /// Sets the most requests in a batch.
    #[must_use]
    pub fn max_sequences(self, max_sequences: usize) -> Self {
        Self { max_sequences, ..self }
    }

    /// Sets the most tokens in one step.
    #[must_use]
    pub fn step_tokens(self, step_tokens: usize) -> Self {
        Self { step_tokens, ..self }
    }
}
