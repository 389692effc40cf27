//! Counts what was drawn, and holds that against the public ops, which it reads from the library's source.

use std::collections::{BTreeMap, BTreeSet, HashSet};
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
    "delta_rule",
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
    "abs",
    "cos",
    "elu",
    "exp",
    "gelu",
    "graph",
    "log",
    "neg",
    "relu",
    "shape",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "sqrt",
    "square",
    "tanh",
    "count",
    "gelu_tanh",
    "log_softmax",
    "softplus",
];

const VARIANTS: &str = "add by a weight, sub by a weight, mul by a weight, div by a weight, add by a number, \
    sub by a number, mul by a number, div by a number, concat of a weight, matmul by a weight, rope by halves, \
    rope by neighbours, rope of part of a head, rope with divisors, rope with a position scale, rope with a gain, \
    attend with no mask, attend with one mask, attend with a shared mask, attend with a mask for each sequence, \
    attend with shared key heads, attend with one row of a mask, attend with a soft cap, attend with a bias, \
    attend with sinks, rope with YaRN, add with a number first, sub with a number first, mul with a number first, \
    div with a number first, the values of top_k, gather by computed indices, look_up by computed indices, \
    rope by computed indices, take_along_last by computed indices, linear_experts by computed indices, \
    conv1d of a batch, conv2d of a batch, a depthwise convolution, a convolution in groups, \
    interpolate to the nearest, interpolate on a line, interpolate with aligned corners, lstm in reverse, \
    lstm from a state, lstm of a batch";

const BAD_FEEDS: &str = "an unset input, too few values, too many indices, a row written twice, \
    an index past its bound, a query that sees no key";

/// The public methods and operators of `Graph`, `Tensor` and `Index`.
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
        } else if block.starts_with("impl")
            && [" Tensor<", " Graph<", " Index<"].iter().any(|name| block.contains(name))
        {
            let is_operator = block.contains(" for ") && !block.contains("Operand") && !block.contains("fmt::");
            ops.extend(text.strip_prefix(if is_operator { "fn " } else { "pub fn " }).and_then(word));
            // A row of `unary_methods!`.
            ops.extend(word(text).filter(|_| text.contains(" => ") && text.ends_with("\";")));
        }
    }
    ops
}

#[derive(Debug, Default)]
pub struct Agreed {
    /// Within a bound that is small beside their values.
    pub sharp: usize,
    /// After an overflow, a NaN or much rounding, which proves little.
    pub vague: usize,
}

#[derive(Default)]
pub struct Tally {
    pub graphs: usize,
    pub invalid_graphs: usize,
    pub runs: usize,
    pub bad_feeds: usize,
    /// The outputs that agreed, by the op that gave them.
    pub outputs: BTreeMap<&'static str, Agreed>,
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
        let typed = |ops: &'static [&'static str], dtypes: &'static [DType]| {
            ops.iter().flat_map(move |&op| dtypes.iter().map(move |&dtype| Feature(op, Some(dtype))))
        };
        let wanted = plain
            .chain(typed(&["weight", "linear", "linear_experts", "look_up"], DType::WRITABLE))
            .chain(typed(&["state", "write_rows", "attend"], &[DType::F32, DType::F16]));
        let mut gaps: Vec<_> = wanted
            .filter(|feature| !self.valid.contains(feature))
            .map(|feature| format!("valid {feature:?}"))
            .collect();

        let can_refuse = |op: &&str| !ALWAYS_VALID.contains(op) && (*op != "weight" || second_device);
        let refusals = ops.iter().copied().filter(can_refuse).chain(BAD_FEEDS.split(", "));
        gaps.extend(refusals.filter(|name| !self.refused.contains(name)).map(|name| format!("refused `{name}`")));
        let total = self.total();
        gaps.extend((total.vague * 8 > total.sharp).then(|| "enough sharp comparisons".into()));
        let mostly_vague = self.outputs.iter().filter(|(_, agreed)| agreed.vague > agreed.sharp);
        gaps.extend(mostly_vague.map(|(op, agreed)| format!("enough sharp comparisons of `{op}`: {agreed:?}")));
        gaps
    }

    fn total(&self) -> Agreed {
        let sum = |part: fn(&Agreed) -> usize| self.outputs.values().map(part).sum();
        Agreed { sharp: sum(|agreed| agreed.sharp), vague: sum(|agreed| agreed.vague) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { graphs, invalid_graphs, runs, bad_feeds, .. } = self;
        let Agreed { sharp, vague } = self.total();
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
    for op in ALWAYS_VALID
        .iter()
        .chain(&["input", "look_up", "div", "conv1d", "split", "dims", "output", "float", "custom", "lstm"])
    {
        assert!(ops.contains(op), "{op} is not among {ops:?}");
    }
    assert!(
        ["stride", "new", "soft_cap", "fmt", "record", "unary"].iter().all(|other| !ops.contains(other)),
        "{ops:?}"
    );
    assert!(Tally::default().gaps(true).contains(&"refused `weight`".into()));
}
