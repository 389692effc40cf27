//! A graph while it is being built: its program, and the inputs, weights and states that go with that.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::error::{Checked, require};
use crate::ffi::{Backends, Storage};
use crate::id::unique_id;
use crate::io::InputRule;
use crate::ir::{Op, Program, Scalar, Stored, View};
use crate::{Error, Session, State};

/// ggml's scheduler takes 20 kB of address space for each tensor.
const MAX_NODES: usize = 50_000;

pub(crate) struct StateUse {
    pub(crate) state: State,
    pub(crate) written: bool,
    /// The node that stands for the state now. Earlier ones name values that have been overwritten.
    current: usize,
}

pub(crate) struct Recording {
    pub(crate) id: u64,
    pub(crate) program: Program,
    pub(crate) inputs: Vec<InputRule>,
    /// By [`Stored::slot`].
    pub(crate) stored: Vec<Arc<Storage>>,
    pub(crate) states: Vec<StateUse>,
    /// The bytes of the constants that the caller gave.
    pub(super) given_bytes: usize,
    /// What each `Tensor` handle stands for.
    pub(super) values: Vec<View>,
    /// The first mistake. Nothing is recorded after it.
    pub(super) error: Option<Error>,
    /// The node of each storage, by its address.
    stored_nodes: HashMap<usize, usize>,
    session: u64,
    backends: Arc<Backends>,
}

impl Recording {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            id: unique_id(),
            program: Program::new(MAX_NODES),
            inputs: Vec::new(),
            stored: Vec::new(),
            states: Vec::new(),
            given_bytes: 0,
            values: Vec::new(),
            error: None,
            stored_nodes: HashMap::new(),
            session: session.id,
            backends: session.backends.clone(),
        }
    }

    /// All of a weight, matrix or table.
    pub(super) fn stored(&mut self, storage: &Arc<Storage>) -> Checked<View> {
        self.storage(storage, false)
    }

    /// All of a state, as it is after the writes so far.
    pub(super) fn state(&mut self, state: &State) -> Checked<View> {
        require!(state.session == self.session, "the state belongs to another session");
        if let Some(used) = self.states.iter().find(|used| Arc::ptr_eq(&used.state.storage, &state.storage)) {
            return Ok(View::whole(used.current, state.shape()));
        }
        let view = self.storage(&state.storage, true)?;
        self.states.push(StateUse { state: state.clone(), written: false, current: view.node });
        Ok(view)
    }

    /// The state that `before` stood for is now `after`.
    pub(super) fn note_write(&mut self, before: View, after: View) {
        if let Some(used) = self.states.iter_mut().find(|used| used.current == before.node) {
            (used.current, used.written) = (after.node, true);
        }
    }

    fn storage(&mut self, storage: &Arc<Storage>, is_state: bool) -> Checked<View> {
        let address = Arc::as_ptr(storage).addr();
        if let Some(&node) = self.stored_nodes.get(&address) {
            return Ok(View::whole(node, &storage.shape));
        }
        let here = &self.backends.device;
        let foreign = || format!("{storage:?} is on {}, and this session on {}", storage.device.name(), here.name());
        let device = self.backends.position(storage.device.raw).filter(|_| here.holds(&storage.device));
        let stored = Stored {
            slot: self.stored.len(),
            name: storage.name.clone(),
            device: device.ok_or_else(foreign)?,
            packing: storage.packing,
            is_state,
        };
        let view = self.push_typed(Op::Stored(stored), vec![], &storage.shape, Scalar::Float(storage.dtype))?;
        self.stored.push(storage.clone());
        self.stored_nodes.insert(address, view.node);
        Ok(view)
    }
}

impl Deref for Recording {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl DerefMut for Recording {
    fn deref_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}
