//! Matrices and tables of every type, kept from one graph to the next because quantising is slow. Each depends only on
//! its type and shape, so a seed gives the same graphs whatever ran before it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ggml_rs::{DType, Device, DeviceKind, Experts, HostTensor, Matrix, Session, State, Table, Weight};

use crate::array::Array;
use crate::support::{Rng, host};

/// The same values in each form that a graph can take them.
pub struct Stored {
    pub dtype: DType,
    /// What the stored bytes mean.
    pub values: Array,
    pub weight: Weight,
    pub table: Table,
    /// One that the device may repack, a table's, a tied head, and one for ggml's own kernels.
    pub matrices: [Matrix; 4],
    tensor: HostTensor,
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.values.shape)
    }
}

pub struct Stock {
    pub device: Device,
    /// A state of another session.
    pub foreign_state: State,
    /// A weight on another device, unless the graphs run on the CPU.
    pub foreign_weight: Option<Weight>,
    stored: HashMap<(DType, [usize; 2]), Arc<Stored>>,
}

impl Stock {
    pub fn new(device: &Device) -> Self {
        let foreign_state = Session::new(device).unwrap().state(DType::F32, [1]).unwrap();
        let on_cpu = || Weight::new(&Device::cpu().unwrap(), host("foreign", &Rng(0).array(&[1]))).unwrap();
        let foreign_weight = (device.kind() != DeviceKind::Cpu).then(on_cpu);
        Self { device: device.clone(), foreign_state, foreign_weight, stored: HashMap::new() }
    }

    /// In any type that such rows allow.
    pub fn draw(&mut self, rng: &mut Rng, shape: [usize; 2]) -> Arc<Stored> {
        let (dtype, device) = (rng.pick(DType::WRITABLE).fitting(shape[1]), &self.device);
        let dtype =
            if dtype == DType::F16 { rng.pick(&[DType::F32, DType::F16, DType::F32, DType::BF16]) } else { dtype };
        let make = || {
            let tensor = host("stored", &Rng((shape[0] << 16 | shape[1]) as u64).array(&shape));
            let tensor = tensor.convert(dtype, 1).unwrap();
            let values = Array::from_f32(&shape, &tensor.to_f32().unwrap());
            let (table, head) = Table::tied(device, tensor.clone()).unwrap();
            let stock = Matrix::new(&device.clone().with_stock_kernels(), tensor.clone()).unwrap();
            let matrices = [Matrix::new(device, tensor.clone()).unwrap(), table.as_matrix(), head, stock];
            Arc::new(Stored {
                dtype,
                values,
                weight: Weight::new(device, tensor.clone()).unwrap(),
                table,
                matrices,
                tensor,
            })
        };
        self.stored.entry((dtype, shape)).or_insert_with(make).clone()
    }

    /// A stack, and its matrices as the rows of one.
    pub fn draw_experts(&mut self, rng: &mut Rng, shape: [usize; 3]) -> (Arc<Stored>, Experts) {
        let stored = self.draw(rng, [shape[0] * shape[1], shape[2]]);
        let experts = Experts::new(&self.device, stored.tensor.clone().reshape(shape).unwrap()).unwrap();
        (stored, experts)
    }

    /// Frees everything once it has grown large, which also keeps a GPU's number of buffers down.
    pub fn trim(&mut self) {
        if self.stored.len() > 500 {
            self.stored.clear();
        }
    }
}
