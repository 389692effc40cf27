//! Counts what was drawn, and holds that against the public ops, which it reads from the library's source.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use ggml_rs::DType;

/// An op, or a way of using one, perhaps with a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Feature(pub &'static str, pub Option<DType>);

macro_rules! modules {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../src/graph/", $name, ".rs")))),+] };
}

const MODULES: &[(&str, &str)] = &modules!(
    "attention",
    "conv",
    "elementwise",
    "custom",
    "lstm",
    "pool",
    "leaves",
    "mod",
    "products",
    "recording",
    "shape",
    "reduce",
    "rope"
);

/// Ops that take any tensor and have no settings. A new op must be drawn invalid too, unless it is listed here.
const ALWAYS_VALID: &[&str] = &[
    "abs", "cos", "elu", "exp", "gelu", "graph", "log", "neg", "relu", "shape", "sigmoid", "silu", "sin", "softmax",
    "sqrt", "square", "tanh",
];

const VARIANTS: &str = "add by a weight, sub by a weight, mul by a weight, div by a weight, add by a number, \
    sub by a number, mul by a number, div by a number, concat of a weight, matmul by a weight, rope by halves, \
    rope by neighbours, rope of part of a head, rope with divisors, rope with a position scale, rope with a gain, \
    attend with no mask, attend with one mask, attend with a shared mask, attend with a mask for each sequence, \
    attend with shared key heads";

const BAD_FEEDS: &str = "an unset input, too few values, too many indices, a row written twice, \
    an index past its bound, a query that sees no key";

/// The public methods and operators of `Graph` and `Tensor`.
fn public_ops() -> BTreeSet<&'static str> {
    let word = |text: &'static str| text.split(|c: char| !c.is_alphanumeric() && c != '_').next();
    let (mut ops, mut block) = (BTreeSet::new(), "");
    for line in MODULES.iter().flat_map(|(_, source)| source.lines()) {
        if let Some(module) = line.strip_prefix("mod ").and_then(word) {
            assert!(MODULES.iter().any(|known| known.0 == module), "add `{module}` to `MODULES`");
        }
        let text = line.trim_start();
        if text.len() == line.len() && !line.is_empty() {
            block = line;
        } else if block.starts_with("operators!") {
            ops.extend(text.split(' ').nth(1).and_then(word));
        } else if block.starts_with("impl") && (block.contains(" Tensor<") || block.contains(" Graph<")) {
            let is_operator = block.contains(" for ") && !block.contains("Operand") && !block.contains("fmt::");
            ops.extend(text.strip_prefix(if is_operator { "fn " } else { "pub fn " }).and_then(word));
            // A row of `unary_methods!`.
            ops.extend(word(text).filter(|_| text.contains(" => ") && text.ends_with("\";")));
        }
    }
    ops
}

#[derive(Default)]
pub struct Tally {
    pub graphs: usize,
    pub invalid_graphs: usize,
    pub runs: usize,
    pub bad_feeds: usize,
    /// Outputs that agreed within a bound that is small beside their values.
    pub sharp: usize,
    /// Outputs that follow an overflow, a NaN or much rounding, and so prove little.
    pub vague: usize,
    /// What the graphs that agreed had.
    pub valid: HashSet<Feature>,
    /// The ops and the bad feeds that were refused as they should be.
    pub refused: HashSet<&'static str>,
}

impl Tally {
    /// What a long run should have met, and did not. `weight` can refuse only where there is a second device.
    pub fn gaps(&self, second_device: bool) -> Vec<String> {
        let ops = public_ops();
        let plain = ops.iter().copied().chain(VARIANTS.split(", ")).map(|name| Feature(name, None));
        let typed = |ops: [&'static str; 3], dtypes: &'static [DType]| {
            ops.into_iter().flat_map(move |op| dtypes.iter().map(move |&dtype| Feature(op, Some(dtype))))
        };
        let wanted = plain
            .chain(typed(["weight", "linear", "look_up"], DType::WRITABLE))
            .chain(typed(["state", "write_rows", "attend"], &[DType::F32, DType::F16]));
        let mut gaps: Vec<_> = wanted
            .filter(|feature| !self.valid.contains(feature))
            .map(|feature| format!("valid {feature:?}"))
            .collect();

        let can_refuse = |op: &&str| !ALWAYS_VALID.contains(op) && (*op != "weight" || second_device);
        let refusals = ops.iter().copied().filter(can_refuse).chain(BAD_FEEDS.split(", "));
        gaps.extend(refusals.filter(|name| !self.refused.contains(name)).map(|name| format!("refused `{name}`")));
        gaps.extend((self.vague * 8 > self.sharp).then(|| "enough sharp comparisons".into()));
        gaps
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { graphs, invalid_graphs, runs, bad_feeds, sharp, vague, .. } = self;
        write!(f, "{graphs} graphs, {invalid_graphs} of them invalid and refused; {runs} runs agreed, ")?;
        write!(
            f,
            "with {sharp} outputs held to a sharp bound and {vague} to a vague one; {bad_feeds} bad feeds refused"
        )
    }
}

#[test]
fn ops_are_found_in_each_form_that_the_source_has() {
    let ops = public_ops();
    for op in ALWAYS_VALID.iter().chain(&["input", "look_up", "div", "conv1d", "split", "dims", "output"]) {
        assert!(ops.contains(op), "{op} is not among {ops:?}");
    }
    assert!(["stride", "new", "count", "fmt", "record", "unary"].iter().all(|other| !ops.contains(other)), "{ops:?}");
    assert!(Tally::default().gaps(true).contains(&"refused `weight`".into()));
}
