//! What the normaliser makes of written text, against what a person would read aloud.

use ggml_phonemes::{Accent, Phonemizer, normalize};

/// Capitals matter only in single letters, where they tell "A" from "a".
fn check(accent: Accent, cases: &[(&str, &str)]) {
    let fold = |text: &str| -> Vec<String> {
        text.split(' ').map(|word| if word.len() > 1 { word.to_lowercase() } else { word.to_owned() }).collect()
    };
    let wrong: Vec<String> = cases
        .iter()
        .map(|(written, expected)| (written, expected, normalize(written, accent)))
        .filter(|(_, expected, found)| fold(expected) != fold(found))
        .map(|(written, expected, found)| format!("{written:?}: expected {expected:?}, found {found:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn numbers() {
    check(
        Accent::American,
        &[
            ("0", "zero"),
            ("105", "one hundred five"),
            ("1,234,567", "one million two hundred thirty four thousand five hundred sixty seven"),
            ("1,2,3", "one, two, three"),
            ("5000000000", "five billion"),
            ("12345678901", "one two three four five six seven eight nine zero one"),
            ("007", "zero zero seven"),
            ("3.14", "three point one four"),
            ("about .5", "about point five"),
            ("-7", "minus seven"),
            ("−0.5", "minus zero point five"),
            ("COVID-19", "covid nineteen"),
            ("1st, 22nd, 12th, 30th", "first, twenty second, twelfth, thirtieth"),
            ("3/4", "three quarters"),
            ("2 1/2", "two and a half"),
            ("1½", "one and a half"),
            ("⅔", "two thirds"),
            ("open 24/7", "open twenty four seven"),
            ("10-20", "ten to twenty"),
            ("500–1000", "five hundred to one thousand"),
            ("16:9", "sixteen to nine"),
            ("10k", "ten thousand"),
            ("1.5M users", "one point five million users"),
            ("4x4", "four by four"),
            ("1250 items", "one thousand two hundred fifty items"),
            ("He said no. 5 left.", "He said no. five left."),
            ("World War II", "World War two"),
            ("Henry VIII", "Henry the eighth"),
            ("Henry V won", "Henry the fifth won"),
            ("I told Mary I would", "I told Mary I would"),
            ("Super Bowl LVIII", "Super Bowl fifty eight"),
            ("Vol. IX", "volume nine"),
            ("(iv) Wait", "four, Wait"),
            ("3/8ths", "three eighths"),
            ("2,000,000,000,000,000", "two quadrillion"),
            ("1920x1080", "nineteen twenty by ten eighty"),
            ("F-16s", "F sixteens"),
        ],
    );
    check(Accent::British, &[("105", "one hundred and five"), ("3,001", "three thousand and one")]);
}

#[test]
fn years_and_dates() {
    check(
        Accent::American,
        &[
            ("1987", "nineteen eighty seven"),
            ("1900", "nineteen hundred"),
            ("1905", "nineteen oh five"),
            ("2007", "two thousand seven"),
            ("1914-1918", "nineteen fourteen to nineteen eighteen"),
            ("the 1980s", "the nineteen eighties"),
            ("the ’90s", "the nineties"),
            ("2024-03-15", "March fifteenth, twenty twenty four"),
            ("3/4/2021", "March fourth, twenty twenty one"),
            ("25/12/99", "December twenty fifth, ninety nine"),
            ("Jan. 3, 1999", "January third, nineteen ninety nine"),
            ("in her 30s", "in her thirties"),
            ("May 2020", "May twenty twenty"),
            ("June 5-7", "June fifth to seventh"),
            ("due oct. 9", "due October ninth"),
            ("NOV 2ND", "November second"),
            ("8-Feb-1999", "the eighth of February nineteen ninety nine"),
            ("Sat. 3 May", "Saturday the third of May"),
            ("6 may 1970", "the sixth of May nineteen seventy"),
            ("all 6 may go", "all six may go"),
            ("we march 10 miles", "we march ten miles"),
            ("3Q24", "the third quarter of twenty four"),
        ],
    );
    check(
        Accent::British,
        &[
            ("3/4/2021", "the third of April twenty twenty one"),
            ("on 15 March 2024", "on the fifteenth of March twenty twenty four"),
            ("the 1st of May", "the first of May"),
            ("2024-03-15T09:30:00Z", "the fifteenth of March twenty twenty four at nine thirty U T C"),
        ],
    );
}

#[test]
fn times() {
    check(
        Accent::British,
        &[
            ("7:45", "seven forty five"),
            ("9:05 am", "nine oh five A M"),
            ("at 3 p.m. today", "at three P M today"),
            ("7.30pm", "seven thirty P M"),
            ("10:00", "ten o'clock"),
            ("18:00", "eighteen hundred"),
            ("9am-5pm", "nine A M to five P M"),
            ("at 12:30:15", "at twelve thirty and fifteen seconds"),
            ("in 2:03:59", "in two hours three minutes and fifty nine seconds"),
            ("0:01:00", "one minute"),
        ],
    );
}

#[test]
fn money() {
    check(
        Accent::American,
        &[
            ("$1", "one dollar"),
            ("$4.50", "four dollars and fifty cents"),
            ("$0.99", "ninety nine cents"),
            ("$20.00", "twenty dollars"),
            ("£1.01", "one pound and one penny"),
            ("$3.5 million", "three point five million dollars"),
            ("€2bn", "two billion euros"),
            ("20 €", "twenty euros"),
            ("¥500", "five hundred yen"),
            ("$5-$10", "five to ten dollars"),
            ("$2 Million", "two million dollars"),
            ("$2-BILLION", "two billion dollars"),
            ("₹5 crore", "five crore rupees"),
            ("$1.50-$2.50", "one dollar and fifty cents to two dollars and fifty cents"),
            ("$5-€10", "five dollars to ten euros"),
            ("-$8", "minus eight dollars"),
            ("$9/month", "nine dollars per month"),
            ("€80/wk", "eighty euros per week"),
            ("$7.5", "seven dollars and fifty cents"),
            ("a $5 bill", "a five dollar bill"),
            ("A$3", "three Australian dollars"),
            ("50p", "fifty pence"),
            ("the $ key", "the dollar key"),
        ],
    );
}

#[test]
fn units_and_signs() {
    check(
        Accent::American,
        &[
            ("1 kg", "one kilogram"),
            ("2.5kg", "two point five kilograms"),
            ("90 km/h", "ninety kilometers per hour"),
            ("-5°C", "minus five degrees Celsius"),
            ("20 ℃", "twenty degrees Celsius"),
            ("512 MB", "five hundred twelve megabytes"),
            ("40 m²", "forty square meters"),
            ("6 ft", "six feet"),
            ("wait 30s", "wait thirty seconds"),
            ("5'11\"", "five feet eleven inches"),
            ("a 5-km run", "a five kilometer run"),
            ("5 men", "five men"),
            ("10-15%", "ten to fifteen percent"),
            ("R&D", "R and D"),
            ("2 + 2 = 4", "two plus two equals four"),
            ("5 - 3 = 2", "five minus three equals two"),
            ("3 × 4", "three times four"),
            ("10⁶", "ten to the power of six"),
            ("#1", "number one"),
            ("C++ and C#", "C plus plus and C sharp"),
            ("2π", "two pi"),
        ],
    );
}

#[test]
fn units_by_prefix_case_and_context() {
    check(
        Accent::American,
        &[
            ("3 TWh", "three terawatt hours"),
            ("100 nF", "one hundred nanofarads"),
            ("5.5 mmol/L", "five point five millimoles per liter"),
            ("760 mmHg", "seven hundred sixty millimeters of mercury"),
            ("20KG at 5 MPH", "twenty kilograms at five miles per hour"),
            ("5 Cal State teams", "five Cal State teams"),
            ("60 m2", "sixty square meters"),
            ("a 5 km run", "a five kilometer run"),
            ("2 mg/kg/day", "two milligrams per kilogram per day"),
            ("6 L/100 km", "six liters per one hundred kilometers"),
            ("98.6F", "ninety eight point six degrees Fahrenheit"),
            ("3 m x 4 m", "three meters by four meters"),
            ("one MP said", "one M P said"),
            ("ten km per kg", "ten kilometers per kilogram"),
            ("the fuse blows at 13 A", "the fuse blows at thirteen amperes"),
            ("seat 13A", "seat thirteen A"),
            ("bake at 180 C", "bake at one hundred eighty degrees Celsius"),
            ("6 in wide", "six inches wide"),
            ("6 in high school", "six in high school"),
        ],
    );
}

#[test]
fn phone_numbers_and_codes() {
    check(
        Accent::American,
        &[
            ("(415)-555-0187", "four one five, five five five, zero one eight seven"),
            ("1-888-PLUMBER", "one, eight eight eight, plumber"),
            ("800-555-0187 x12", "eight hundred, five five five, zero one eight seven, extension one two"),
            ("555-0187 24 hours", "five five five, zero one eight seven twenty four hours"),
            ("phone 555 0187", "phone five five five, zero one eight seven"),
            ("078-05-1120", "zero seven eight, zero five, one one two zero"),
            ("your code is 4821", "your code is four eight two one"),
            ("the war ending in 1945", "the war ending in nineteen forty five"),
            ("10.0.0.21", "one zero dot zero dot zero dot two one"),
            ("501(c)(3)", "five oh one C three"),
        ],
    );
}

#[test]
fn postal_addresses() {
    check(
        Accent::American,
        &[
            ("350 W 42nd St", "three fifty West forty second Street"),
            ("1205 Oak Ln, Austin, TX 78701", "twelve oh five Oak Lane, Austin, Texas seven eight seven zero one"),
            ("Miami, Fla., is hot", "Miami, Florida, is hot"),
            ("Jane Lee, MD", "Jane Lee, M D"),
            ("250 Wall Street banks", "two hundred fifty Wall Street banks"),
        ],
    );
}

#[test]
fn citation_marks_are_silent() {
    check(
        Accent::American,
        &[
            ("It floats [2, 5-7].", "It floats."),
            ("It floats,[1][2] they say.[citation needed]", "It floats, they say."),
            ("It floats[^why] well", "It floats well"),
            ("It floats,³ and sinks¹² too†", "It floats, and sinks too"),
            ("see [4] first", "see, four, first"),
            ("x = [1, 2]", "X equals, one, two,"),
            ("within [0, 1]", "within, zero, one,"),
            ("x² and 9 miles²", "X squared and nine miles squared"),
        ],
    );
}

#[test]
fn words_broken_across_lines() {
    check(
        Accent::American,
        &[
            ("a won-\nderful Dec-\r\nlaration", "a wonderful Declaration"),
            ("under\u{ad}\nstand", "understand"),
            ("Mont-\ngomery's", "Montgomery's"),
            ("compli- cated", "complicated"),
            ("one-\nsided", "one sided"),
            ("Anglo-\nFrench", "Anglo French"),
            ("pre-\nand post", "pre and post"),
        ],
    );
}

#[test]
fn capitals() {
    check(
        Accent::American,
        &[
            ("MRS. DAY MET PROF. HILL", "Missus Day met Professor Hill"),
            ("an MR scan in MS Word", "an M R scan in M S Word"),
            ("HELP! IT HURTS", "help! it hurts"),
            ("THE US ARMY CALLED US", "the U S army called us"),
            ("NASA, WHO, IBM", "nasa, W H O, I B M"),
            ("a PoC for the fbi", "a P O C for the F B I"),
            ("gzip", "G zip"),
        ],
    );
}

#[test]
fn a_dash_as_minus() {
    check(
        Accent::American,
        &[
            ("5-3=2", "five minus three equals two"),
            ("10-2-3=5", "ten minus two minus three equals five"),
            ("2=5-3", "two equals five minus three"),
            ("x-y=2", "X minus Y equals two"),
            ("n-1", "N minus one"),
            ("$5-$3=$2", "five dollars minus three dollars equals two dollars"),
            ("1e-5", "one E minus five"),
            ("2.5E-10", "two point five E minus ten"),
            ("UTC-5", "U T C minus five"),
            ("GMT+05:30", "G M T plus five thirty"),
            ("2024-03-15T09:30-05:00", "March fifteenth, twenty twenty four at nine thirty U T C minus five"),
            ("-₹5", "minus five rupees"),
            ("$-5", "minus five dollars"),
            ("F-16", "F sixteen"),
            ("1-5 = poor", "one to five equals poor"),
        ],
    );
}

#[test]
fn a_dash_as_to() {
    check(
        Accent::American,
        &[
            ("10%-20%", "ten percent to twenty percent"),
            ("5kg-10kg", "five kilograms to ten kilograms"),
            ("5 kg – 10 kg", "five kilograms to ten kilograms"),
            ("10°-20°", "ten degrees to twenty degrees"),
            ("1st-3rd", "first to third"),
            ("1/2-3/4", "one half to three quarters"),
            ("1980s-1990s", "nineteen eighties to nineteen nineties"),
            ("Mon-Fri", "Monday to Friday"),
            ("Sat–Sun", "Saturday to Sunday"),
            ("Mon-Wed-Fri", "Monday, Wednesday, Friday"),
            ("Sun - May I go", "Sun, May I go"),
            ("Jan-Mar", "January to March"),
            ("May 1st-June 2nd", "May first to June second"),
            ("May 2020 - June 2021", "May twenty twenty to June twenty twenty one"),
            ("2020-present", "twenty twenty to present"),
            ("9am-noon", "nine A M to noon"),
            ("A-Z", "A to Z"),
            ("1-2-3", "one two three"),
            ("up 10% - 20 agreed", "up ten percent, twenty agreed"),
        ],
    );
}

#[test]
fn feet_and_inches() {
    check(
        Accent::American,
        &[
            ("a 12\" pizza", "a twelve inch pizza"),
            ("5'10\"", "five feet ten inches"),
            ("5′10″", "five feet ten inches"),
            ("5’10” tall", "five feet ten inches tall"),
            ("the '90s, 5' of rope", "the nineties, five feet of rope"),
            ("6' tall", "six feet tall"),
            ("8\"x10\"", "eight inches by ten inches"),
            ("\"a 12\" pizza\"", "a twelve inch pizza"),
            ("\"I am 12\" he said", "I am twelve he said"),
            ("'route 66' and \"7\"", "route sixty six and seven"),
            ("40°26'46\"", "forty degrees twenty six minutes forty six seconds"),
        ],
    );
}

#[test]
fn grouped_digits() {
    check(
        Accent::American,
        &[
            ("10 000 people", "ten thousand people"),
            ("about 12 500", "about twelve thousand five hundred"),
            ("12\u{202f}500", "twelve thousand five hundred"),
            ("$1 500 000", "one million five hundred thousand dollars"),
            ("₹1,00,000", "one hundred thousand rupees"),
            ("12,34,567", "one million two hundred thirty four thousand five hundred sixty seven"),
            ("1,000,2,500", "one thousand, two thousand five hundred"),
            ("25,50,100", "twenty five, fifty, one hundred"),
            ("rooms 101 102", "rooms one hundred one one hundred two"),
            ("on day 2 500 came", "on day two five hundred came"),
            ("in 2019 100 left", "in twenty nineteen one hundred left"),
        ],
    );
}

#[test]
fn numbers_known_by_their_neighbours() {
    check(
        Accent::American,
        &[
            ("on 12/25", "on December twenty fifth"),
            ("due 3/4.", "due March fourth."),
            ("from 12/25-12/31", "from December twenty fifth to December thirty first"),
            ("on 3/4 of them", "on three quarters of them"),
            ("cut by 1/2", "cut by one half"),
            ("Call 911", "Call nine one one"),
            ("she dialled 999 twice", "she dialled nine nine nine twice"),
            ("a 911 call", "a nine one one call"),
            ("call 200 people", "call two hundred people"),
            ("911 cars", "nine hundred eleven cars"),
            ("Nº 5", "number five"),
            ("n°5", "number five"),
            ("№ 5", "number five"),
        ],
    );
}

#[test]
fn the_wording_is_chosen_apart_from_the_accent() {
    let british = Phonemizer::new(Accent::British);
    let mixed = british.clone().with_wording(Accent::American);
    let said = |phonemizer: &Phonemizer, text| {
        let spoken = phonemizer.phonemize(text);
        let sentences = spoken.sentences.iter().map(|s| [s.text().to_owned(), s.espeak_ipa(), s.misaki().to_owned()]);
        (Vec::from_iter(sentences), spoken.warnings)
    };
    assert_eq!(said(&mixed, "12/11/2024"), said(&british, "December eleventh, twenty twenty four"));
    for text in ["Go", "5 km", "2 m", "3 L", "4 ml", "6 cm"] {
        let ipa = |phonemizer: &Phonemizer| phonemizer.phonemize(text).sentences[0].espeak_ipa();
        assert_eq!(ipa(&mixed), ipa(&british), "{text}");
    }
}

#[test]
fn addresses() {
    check(
        Accent::American,
        &[
            ("https://example.com/docs.", "H T T P S colon slash slash example dot com slash docs."),
            ("www.example.org", "W W W dot example dot org"),
            ("jane_doe@example.com", "jane underscore doe at example dot com"),
            ("(212) 555-0123", "two one two, five five five, zero one two three"),
            ("+44 20 7946 0958", "plus four four, two zero, seven nine four six, zero nine five eight"),
            ("v2.10.3", "version two point ten point three"),
            ("notes.txt", "notes dot T X T"),
        ],
    );
}

#[test]
fn words() {
    check(
        Accent::American,
        &[
            ("Dr. Lee and Mrs. Day", "Doctor Lee and Missus Day"),
            ("St. John lives on Elm St.", "Saint John lives on Elm Street."),
            ("pens, e.g. these, etc.", "pens, for example these, et cetera."),
            ("No. 5", "number five"),
            ("J. A. Smith", "J A Smith"),
            ("the U.S. Army", "the U S Army"),
            ("the FBI and NASA", "the F B I and NASA"),
            ("the US and the UK", "the U S and the U K"),
            ("two PDFs", "two P D Fs"),
            ("DO NOT TOUCH IT", "do not touch it"),
            ("A plan: plan A", "a plan: plan A"),
            ("parseHTMLFile", "parse H T M L File"),
            ("snake_case", "snake case"),
            ("MP3", "M P three"),
        ],
    );
}

#[test]
fn characters_and_punctuation() {
    check(
        Accent::American,
        &[
            ("café naïve", "cafe naive"),
            ("cafe\u{301} nai\u{308}ve", "cafe naive"),
            ("Straße Øresund Łódź", "Strasse Oresund Lodz"),
            ("\u{feff}ﬁne\tday\r\n", "fine day"),
            ("one\rline\r\rNext", "one line Next"),
            ("x ≮ y ≰ z", "X not less than Y not less than or equal to Z"),
            ("x =\u{338} y >\u{338} z", "X not equal to Y not greater than Z"),
            ("soft\u{ad}ware", "software"),
            ("“Don’t,” she said", "Don't, she said"),
            ("wait—no", "wait, no"),
            ("well… maybe", "well, maybe"),
            ("tea (green) please", "tea, green, please"),
            ("## A **bold** move?!", "a bold move?"),
        ],
    );
}

/// `GGML_NEMO` names the folder of NeMo-text-processing's English cases, in which each line is `written~spoken`.
#[test]
#[ignore = "needs NeMo-text-processing's test cases"]
fn nemo_s_cases() {
    let letters = |text: &str| -> String {
        let words = text.to_ascii_lowercase().replace('\'', "");
        let words = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| *word != "and");
        words.map(|word| if word == "oh" { "zero" } else { word }).collect()
    };
    let (mut right, mut all) = (0, 0);
    for entry in std::fs::read_dir(std::env::var_os("GGML_NEMO").expect("GGML_NEMO")).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if ["punctuation", "special_text", "normalize_with_audio"].iter().any(|kind| name.contains(kind)) {
            continue;
        }
        let cases = std::fs::read_to_string(entry.path()).unwrap();
        let cases = cases.lines().filter_map(|line| line.split_once('~'));
        for (written, spoken) in cases.filter(|(_, spoken)| !letters(spoken).is_empty()) {
            let ours = normalize(written, Accent::American);
            all += 1;
            match letters(&ours) == letters(spoken) {
                true => right += 1,
                false => println!("{written}: {ours}, for {spoken}"),
            }
        }
    }
    println!("{right} of {all}");
    assert!(all > 0 && right * 100 >= all * 85);
}
