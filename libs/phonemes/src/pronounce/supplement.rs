//! Frequent names and loanwords that the lexicon lacks and that spelling does not predict.

use super::spelling::is_vowel;
use crate::Accent;

/// `word=phonemes`, with British vowels and every "r" sounded, so that both accents follow.
const ENTRIES: &str = "
    aaron=ˈɛːɹən abigail=ˈabɪɡAl alicia=əlˈɪʃə amanda=əmˈandə andrea=ˈandɹiə anthony=ˈanθəni barbara=bˈɑːɹbɹə
    brian=bɹˈIən bryan=bɹˈIən carlos=kˈɑːɹlɒs chloe=klˈQi craig=kɹˈAɡ deborah=dˈɛbɹə diana=dIˈanə diane=dIˈan
    diego=diˈAɡQ dylan=dˈɪlən elena=ɛlˈAnə emily=ˈɛmɪli ethan=ˈiːθən evelyn=ˈɛvəlɪn geoffrey=ʤˈɛfɹi ian=ˈiːən
    isabella=ˌɪzəbˈɛlə jacqueline=ʤˈakəlɪn joel=ʤˈQl jonathan=ʤˈɒnəθən jorge=hˈɔːɹhA jose=hQzˈA juan=wˈɑːn
    julie=ʤˈuːli karen=kˈaɹən katherine=kˈaθɹɪn katie=kˈAti keith=kˈiːθ lauren=lˈɔːɹən liam=lˈiːəm lisa=lˈiːsə
    louise=luːˈiːz lucas=lˈuːkəs luis=luːˈiːs maria=məɹˈiːə marie=məɹˈiː maya=mˈIə melissa=məlˈɪsə mia=mˈiːə
    michelle=mɪʃˈɛl miguel=mɪɡˈɛl natalie=nˈatəli nathan=nˈAθən nicole=nɪkˈQl olivia=əlˈɪviə pamela=pˈamələ
    patricia=pətɹˈɪʃə rebecca=ɹɪbˈɛkə renee=ɹənˈA ryan=ɹˈIən samantha=səmˈanθə sean=ʃˈɔːn siobhan=ʃɪvˈɔːn
    sofia=səfˈiːə sophia=səfˈiːə sophie=sˈQfi stephanie=stˈɛfəni susan=sˈuːzən theresa=təɹˈiːsə zoe=zˈQi
    garcia=ɡɑːɹsˈiːə gonzalez=ɡɒnzˈɑːlɛz hernandez=həɹnˈandɛz hughes=hjˈuːz lopez=lˈQpɛz martinez=mɑːɹtˈiːnɛz
    nguyen=wˈɪn o'brien=QbɹˈIən o'neill=Qnˈiːl patel=pətˈɛl perez=pˈɛɹɛz rodriguez=ɹɒdɹˈiːɡɛz sanchez=sˈanʧɛz
    stanford=stˈanfəɹd thompson=tˈɒmpsən
    github=ɡˈɪthˌʌb json=ʤˈAsən nike=nˈIki nvidia=ɛnvˈɪdiə spotify=spˈɒtɪfˌI
    fiance=fiˈɒnsA fiancee=fiˈɒnsA resume/NOUN=ɹˈɛzjuːmˌA houses=hˈWzɪz every=ˈɛvɹi
";

/// The phonemes of a lower-case word, or of a reading like `resume/NOUN`.
pub(crate) fn find(word: &str, accent: Accent) -> Option<String> {
    let phonemes = ENTRIES.split_ascii_whitespace().find_map(|entry| entry.strip_prefix(word)?.strip_prefix('='))?;
    Some(match accent {
        Accent::American => phonemes.replace('a', "æ").replace('ɒ', "ɑ").replace('Q', "O").replace('ː', ""),
        Accent::British => {
            let before_vowel = |i: usize| phonemes[i + 'ɹ'.len_utf8()..].starts_with(|c| is_vowel(c) || c == 'ˈ');
            phonemes.char_indices().filter(|&(i, c)| c != 'ɹ' || before_vowel(i)).map(|(_, c)| c).collect()
        }
    })
}
