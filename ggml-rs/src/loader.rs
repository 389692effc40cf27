//! From a checkpoint to a device: names, shape checks and quantise-on-load.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use crate::ffi::WeightSlabs;
use crate::footprint::{self, Role, converted_type};
use crate::{Cancel, Checkpoint, DType, Device, Error, Experts, HostTensor, Matrix, Result, Table, Weight};

/// Reads tensors under a name prefix, checks their shapes and uploads them, one at a time.
///
/// A model says what each tensor is for, and that settles its type: see [`Loader::quantize`].
#[derive(Clone)]
pub struct Loader<'c> {
    checkpoint: &'c Checkpoint,
    device: Device,
    prefix: String,
    target: Option<DType>,
    mixture: Rc<BTreeMap<String, DType>>,
    on_progress: Option<&'c dyn Fn(u64, u64)>,
    tally: Rc<Tally>,
    slabs: Arc<WeightSlabs>,
}

/// What the clones of one loader have done together.
#[derive(Default)]
struct Tally {
    bytes_read: Cell<u64>,
    /// Pairs of the type asked for and the type used.
    fallbacks: RefCell<Vec<(DType, DType)>>,
}

impl<'c> Loader<'c> {
    pub(crate) fn new(checkpoint: &'c Checkpoint, device: &Device) -> Self {
        let (mut device, slabs) = (device.clone(), Arc::new(WeightSlabs::expecting(checkpoint.data_bytes())));
        device.weight_slabs = Arc::downgrade(&slabs);
        Self {
            checkpoint,
            device,
            prefix: String::new(),
            target: None,
            mixture: Rc::default(),
            on_progress: None,
            tally: Rc::default(),
            slabs,
        }
    }

    /// Converts matrices to `dtype` and tables to [`DType::finer`]; weights stay F32.
    ///
    /// Rows that do not divide into blocks take [`DType::fitting`], with one warning for each pair of types. Quantised
    /// data is never quantised again, as the errors would add up. `None` converts nothing.
    #[must_use]
    pub fn quantize(&self, dtype: impl Into<Option<DType>>) -> Self {
        Self { target: dtype.into(), ..self.clone() }
    }

    /// Gives these matrices and tables, by their full names, types of their own in place of [`Loader::quantize`]'s.
    #[must_use]
    pub fn mix(&self, types: impl IntoIterator<Item = (String, DType)>) -> Self {
        Self { mixture: Rc::new(types.into_iter().collect()), ..self.clone() }
    }

    /// A loader that gives matrices the finer type of tables, for an output head.
    #[must_use]
    pub fn finer(&self) -> Self {
        self.quantize(self.target.map(DType::finer))
    }

    /// Calls `report` after each tensor, with the bytes read so far and the bytes in the checkpoint.
    #[must_use]
    pub fn on_progress(&self, report: &'c dyn Fn(u64, u64)) -> Self {
        Self { on_progress: Some(report), ..self.clone() }
    }

    /// A loader for the names under `scope`: `at("layers").at(3)` reads `layers.3.*`.
    #[must_use]
    pub fn at(&self, scope: impl Display) -> Self {
        Self { prefix: format!("{}{scope}.", self.prefix), ..self.clone() }
    }

    /// A loader for another device, such as one [member](Device::members) of a group.
    #[must_use]
    pub fn on(&self, device: &Device) -> Self {
        let mut device = device.clone();
        device.weight_slabs = Arc::downgrade(&self.slabs);
        Self { device, ..self.clone() }
    }

    /// Fails, before anything is read, if the weights would not fit on the device. The error names a type that would.
    ///
    /// `role` says what becomes of the tensor with that full name.
    pub fn check_room(&self, role: impl Fn(&str) -> Role) -> Result<()> {
        let needed = self.weight_bytes(&role);
        footprint::check_room(self.checkpoint, &self.device, needed, &role)?;
        self.slabs.expect(needed);
        Ok(())
    }

    /// The bytes that the weights will take, from the checkpoint's header. `role` is as for [`Loader::check_room`].
    pub fn weight_bytes(&self, role: impl Fn(&str) -> Role) -> u64 {
        footprint::weight_bytes(self.checkpoint, self.target, &self.mixture, &role)
    }

    /// The device that tensors go to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The checkpoint that tensors come from.
    pub fn checkpoint(&self) -> &'c Checkpoint {
        self.checkpoint
    }

    /// The stored shape of a tensor, if there is one of that name.
    pub fn shape(&self, name: &str) -> Option<&'c [usize]> {
        self.checkpoint.tensor(&self.full_name(name)).map(|info| &info.shape[..])
    }

    /// Reads a tensor to be rearranged before its upload. Its stored shape may differ from `shape` only by axes of size
    /// one, which GGUF writers drop.
    pub fn read(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<HostTensor> {
        Cancel::check()?;
        let (full_name, shape) = (self.full_name(name), shape.as_ref());
        let long = |size: &&usize| **size != 1;
        if let Some(stored) = self.shape(name).filter(|s| !s.iter().filter(long).eq(shape.iter().filter(long))) {
            let problem =
                format!("in {} has shape {stored:?}, but {shape:?} is expected", self.checkpoint.path().display());
            return Err(Error::tensor(&full_name, problem));
        }
        let tensor = self.checkpoint.read(&full_name)?.reshape(shape)?;
        self.tally.bytes_read.update(|bytes| bytes + tensor.bytes().len() as u64);
        if let Some(report) = self.on_progress {
            report(self.tally.bytes_read.get(), self.checkpoint.data_bytes());
        }
        Ok(tensor)
    }

    /// Loads a bias, a gain or another tensor that stays F32.
    pub fn weight(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<Weight> {
        Weight::new(&self.device, self.read(name, shape)?)
    }

    /// Loads an `[outputs, inputs]` matrix.
    pub fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Matrix> {
        self.upload_matrix(self.read(name, shape)?)
    }

    /// Loads a stack of `[experts, outputs, inputs]` matrices.
    pub fn experts(&self, name: &str, shape: [usize; 3]) -> Result<Experts> {
        Experts::new(&self.device, self.convert(self.read(name, shape)?)?)
    }

    /// Loads a `[rows, width]` embedding table.
    pub fn table(&self, name: &str, shape: [usize; 2]) -> Result<Table> {
        Table::new(&self.device, self.finer().convert(self.read(name, shape)?)?)
    }

    /// Loads a `[rows, width]` embedding table that is also the output head: see [`Table::tied`].
    pub fn tied(&self, name: &str, shape: [usize; 2]) -> Result<(Table, Matrix)> {
        Table::tied(&self.device, self.finer().convert(self.read(name, shape)?)?)
    }

    /// Quantises and uploads a matrix that was read and rearranged.
    pub fn upload_matrix(&self, tensor: HostTensor) -> Result<Matrix> {
        Matrix::new(&self.device, self.convert(tensor)?)
    }

    /// Gives `tensor` the type that a matrix gets. Converting parts before joining them keeps peak memory low.
    pub fn convert(&self, tensor: HostTensor) -> Result<HostTensor> {
        let row = tensor.shape().last().copied().unwrap_or(1);
        let target = self.mixture.get(tensor.name()).copied().or(self.target);
        let used = converted_type(tensor.dtype(), row, target);
        let Some(wanted) = target.filter(|wanted| wanted.fitting(row) == used) else { return Ok(tensor) };
        if used != wanted && !self.tally.fallbacks.borrow().contains(&(wanted, used)) {
            self.tally.fallbacks.borrow_mut().push((wanted, used));
            tracing::warn!("rows of {row} values do not divide into {wanted} blocks, so such tensors use {used}");
        }
        tensor.convert(used, self.device.threads())
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}
