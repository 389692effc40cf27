//! A tensor that owns its memory: the only kind that outlives a graph.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

use ggml_sys as sys;

use super::buffer::Buffer;
use super::context::Context;
use super::exit::Call;
use super::slabs::{Place, Slab};
use super::{caught, refused, rpc};
use crate::dtype::check_shape;
use crate::kernels::Packing;
use crate::memory::grow;
use crate::threads::share_out;
use crate::{DType, Device, DeviceKind, Error, HostTensor, Result};

/// Repacked matrices interleave up to this many rows.
const REPACK_ROWS: usize = 8;

/// Weights that share a buffer each start on one.
const CACHE_LINE: usize = 64;
/// The most rows that a product reads as a group.
const ROW_GROUP: usize = 16;

/// Bytes of a matrix that are worth a thread to pack.
const LEAST_FOR_A_THREAD: usize = 1 << 20;

/// An allocated, initialised tensor.
pub(crate) struct Storage {
    pub(super) tensor: *mut sys::ggml_tensor,
    buffer: Arc<Buffer>,
    _context: Context,
    /// After the buffer, so that a worker stays connected for longer.
    pub(crate) device: Device,
    pub(crate) name: Arc<str>,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// If it is laid out for our own kernels. To ggml it is then only bytes.
    pub(crate) packing: Option<Packing>,
}

// SAFETY: a buffer is tied to no thread.
unsafe impl Send for Storage {}
// SAFETY: the description never changes after `allocate`, which names the tensor so that graph building does not. The
// data changes only for a state, in calls that hold its one session by `&mut`.
unsafe impl Sync for Storage {}

impl Storage {
    pub(crate) fn zeroed(device: &Device, dtype: DType, shape: &[usize], slab: &mut Slab) -> Result<Self> {
        let storage = Self::allocate(device, device.raw.buffer_type()?, Some(slab), "state", dtype, shape, None)?;
        storage.clear()?;
        Ok(storage)
    }

    /// Row-major storage, which any op may read.
    pub(crate) fn constant(device: &Device, tensor: &HostTensor) -> Result<Self> {
        Self::filled(device, device.raw.buffer_type()?, tensor)
    }

    /// Storage for whole products only: it may be rearranged, and may gain rows of zeros to allow that.
    pub(crate) fn matrix(device: &Device, tensor: HostTensor) -> Result<Self> {
        let (name, dtype, rows) = (tensor.name().to_owned(), tensor.dtype(), tensor.shape()[0]);
        if let Some(packing) = device.packing(dtype, [rows, tensor.shape()[1]]) {
            return Self::packed(device, &tensor, packing);
        }
        let shape = [rows.next_multiple_of(REPACK_ROWS), tensor.shape()[1]];
        let Some(kind) = repacking_type(device, dtype, shape)? else { return Self::constant(device, &tensor) };
        let mut bytes = tensor.into_bytes();
        let padded = bytes.len() / rows * shape[0];
        let more = padded - bytes.len();
        grow(&mut bytes, more, &name)?;
        bytes.resize(padded, 0);
        Self::filled(device, kind, &HostTensor::new(name, dtype, shape, bytes)?)
    }

    /// Storage for our own kernels, which can also look rows up in it. `packing` is `device`'s for this matrix, or for
    /// each of this stack.
    pub(crate) fn packed(device: &Device, tensor: &HostTensor, packing: Packing) -> Result<Self> {
        let (kind, name) = (device.raw.buffer_type()?, tensor.name());
        let storage = Self::allocate(device, kind, None, name, tensor.dtype(), tensor.shape(), Some(packing))?;
        // SAFETY: only the CPU has packings, so this is host memory, which nothing else knows of yet.
        let panels = unsafe {
            std::slice::from_raw_parts_mut(
                (*storage.tensor).data.cast::<MaybeUninit<u8>>(),
                sys::ggml_nbytes(storage.tensor),
            )
        };
        // Most of the time goes to the system's first touch of each page, which threads can share.
        let (size, threads) = (packing.panel_bytes(), device.threads().min(panels.len() / LEAST_FOR_A_THREAD).max(1));
        let share = packing.panels().div_ceil(threads) * size;
        let matrices =
            tensor.bytes().chunks(packing.outputs * packing.row_bytes()).zip(panels.chunks_mut(packing.bytes()));
        let parts: Vec<_> =
            matrices.flat_map(|(rows, panels)| rows.chunks(share).zip(panels.chunks_mut(share))).collect();
        share_out(parts.into_iter(), threads, |parts| {
            for (rows, panels) in parts {
                for (rows, panel) in rows.chunks(size).zip(panels.chunks_mut(size)) {
                    panel.fill(MaybeUninit::new(0));
                    // SAFETY: every byte was just written.
                    packing.pack_panel(rows, unsafe {
                        std::slice::from_raw_parts_mut(panel.as_mut_ptr().cast(), panel.len())
                    });
                }
            }
        });
        Ok(storage)
    }

    /// Whether ggml would rearrange a matrix of this type and shape.
    pub(crate) fn is_repacked(device: &Device, dtype: DType, [rows, width]: [usize; 2]) -> Result<bool> {
        Ok(repacking_type(device, dtype, [rows.next_multiple_of(REPACK_ROWS), width])?.is_some())
    }

    pub(crate) fn clear(&self) -> Result<()> {
        let _call = Call::begin()?;
        // SAFETY: only states are cleared, and each is in host memory or has a buffer to itself. Callers hold the only
        // session that may touch it.
        unsafe {
            if self.device.kind() == DeviceKind::Cpu {
                (*self.tensor).data.cast::<u8>().write_bytes(0, sys::ggml_nbytes(self.tensor));
                return Ok(());
            }
            caught("clearing a state", sys::ggml_try_backend_buffer_clear(self.buffer.handle(), 0))?;
        }
        self.device.raw.check_worker()
    }

    fn filled(device: &Device, kind: sys::ggml_backend_buffer_type_t, tensor: &HostTensor) -> Result<Self> {
        let storage = Self::allocate(device, kind, None, tensor.name(), tensor.dtype(), tensor.shape(), None)?;
        let (_call, bytes) = (Call::begin()?, tensor.bytes());
        // SAFETY: a `HostTensor` has exactly the bytes of its shape, so this is one whole upload, as repacking demands.
        unsafe {
            let exception = sys::ggml_try_backend_tensor_set(storage.tensor, bytes.as_ptr().cast(), 0, bytes.len());
            caught("uploading a weight", exception)?;
        }
        device.raw.check_worker().map(|()| storage)
    }

    fn allocate(
        device: &Device,
        kind: sys::ggml_backend_buffer_type_t,
        slab_of_states: Option<&mut Slab>,
        name: &str,
        dtype: DType,
        shape: &[usize],
        packing: Option<Packing>,
    ) -> Result<Self> {
        check_shape(shape)
            .and(dtype.size_of(shape))
            .map_err(|why| Error::tensor(name, format!("is unusable: {why}")))?;
        let (_call, context) = (Call::begin()?, Context::new(1)?);
        // SAFETY: the shape was just checked; `kind` comes from `device`; the place has the size and alignment
        // that it asks for this tensor.
        unsafe {
            let tensor = match packing {
                Some(packing) => {
                    let matrices: usize = shape[..shape.len() - 2].iter().product();
                    let (row, rows) = (packing.panel_bytes() as i64, (matrices * packing.panels()) as i64);
                    sys::ggml_new_tensor_2d(context.raw, sys::GGML_TYPE_I8, row, rows)
                }
                None => context.tensor(dtype.id(), shape),
            };
            sys::ggml_set_name(tensor, c"stored".as_ptr());
            if device.raw.quirks.accepts_any_op && !rpc::fits_protocol(&*tensor) {
                return Err(Error::tensor(name, "takes 4 GiB or more, which is too much to send to a worker"));
            }
            let bytes = sys::ggml_backend_buft_get_alloc_size(kind, tensor);
            let spare_rows = match *shape {
                _ if !device.raw.quirks.reads_past_rows => 0,
                [rows, _] => rows.next_multiple_of(ROW_GROUP) - rows,
                [_, rows, _] if slab_of_states.is_none() => rows.next_multiple_of(ROW_GROUP) - rows,
                _ => 0,
            };
            let spare_values = slab_of_states.as_ref().map_or(0, |_| device.raw.quirks.room_after_values);
            let bytes = bytes + spare_rows * (*tensor).nb[1] + spare_values * size_of::<f32>();
            let bytes = bytes.next_multiple_of(sys::ggml_backend_buft_get_alignment(kind).max(CACHE_LINE));
            let what = format!("`{name}` ({dtype} {shape:?})");
            let Place { buffer, address } = match slab_of_states {
                Some(slab) => Place::for_state(device, kind, bytes, &what, slab)?,
                None => Place::for_weight(device, kind, bytes, &what)?,
            };
            let mut status = sys::GGML_STATUS_FAILED;
            caught(
                "placing a tensor",
                sys::ggml_try_backend_tensor_alloc(buffer.handle(), tensor, address, &mut status),
            )?;
            if status != sys::GGML_STATUS_SUCCESS {
                return Err(refused(format!("placing `{name}`")));
            }
            let (name, shape) = (name.into(), shape.to_vec());
            Ok(Self { tensor, buffer, _context: context, device: device.first(), name, dtype, shape, packing })
        }
    }
}

/// A buffer type that rearranges such a matrix. Uploading one that it cannot would crash, so each is asked first.
fn repacking_type(device: &Device, dtype: DType, shape: [usize; 2]) -> Result<Option<sys::ggml_backend_buffer_type_t>> {
    if dtype.size_of(&shape).is_err() {
        return Ok(None);
    }
    for kind in device.raw.repacking_buffer_types() {
        let (_call, context) = (Call::begin()?, Context::new(3)?);
        // SAFETY: three tensors of checked, matching shapes. The empty buffer only tells the query which kind is meant.
        let accepted = unsafe {
            let empty = Buffer::new(device, kind, 0, "a query")?;
            let matrix = context.tensor(dtype.id(), &shape);
            (*matrix).buffer = empty.handle();
            let x = context.tensor(sys::GGML_TYPE_F32, &[1, shape[1]]);
            device.raw.supports(sys::ggml_mul_mat(context.raw, matrix, x))?
        };
        if accepted {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {} {:?}", self.name, self.dtype, self.shape)
    }
}
