//! Linear layers that share an input, fused into as few products as their types allow.

use ggml_rs::{HostTensor, Loader, Matrix, Result, Tensor, Weight};

use crate::layout::{Linear, stored_name};

/// One product, and one more for each change of type: Q4_K_M keeps some layers' V finer than their Q and K.
#[derive(Debug)]
pub(crate) struct Projection(Vec<(Matrix, Option<Weight>)>);

impl Projection {
    /// Loads the layers `scope.name`.
    pub(crate) fn load(loader: &Loader, scope: &str, layers: &[Linear]) -> Result<Self> {
        let mut groups: Vec<(Vec<HostTensor>, Vec<HostTensor>)> = Vec::new();
        for layer in layers {
            let name = |kind| stored_name(loader.checkpoint(), &format!("{scope}.{}.{kind}", layer.name));
            let weight = loader.convert(loader.read(&name("weight"), layer.shape)?)?;
            let bias = layer.bias.then(|| loader.read(&name("bias"), [layer.shape[0]])).transpose()?;
            match groups.last_mut() {
                Some((weights, biases)) if weights[0].dtype() == weight.dtype() && biases.is_empty() != layer.bias => {
                    weights.push(weight);
                    biases.extend(bias);
                }
                _ => groups.push((vec![weight], Vec::from_iter(bias))),
            }
        }
        let upload = |(weights, biases): (Vec<HostTensor>, Vec<HostTensor>)| {
            let bias = (!biases.is_empty()).then(|| Weight::new(loader.device(), HostTensor::concat(biases)?));
            Ok((Matrix::new(loader.device(), HostTensor::concat(weights)?)?, bias.transpose()?))
        };
        groups.into_iter().map(upload).collect::<Result<_>>().map(Self)
    }

    /// The outputs, cut into parts of the given widths. No part may straddle two stored layers.
    pub(crate) fn forward<'g, const N: usize>(&self, x: Tensor<'g>, widths: [usize; N]) -> [Tensor<'g>; N] {
        let mut products = self.0.iter().map(|(matrix, bias)| {
            let product = x.linear(matrix);
            (bias.as_ref().map_or(product, |bias| product + bias), matrix.shape()[0])
        });
        let (mut product, mut size, mut used) = (x, 0, 0);
        widths.map(|width| {
            if used == size
                && let Some(next) = products.next()
            {
                ((product, size), used) = (next, 0);
            }
            used += width;
            product.narrow(-1, used - width..used)
        })
    }
}
