//! Ops that the caller writes.

use std::sync::Arc;

use super::{Graph, Tensor};
use crate::error::require;
use crate::ir::Op;
use crate::kernels::{Custom, Kernel, MAX_OPERANDS};

impl<'g> Graph<'g> {
    /// An op of your own, on the CPU's threads, with a result of `shape`. A session on a GPU copies to the host and back.
    ///
    /// `fill(operands, row, out)` is called once for each row of the result, in any order. It gets all the values of up
    /// to eight operands, in row-major order, and `out` holds zeros. A panic in it becomes that run's error.
    ///
    /// ```
    /// # let mut session = ggml_rs::Session::new(&ggml_rs::Device::cpu()?)?;
    /// let mut plan = session.plan((), |g, ()| {
    ///     let x = g.constant([2, 3], &[3.0, 1.0, 2.0, 6.0, 5.0, 4.0]);
    ///     let sorted = g.custom("sort", [x], [2, 3], |[x], row, out| {
    ///         out.copy_from_slice(&x[3 * row..][..3]);
    ///         out.sort_by(f32::total_cmp);
    ///     });
    ///     sorted.output()
    /// })?;
    /// let out = plan.run(&mut session, (), |_, _| {})?;
    /// assert_eq!(out.get(*out.io)?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    /// # Ok::<(), ggml_rs::Error>(())
    /// ```
    #[track_caller]
    pub fn custom<const N: usize>(
        self,
        name: &'static str,
        operands: [Tensor<'g>; N],
        shape: impl AsRef<[usize]>,
        fill: impl Fn([&[f32]; N], usize, &mut [f32]) + Send + Sync + 'static,
    ) -> Tensor<'g> {
        let shape = shape.as_ref();
        // Out here, so that what it owns is never dropped while the graph is borrowed.
        let custom = Custom {
            name,
            fill: Arc::new(move |operands, row, out| fill(std::array::from_fn(|at| operands[at]), row, out)),
        };
        self.op(name, operands, None, |r, views| {
            require!(N <= MAX_OPERANDS, "a custom op takes at most {MAX_OPERANDS} operands");
            r.push(Op::Kernel(Kernel::Custom(custom.clone())), views.to_vec(), shape)
        })
    }
}
