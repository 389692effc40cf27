//! Runs a vocabulary on the `tokenizers` crate.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Deserialize;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{
    AddedToken, AddedVocabulary, Model, ModelWrapper, NormalizerWrapper, OffsetReferential, OffsetType, PreTokenizer,
    PreTokenizerWrapper,
};

use super::guard::Masks;
use super::pipeline::Pipeline;
use super::vocabulary::{Alphabet, Kind, Token, Vocabulary, check_limits};

/// The unknown token. Only a SentencePiece vocabulary that lacks a byte needs it.
const UNKNOWN: &str = "<unk>";

pub(crate) struct Encoder {
    added: AddedVocabulary,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    model: ModelWrapper,
    pub adds_space: bool,
}

impl Encoder {
    pub(crate) fn bpe(vocabulary: &Vocabulary) -> Result<Self, String> {
        let Vocabulary { tokens, pipeline, alphabet, .. } = vocabulary;
        let is_sentencepiece = *alphabet == Alphabet::SentencePiece;
        Self::new(tokens, pipeline, Kind::is_added, || {
            // BPE does not get the control tokens, so no merge can make one out of a message.
            let mut vocab = vocab_of(tokens, Kind::is_text);
            let is_kept = |[left, right]: &[&str; 2]| {
                [left, right, &*[*left, *right].concat()].iter().all(|text| vocab.contains_key(*text))
            };
            let merges =
                vocabulary.merge_texts().filter(is_kept).map(|[left, right]| (left.into(), right.into())).collect();
            // The cache of words belongs to the thread, and would outlive the model.
            let mut model =
                BPE::builder().cache_capacity(0).byte_fallback(is_sentencepiece).ignore_merges(pipeline.ignore_merges);
            if let Some(id) = vocabulary.added_id(UNKNOWN).filter(|_| is_sentencepiece) {
                vocab.insert(UNKNOWN.into(), id);
                model = model.unk_token(UNKNOWN.into()).fuse_unk(true);
            }
            Ok(model.vocab_and_merges(vocab, merges).build()?.into())
        })
    }

    /// No text gives a control token, except that a word which cannot be spelled gives `unknown`.
    pub(crate) fn wordpiece(
        tokens: &[Token],
        pipeline: &Pipeline,
        unknown: u32,
        max_word_chars: usize,
    ) -> Result<Self, String> {
        Self::new(
            tokens,
            pipeline,
            |kind| kind == Kind::Added,
            || {
                let (mut vocab, name) = (vocab_of(tokens, Kind::is_text), tokens[unknown as usize].text.to_string());
                vocab.insert(name.clone(), unknown);
                let model = WordPiece::builder().vocab(vocab).unk_token(name).max_input_chars_per_word(max_word_chars);
                Ok(model.build()?.into())
            },
        )
    }

    /// Tokens whose kind `is_matched` are found whole, and `model` cuts up the text between them.
    fn new(
        tokens: &[Token],
        pipeline: &Pipeline,
        is_matched: fn(Kind) -> bool,
        model: impl FnOnce() -> tokenizers::Result<ModelWrapper>,
    ) -> Result<Self, String> {
        check_limits(tokens, pipeline)?;
        checked("cannot build the tokeniser", || {
            if pipeline.has("Precompiled") {
                return Err("the Precompiled normaliser is not supported".into());
            }
            let normalizer = Option::deserialize(&pipeline.normalizer)?;
            let pre_tokenizer = Option::deserialize(&pipeline.pre_tokenizer)?;

            // The crate numbers added tokens itself unless a model has them, so a model of only these fixes their ids.
            let ids = BPE::builder().vocab_and_merges(vocab_of(tokens, is_matched), Vec::new()).build()?;
            let added_tokens = (0..).zip(tokens).filter(|(_, token)| is_matched(token.kind)).map(|(id, token)| {
                let flags = pipeline.flags.get(&id).copied().unwrap_or_default();
                let token = AddedToken::from(&*token.text, token.kind == Kind::Control);
                token
                    .single_word(flags.single_word)
                    .lstrip(flags.lstrip)
                    .rstrip(flags.rstrip)
                    .normalized(flags.normalized)
            });
            let mut added = AddedVocabulary::new();
            added.add_tokens::<NormalizerWrapper>(added_tokens, &ids, normalizer.as_ref())?;
            Ok(Self { added, normalizer, pre_tokenizer, model: model()?, adds_space: pipeline.adds_space() })
        })
    }

    /// Encodes with no BOS. `masks` come off once the added tokens have been matched.
    pub(crate) fn encode(&self, text: &str, masks: Option<&Masks>) -> Result<Vec<u32>, String> {
        checked("cannot encode the text", || {
            let mut pieces = self.added.extract_and_normalize(self.normalizer.as_ref(), text);
            if let Some(masks) = masks {
                pieces.normalize(|piece| {
                    piece.map(|c| masks.unmask(c));
                    Ok(())
                })?;
            }
            if let Some(pre_tokenizer) = &self.pre_tokenizer {
                pre_tokenizer.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| self.model.tokenize(piece.get()))?;
            let pieces = pieces.get_splits(OffsetReferential::Normalized, OffsetType::Byte);
            Ok(pieces.into_iter().flat_map(|(_, _, tokens)| tokens.iter().flatten()).map(|token| token.id).collect())
        })
    }
}

fn vocab_of(tokens: &[Token], is_wanted: fn(Kind) -> bool) -> Vocab {
    let wanted = (0..).zip(tokens).filter(|(_, token)| is_wanted(token.kind));
    wanted.map(|(id, token)| (token.text.to_string(), id)).collect()
}

/// The crate asserts things that only a sound file makes true, so its panics become errors too.
fn checked<T>(what: &str, run: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, String> {
    let result = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("its settings are inconsistent".into()));
    result.map_err(|cause| format!("{what}: {cause}"))
}
