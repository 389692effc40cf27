//! For each line of standard input, prints its words, misaki's notation and espeak-ng's, with tabs between them and
//! ` | ` between sentences.
//!
//! ```text
//! echo "Dr. Lee lives here." | cargo run -p ggml-phonemes --example phonemize -- british
//! ```

use std::error::Error;
use std::io::{self, Write};

use ggml_phonemes::{Accent, Phonemizer, Sentence};

fn main() -> Result<(), Box<dyn Error>> {
    let phonemizer = Phonemizer::new(match std::env::args().nth(1).as_deref() {
        Some("british") => Accent::British,
        Some("american") => Accent::American,
        _ => return Err("usage: phonemize british|american".into()),
    });
    for line in io::stdin().lines() {
        let sentences = phonemizer.phonemize(&line?).sentences;
        let column = |part: fn(&Sentence) -> String| sentences.iter().map(part).collect::<Vec<_>>().join(" | ");
        let columns = [column(|s| s.text().into()), column(|s| s.misaki().into()), column(Sentence::espeak_ipa)];
        writeln!(io::stdout(), "{}", columns.join("\t"))?;
    }
    Ok(())
}
