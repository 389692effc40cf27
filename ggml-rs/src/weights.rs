//! Constant tensors on a device. Each exists only once it is allocated and filled, and clones share the memory.

use std::sync::Arc;

use crate::dtype::check_shape;
use crate::ffi::Storage;
use crate::{DType, Device, Error, HostTensor, Result};

/// An F32 constant that any op can take: a bias, a norm's gain.
#[derive(Clone, Debug)]
pub struct Weight(pub(crate) Arc<Storage>);

impl Weight {
    /// Uploads `tensor`, as F32.
    pub fn new(device: &Device, tensor: HostTensor) -> Result<Self> {
        check_shape(tensor.shape())
            .map_err(|problem| Error::tensor(tensor.name(), format!("is unusable: {problem}")))?;
        Storage::constant(device, &tensor.convert(DType::F32, device.threads())?).map(Arc::new).map(Self)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }
}

/// The `[outputs, inputs]` matrix of a linear layer or a convolution, in any [`DType`].
///
/// It is opaque because the device may rearrange it for speed, after which only a whole product is right.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) storage: Arc<Storage>,
    /// The storage may have more rows, all zeros.
    outputs: usize,
}

impl Matrix {
    /// Uploads `tensor` in its own type, or as F16 if the device cannot multiply by that.
    pub fn new(device: &Device, tensor: HostTensor) -> Result<Self> {
        let [outputs, inputs] = two_axes(&tensor)?;
        let dtype = if device.raw.can_multiply(tensor.dtype(), inputs)? { tensor.dtype() } else { DType::F16 };
        let storage = Storage::matrix(device, tensor.convert(dtype, device.threads())?)?;
        Ok(Self { storage: Arc::new(storage), outputs })
    }

    /// `[outputs, inputs]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.outputs, self.storage.shape[1]]
    }

    /// The type on the device.
    pub fn dtype(&self) -> DType {
        self.storage.dtype
    }
}

/// A stack of `[experts, outputs, inputs]` matrices in any [`DType`], for [`Tensor::linear_experts`](crate::Tensor::linear_experts).
#[derive(Clone, Debug)]
pub struct Experts(pub(crate) Arc<Storage>);

impl Experts {
    /// Metal gives each expert a thread of one threadgroup.
    const MOST: usize = 512;

    /// Uploads `tensor` in its own type, or as F16 if the device cannot multiply by that. It has at most 512 experts.
    pub fn new(device: &Device, tensor: HostTensor) -> Result<Self> {
        let &[..=Self::MOST, outputs, inputs] = tensor.shape() else {
            let problem =
                format!("has shape {:?}, but needs three axes and at most {} experts", tensor.shape(), Self::MOST);
            return Err(Error::tensor(tensor.name(), problem));
        };
        let dtype = if device.raw.can_multiply(tensor.dtype(), inputs)? { tensor.dtype() } else { DType::F16 };
        let tensor = tensor.convert(dtype, device.threads())?;
        let storage = match device.packing(dtype, [outputs, inputs]) {
            Some(packing) => Storage::packed(device, &tensor, packing)?,
            None => Storage::constant(device, &tensor)?,
        };
        Ok(Self(Arc::new(storage)))
    }

    /// `[experts, outputs, inputs]`.
    pub fn shape(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.0.shape[axis])
    }

    /// The type on the device.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }
}

/// A `[rows, width]` embedding table, in any [`DType`].
#[derive(Clone, Debug)]
pub struct Table(pub(crate) Arc<Storage>);

impl Table {
    /// Uploads `tensor` in its own type, or as F16 if the device cannot read rows of that.
    pub fn new(device: &Device, tensor: HostTensor) -> Result<Self> {
        let [_, width] = two_axes(&tensor)?;
        let dtype = if device.raw.can_look_up(tensor.dtype(), width)? { tensor.dtype() } else { DType::F16 };
        Storage::constant(device, &tensor.convert(dtype, device.threads())?).map(Arc::new).map(Self)
    }

    /// `[rows, width]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.0.shape[0], self.0.shape[1]]
    }

    /// The type on the device.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Uploads an embedding that is also the output head. The two share memory, unless ggml's kernels multiply faster by
    /// a rearranged copy.
    pub fn tied(device: &Device, tensor: HostTensor) -> Result<(Self, Matrix)> {
        if let Some(packing) = device.packing(tensor.dtype(), two_axes(&tensor)?) {
            let table = Self(Arc::new(Storage::packed(device, &tensor, packing)?));
            return Ok((table.clone(), table.as_matrix()));
        }
        let repacked = Storage::is_repacked(device, tensor.dtype(), two_axes(&tensor)?)?;
        let copy = repacked.then(|| Matrix::new(device, tensor.clone())).transpose()?;
        let table = Self::new(device, tensor)?;
        let head = copy.unwrap_or_else(|| table.as_matrix());
        Ok((table, head))
    }

    /// The same memory as an output head, for models that tie the two.
    pub fn as_matrix(&self) -> Matrix {
        Matrix { storage: self.0.clone(), outputs: self.0.shape[0] }
    }
}

fn two_axes(tensor: &HostTensor) -> Result<[usize; 2]> {
    let wrong = |_| Error::tensor(tensor.name(), format!("has shape {:?}, but needs two axes", tensor.shape()));
    tensor.shape().try_into().map_err(wrong)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Session;

    #[test]
    fn a_tied_head_multiplies_by_the_tables_rows_and_is_a_copy_only_if_repacked() {
        let own = Device::cpu().unwrap().with_threads(1);
        let devices = [own.clone(), own.with_stock_kernels()];
        // Row `r` is all `r`, which every type stores closely.
        let values: Vec<f32> = (0..12 * 256).map(|index| (index / 256) as f32).collect();
        let dtypes = [DType::F16, DType::Q8_0, DType::Q4_0, DType::Q4_K];
        for (device, dtype) in devices.iter().flat_map(|device| dtypes.map(|dtype| (device.clone(), dtype))) {
            let tensor = HostTensor::from_f32("embedding", [12, 256], &values).unwrap().convert(dtype, 1).unwrap();
            let (table, head) = Table::tied(&device, tensor).unwrap();
            let repacked = table.0.packing.is_none() && Storage::is_repacked(&device, dtype, [12, 256]).unwrap();
            assert_eq!(Arc::ptr_eq(&table.0, &head.storage), !repacked, "{dtype}");

            let mut session = Session::new(&device).unwrap();
            let plan = session.plan((), move |g, ()| g.look_up(&table, g.constant_indices([1])).linear(&head).output());
            let mut plan = plan.unwrap();
            let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
            for (row, product) in outputs.get(*outputs.io).unwrap().iter().enumerate() {
                assert!((product / 256.0 - row as f32).abs() < 0.05, "{dtype}: row {row} gives {product}");
            }
        }
    }
}
