//! How tensors as llama.cpp lays them out, which is how models use them, are made from those in a checkpoint.

use std::rc::Rc;

use ggml_rs::{DType, HostTensor, Loader, Result, Role};

/// A tensor's full name and its shape.
pub(crate) type Described = (String, Vec<usize>);

/// The sources are joined along their first axis, rearranged, converted, and cut into the results.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub sources: Vec<Described>,
    /// Under their names in a GGUF.
    pub results: Vec<Described>,
    /// The axis along which the results lie side by side.
    pub axis: usize,
    pub role: Role,
    pub arrange: Option<Rc<dyn Fn(HostTensor) -> Result<HostTensor>>>,
}

impl Recipe {
    /// The results, in the types that `loader` gives them.
    pub(crate) fn make(&self, loader: &Loader) -> Result<Vec<HostTensor>> {
        let sources = self.sources.iter().map(|(name, shape)| loader.read(name, shape));
        let mut whole = ggml_nn::concat_rows(sources)?;
        if let Some(arrange) = &self.arrange {
            whole = arrange(whole)?;
        }
        let sizes: Vec<_> = self.results.iter().map(|(_, shape)| shape[self.axis]).collect();
        let mut shape = self.results[0].1.clone();
        shape[self.axis] = sizes.iter().sum();
        let whole = whole.reshape(shape)?;
        let whole = match self.role {
            Role::Weight => whole.convert(DType::F32, 1)?,
            Role::Table => loader.finer().convert(whole)?,
            _ => loader.convert(whole)?,
        };
        whole.split(self.axis, &sizes)
    }
}

/// Applies `change` to each value.
pub(crate) fn map(tensor: HostTensor, change: fn(f32) -> f32) -> Result<HostTensor> {
    let values: Vec<f32> = tensor.to_f32()?.into_iter().map(change).collect();
    HostTensor::from_f32(tensor.name(), tensor.shape(), &values)
}
