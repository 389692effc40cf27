//! A graph's inputs: how each is declared, what a run feeds it, and how that can be spoilt.

use ggml_rs::{Feed, Graph, Index, Input, Mask, Tensor};

use crate::array::Array;
use crate::support::{Rng, visible};

#[derive(Clone, Debug)]
pub enum Source {
    Values(Vec<usize>),
    /// `written` is whether they choose rows to write, and so must be distinct.
    Rows {
        count: usize,
        bound: usize,
        written: bool,
    },
    FixedRows(Vec<u32>),
    /// Indices that a step computes.
    Computed {
        shape: Vec<usize>,
        bound: usize,
    },
    Mask([usize; 3]),
}

/// What one run gives a source.
#[derive(Clone, Debug)]
pub enum Data {
    Values(Array),
    Rows(Vec<u32>),
    /// Computed indices that the device may have chosen otherwise, at a near tie.
    Guess(Vec<u32>),
    /// The input is not set.
    Nothing,
}

/// A source in a graph.
#[derive(Clone, Copy)]
pub enum Handle<'g> {
    Tensor(Tensor<'g>),
    Index(Index<'g>),
    /// The largest values, and their positions.
    Ranked(Tensor<'g>, Index<'g>),
    Mask(Mask<'g>),
    /// Its step is yet to be built.
    Pending,
}

impl<'g> Handle<'g> {
    pub fn index(self) -> Index<'g> {
        let (Self::Index(index) | Self::Ranked(_, index)) = self else { panic!("the source is no index") };
        index
    }
}

/// Where a source's data goes.
pub enum Socket {
    Values(Input<f32>),
    Rows(Input<u32>),
    Mask(Input<bool>),
    Fixed,
}

impl Source {
    /// The op that declares it, or that reads it as it is computed.
    pub fn op(&self) -> &'static str {
        match self {
            Self::Values(_) => "input",
            Self::Rows { .. } => "indices",
            Self::FixedRows(_) => "constant_indices",
            Self::Computed { .. } => "float",
            Self::Mask(_) => "mask",
        }
    }

    /// The number of indices, and a number that all lie below.
    pub fn count_and_bound(&self) -> Option<(usize, usize)> {
        match self {
            Self::Rows { count, bound, .. } => Some((*count, *bound)),
            Self::FixedRows(rows) => Some((rows.len(), *rows.iter().max()? as usize + 1)),
            Self::Computed { shape, bound } => Some((shape.iter().product(), *bound)),
            _ => None,
        }
    }

    pub fn index_shape(&self) -> Vec<usize> {
        match self {
            Self::Computed { shape, .. } => shape.clone(),
            _ => vec![self.count_and_bound().expect("the source is no index").0],
        }
    }

    pub fn declare<'g>(&self, g: Graph<'g>) -> (Socket, Handle<'g>) {
        match self {
            Self::Values(shape) => {
                let (input, tensor) = g.input(shape);
                (Socket::Values(input), Handle::Tensor(tensor))
            }
            Self::Rows { count, bound, .. } => {
                let (input, index) = g.indices(*count, *bound);
                (Socket::Rows(input), Handle::Index(index))
            }
            Self::FixedRows(rows) => (Socket::Fixed, Handle::Index(g.constant_indices(rows.iter().copied()))),
            Self::Computed { .. } => (Socket::Fixed, Handle::Pending),
            Self::Mask(shape) => {
                let (input, mask) = g.mask(*shape);
                (Socket::Mask(input), Handle::Mask(mask))
            }
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> Data {
        match *self {
            Self::Values(ref shape) => Data::Values(rng.array(shape)),
            Self::Rows { count, bound, written } => Data::Rows(rows(rng, count, bound, written)),
            Self::FixedRows(ref rows) => Data::Rows(rows.clone()),
            Self::Computed { .. } => Data::Nothing,
            Self::Mask(shape) => Data::Values(rng.mask(shape)),
        }
    }

    /// Makes `data` wrong, if this source can be fed wrongly. Gives the fault, and words that its error must have.
    pub fn spoil(&self, data: &mut Data, rng: &mut Rng) -> Option<(&'static str, &'static str)> {
        match (self, &mut *data, rng.below(5)) {
            (Self::FixedRows(_) | Self::Computed { .. }, ..) => None,
            (.., 0) => {
                *data = Data::Nothing;
                Some(("an unset input", "was not set"))
            }
            (_, Data::Values(values), 1) => values.data.pop().map(|_| ("too few values", "values, not")),
            (_, Data::Rows(rows), 1) => {
                rows.push(0);
                Some(("too many indices", "values, not"))
            }
            (Self::Rows { written: true, count: 2.., .. }, Data::Rows(rows), 2 | 3) => {
                rows[0] = rows[rng.range(1..rows.len())];
                Some(("a row written twice", "written twice"))
            }
            (Self::Rows { count, bound, .. }, Data::Rows(rows), _) => {
                rows[rng.below(*count)] = rng.pick(&[*bound as u32, u32::MAX]);
                Some(("an index past its bound", "is not below"))
            }
            (Self::Mask([batch, queries, keys]), Data::Values(mask), _) => {
                mask.data[rng.below(batch * queries) * keys..][..*keys].fill(0.0);
                Some(("a query that sees no key", "hides every key"))
            }
            _ => None,
        }
    }
}

/// If `distinct`, they are so while there are enough.
pub fn rows(rng: &mut Rng, count: usize, bound: usize, distinct: bool) -> Vec<u32> {
    if distinct {
        rng.shuffled(bound).into_iter().cycle().take(count).map(|row| row as u32).collect()
    } else {
        (0..count).map(|_| rng.below(bound) as u32).collect()
    }
}

impl Socket {
    pub fn set(&self, feed: &mut Feed, data: &Data) {
        match (self, data) {
            (Self::Values(input), Data::Values(values)) => feed.set(*input, &values.to_f32()),
            (Self::Rows(input), Data::Rows(rows)) => feed.set(*input, rows),
            (Self::Mask(input), Data::Values(mask)) => feed.set(*input, &visible(mask)),
            _ => {}
        }
    }
}
