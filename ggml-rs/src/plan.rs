//! A graph that is built once and run many times.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::ffi::{self, Received, Scheduler};
use crate::graph::{Recording, StateUse};
use crate::io::InputRule;
use crate::ir::Node;
use crate::passes::{self, Member, Target};
use crate::{Cancel, DeviceKind, Error, Feed, Graph, Outputs, Result, Session};

type Build<K, Io> = Box<dyn for<'g> Fn(Graph<'g>, K) -> Io + Send>;

/// What a [`Plan`] has cost so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanStats {
    /// Graphs built to be run: one for the first run, and one after each change of key or failure.
    pub builds: usize,
    /// The size of the compute buffers, on all devices together.
    pub compute_bytes: usize,
    /// How often a key needed more than was reserved. Zero if the plan was made with the key that needs the most.
    pub growths: usize,
}

/// A graph's recipe and its compute buffer. [`Session::plan`] makes one.
pub struct Plan<K, Io> {
    session: u64,
    build: Build<K, Io>,
    largest: K,
    scheduler: Scheduler,
    live: Option<Live<K, Io>>,
    stats: PlanStats,
}

/// The graph that is allocated now.
struct Live<K, Io> {
    key: K,
    io: Io,
    id: u64,
    inputs: Vec<InputRule>,
    states: Vec<StateUse>,
    results: Vec<Received>,
}

impl<K: Clone + PartialEq, Io> Plan<K, Io> {
    pub(crate) fn new(session: &mut Session, largest: K, build: Build<K, Io>) -> Result<Self> {
        let scheduler = Scheduler::new(session.device().clone(), session.backends()?.clone());
        let mut plan = Self { session: session.id, build, largest, scheduler, live: None, stats: PlanStats::default() };
        plan.reserve(session, plan.largest.clone()).map(|()| plan)
    }

    /// Grows the compute buffer to fit `key` too, for a recipe whose graphs differ in more than their sizes.
    pub fn reserve(&mut self, session: &mut Session, key: K) -> Result<()> {
        self.check_session(session)?;
        self.live = None;
        let (recording, _) = self.compile(session, key)?;
        let reserved = self.scheduler.reserve(&recording.program, &recording.stored);
        self.stats.compute_bytes = self.scheduler.buffer_bytes();
        reserved
    }

    /// Runs the graph for `key`, after `feed` has set every input. With the same key as last time, nothing is rebuilt.
    pub fn run(
        &mut self,
        session: &mut Session,
        key: K,
        feed: impl FnOnce(&mut Feed<'_>, &Io),
    ) -> Result<Outputs<'_, Io>> {
        self.check_session(session)?;
        Cancel::check()?;
        let backends = session.backends()?.clone();
        if !Arc::ptr_eq(&backends, &self.scheduler.backends) {
            (self.live, self.scheduler) = (None, Scheduler::new(session.device().clone(), backends));
            // If there is no longer room for the largest key, there may be for this one.
            let _ = self.reserve(session, self.largest.clone());
        }
        let live = match self.live.take() {
            Some(live) if live.key == key => live,
            earlier => self.rebuild(session, key, earlier.map(|live| live.results).unwrap_or_default())?,
        };
        let live = self.live.insert(live);
        let states = &live.states;
        if states.iter().any(|used| used.state.damaged.load(Ordering::Relaxed)) {
            return Err(Error::Usage("a run failed while writing one of this graph's states: clear it first".into()));
        }

        let mut inputs = Feed::new(live.id, &live.inputs, &mut self.scheduler);
        feed(&mut inputs, &live.io);
        inputs.finish()?;
        self.scheduler.compute(&mut live.results).inspect_err(|error| {
            session.failed = !matches!(error, Error::Cancelled);
            for used in states.iter().filter(|used| used.written) {
                used.state.damaged.store(true, Ordering::Relaxed);
            }
        })?;
        self.scheduler.read_outputs(&mut live.results)?;
        Ok(Outputs::new(&live.io, live.id, &live.results))
    }

    /// How often the plan was built, and how much memory it holds.
    pub fn stats(&self) -> PlanStats {
        self.stats
    }

    fn check_session(&self, session: &Session) -> Result<()> {
        if session.id == self.session {
            Ok(())
        } else {
            Err(Error::Usage("this plan belongs to another session".into()))
        }
    }

    /// Records the graph for `key`, and runs the passes on it.
    fn compile(&self, session: &Session, key: K) -> Result<(Recording, Io)> {
        let (mut recording, io) = Graph::record(session, |graph| (self.build)(graph, key))?;
        let (device, backends) = (session.device(), &self.scheduler.backends);
        let first = backends.position(device.raw).unwrap_or_default();
        let members = backends.devices.iter().enumerate().map(|(at, raw)| {
            let is_cpu = raw.kind == DeviceKind::Cpu;
            Member {
                quirks: if at == first { device.quirks } else { raw.quirks },
                is_cpu,
                isa: device.kernels.filter(|_| is_cpu),
                uses_cuda_kernels: device.allows_cuda_kernels && raw.has_cuda_kernels(),
            }
        });
        let runs = &|program: &_, node: &Node| ffi::runs(backends.devices[node.device], program, node);
        recording.program = passes::run(recording.program, &Target { devices: members.collect(), first, runs })?;
        Ok((recording, io))
    }

    fn rebuild(&mut self, session: &Session, key: K, earlier: Vec<Received>) -> Result<Live<K, Io>> {
        let (Recording { id, program, inputs, stored, states, .. }, io) = self.compile(session, key.clone())?;
        self.scheduler
            .allocate(&program, &stored)
            .inspect_err(|_| self.stats.compute_bytes = self.scheduler.buffer_bytes())?;
        let bytes = self.scheduler.buffer_bytes();
        self.stats.builds += 1;
        self.stats.growths += usize::from(bytes > self.stats.compute_bytes);
        self.stats.compute_bytes = bytes;

        let sizes = program.outputs.iter().map(|&node| program.nodes[node].shape.count());
        let mut earlier = earlier.into_iter();
        let results = sizes.map(|count| Received::new(count, earlier.next())).collect::<Result<_>>()?;
        Ok(Live { key, io, id, inputs, states, results })
    }
}

impl<K, Io> fmt::Debug for Plan<K, Io> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("stats", &self.stats).finish_non_exhaustive()
    }
}
