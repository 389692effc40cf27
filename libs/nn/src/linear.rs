//! Linear layers, and the feed-forward layer that is made of them.

use ggml_rs::{Device, Error, HostTensor, Loader, Matrix, Result, Tensor, Weight};

/// PyTorch's `Linear`, or several that share an input.
#[derive(Clone, Debug)]
pub struct Linear(Vec<Product>);

#[derive(Clone, Debug)]
struct Product {
    weight: Matrix,
    bias: Option<Weight>,
    is_wide: bool,
}

impl Product {
    #[track_caller]
    fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let y = if self.is_wide { x.linear_wide(&self.weight) } else { x.linear(&self.weight) };
        let Some(bias) = &self.bias else { return y };
        y + bias
    }
}

impl Linear {
    /// A layer with parts that are already loaded.
    pub fn new(weight: Matrix, bias: Option<Weight>) -> Self {
        Self(vec![Product { weight, bias, is_wide: false }])
    }

    /// The same layer for inputs that may pass the range of F16: see [`Tensor::linear_wide`].
    #[must_use]
    pub fn wide(self) -> Self {
        Self(self.0.into_iter().map(|product| Product { is_wide: true, ..product }).collect())
    }

    /// Loads `weight` of `[outputs, inputs]`, and `bias`.
    pub fn load(loader: &Loader, shape: [usize; 2]) -> Result<Self> {
        Ok(Self::new(loader.matrix("weight", shape)?, Some(loader.weight("bias", [shape[0]])?)))
    }

    /// Layers, each a weight and perhaps a bias, whose outputs lie side by side.
    ///
    /// They take one product, and one more for each change of type: Q4_K_M keeps V finer than Q and K in some layers.
    pub fn fused(
        device: &Device,
        layers: impl IntoIterator<Item = Result<(HostTensor, Option<HostTensor>)>>,
    ) -> Result<Self> {
        let mut groups: Vec<(Vec<HostTensor>, Vec<HostTensor>)> = Vec::new();
        for layer in layers {
            let (weight, bias) = layer?;
            match groups.last_mut() {
                Some((weights, biases))
                    if weights[0].dtype() == weight.dtype() && biases.is_empty() == bias.is_none() =>
                {
                    weights.push(weight);
                    biases.extend(bias);
                }
                _ => groups.push((vec![weight], Vec::from_iter(bias))),
            }
        }
        if groups.is_empty() {
            return Err(Error::Usage("there are no linear layers to fuse".into()));
        }
        let upload = |(weights, biases): (Vec<HostTensor>, Vec<HostTensor>)| {
            let bias = (!biases.is_empty()).then(|| Weight::new(device, HostTensor::concat(biases)?));
            let weight = Matrix::new(device, HostTensor::concat(weights)?)?;
            Ok(Product { weight, bias: bias.transpose()?, is_wide: false })
        };
        groups.into_iter().map(upload).collect::<Result<_>>().map(Self)
    }

    /// The matrices that it multiplies by.
    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.0.iter().map(|product| &product.weight)
    }

    /// `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let mut y = self.0[0].forward(x);
        for product in &self.0[1..] {
            y = y.concat(product.forward(x), -1);
        }
        y
    }

    /// The outputs in consecutive parts of the given widths, without a copy. No part may straddle two products.
    #[track_caller]
    pub fn forward_split<'g, const N: usize>(&self, x: Tensor<'g>, widths: [usize; N]) -> [Tensor<'g>; N] {
        let mut rest = self.0[1..].iter();
        let mut y = self.0[0].forward(x);
        let mut parts = [y; N];
        let mut start = 0;
        for (part, width) in parts.iter_mut().zip(widths) {
            if start == y.dim(-1)
                && let Some(product) = rest.next()
            {
                (y, start) = (product.forward(x), 0);
            }
            let end = start.saturating_add(width);
            (*part, start) = (y.narrow(-1, start..end), end);
        }
        parts
    }
}

/// A layer with no bias.
impl From<Matrix> for Linear {
    fn from(weight: Matrix) -> Self {
        Self::new(weight, None)
    }
}

/// The SwiGLU feed-forward layer: `down(silu(gate(x)) * up(x))`.
#[derive(Clone, Debug)]
pub struct GatedMlp {
    gate_up: Linear,
    down: Linear,
    is_gelu: bool,
}

impl GatedMlp {
    /// `gate_up` gives the gate and then what it gates.
    pub fn new(gate_up: impl Into<Linear>, down: impl Into<Linear>) -> Self {
        Self { gate_up: gate_up.into(), down: down.into(), is_gelu: false }
    }

    /// GeGLU: the same with the tanh form of GELU for SiLU.
    #[must_use]
    pub fn with_gelu(self) -> Self {
        Self { is_gelu: true, ..self }
    }

    /// The same layer for hidden values that may pass the range of F16.
    #[must_use]
    pub fn wide(self) -> Self {
        Self { down: self.down.wide(), ..self }
    }

    /// The matrices that it multiplies by.
    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.gate_up.matrices().chain(self.down.matrices())
    }

    /// `[.., width]` to `[.., width]`.
    #[track_caller]
    pub fn forward<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let outputs: usize = self.gate_up.matrices().map(|matrix| matrix.shape()[0]).sum();
        let [gate, up] = self.gate_up.forward_split(x, [outputs / 2, outputs.div_ceil(2)]);
        self.down.forward(if self.is_gelu { gate.geglu(up) } else { gate.swiglu(up) })
    }
}

/// Joins tensors along their first axis as they are read.
pub fn concat_rows(parts: impl IntoIterator<Item = Result<HostTensor>>) -> Result<HostTensor> {
    HostTensor::concat(parts.into_iter().collect::<Result<Vec<_>>>()?)
}
