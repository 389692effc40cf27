//! From phonemes to the model's ids, in pieces that it can take.

use std::collections::BTreeSet;

/// Each symbol in the place of its id. Id 0 pads, and no symbol has the others that are marked `_`.
const TABLE: &str = "_;:,.!?__—…\"()“” \u{303}ʣʥʦʨᵝꭧAI_____O_Q_ST__W_Yᵊabcdef_hijklmnopqrstuvwxyzɑɐɒæ__βɔɕç_ɖðʤə_ɚɛɜ_\
    _ɟ_ɡ______ɥ_ɨɪʝ______ɯɰŋɳɲɴø_ɸθœ__ɹ_ɾɻ_ʁɽʂʃʈʧ_ʊʋ_ʌɣɤ_χʎ___ʒʔ_______ˈˌː___ʰ_ʲ____↓_→↗↘___ᵻ";
pub(crate) const SYMBOLS: usize = 178;
/// The most phonemes in one pass, which has a pad at each end too.
pub(crate) const MAX_PHONEMES: usize = 510;

pub(crate) fn id(symbol: char) -> Option<u32> {
    TABLE.chars().position(|known| known == symbol).filter(|_| symbol != '_').map(|id| id as u32)
}

/// The ids of `phonemes`. Symbols that have none are added to `missing`.
pub(crate) fn ids(phonemes: &str, missing: &mut BTreeSet<char>) -> Vec<u32> {
    let find = |symbol: char| {
        let found = id(if symbol.is_whitespace() { ' ' } else { symbol });
        missing.extend(found.is_none().then_some(symbol));
        found
    };
    phonemes.trim().chars().filter_map(find).collect()
}

/// Whether there is more to `ids` than spaces and punctuation.
pub(crate) fn has_sound(ids: &[u32]) -> bool {
    ids.iter().any(|&known| Some(known) > id(' '))
}

/// Cuts `ids` into pieces of 1 to `most`: after a sentence, else after a clause, else at a space, else anywhere.
pub(crate) fn cut(mut ids: &[u32], most: usize) -> Vec<Vec<u32>> {
    let (mut pieces, space) = (Vec::new(), id(' '));
    while ids.len() > most {
        let spaces = || (1..=most).rev().filter(|&at| Some(ids[at]) == space);
        let after = |marks: &str| spaces().find(|&at| marks.chars().any(|mark| id(mark) == Some(ids[at - 1])));
        let gap = after(".!?…").or_else(|| after(",;:—")).or_else(|| spaces().next());
        pieces.push(ids[..gap.unwrap_or(most)].to_vec());
        ids = &ids[gap.map_or(most, |gap| gap + 1)..];
    }
    pieces.extend((!ids.is_empty()).then(|| ids.to_vec()));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_after_sentences_then_clauses_then_words() {
        let of = |phonemes: &str| ids(phonemes, &mut BTreeSet::new());
        for (whole, most, pieces) in [
            ("a. b, c d e", 9, &["a.", "b, c d e"][..]),
            ("a b, c d e f", 9, &["a b,", "c d e f"]),
            ("ab cd ef", 5, &["ab cd", "ef"]),
            ("abcdef", 4, &["abcd", "ef"]),
            ("a b", 1, &["a", "b"]),
        ] {
            assert_eq!(cut(&of(whole), most), pieces.iter().map(|piece| of(piece)).collect::<Vec<_>>(), "{whole}");
        }
    }
}
