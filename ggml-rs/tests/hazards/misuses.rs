//! Not a module: `compile.rs` gives this file to rustc. Each marked line must fail, and only for reasons that it
//! names. No other line may fail.

use std::cell::Cell;
use std::thread;

use ggml_rs::*;

type Simple = Plan<(), Output>;

pub fn a_tensor_is_kept_outside_its_closure(session: &mut Session) {
    thread_local!(static KEPT: Cell<Option<Tensor<'static>>> = Cell::new(None));
    let _ = session.plan((), |g, ()| KEPT.set(Some(g.input([2]).1))); // E0521
}

pub fn a_tensor_is_returned_from_its_closure(session: &mut Session) {
    let _ = session.plan((), |g, ()| g.input([2]).1); // lifetime
}

pub fn a_tensor_leaves_its_thread(x: Tensor) {
    thread::scope(|scope| drop(scope.spawn(move || x.shape()))); // E0277
}

pub fn tensors_of_two_graphs_meet<'a, 'b: 'a>(a: Tensor<'a>, b: Tensor<'b>) {
    let _ = a + b; // lifetime
}

pub fn indices_of_another_graph_are_used<'a, 'b: 'a>(x: Tensor<'a>, rows: Index<'b>) {
    let _ = x.gather(rows); // lifetime
}

pub fn results_outlive_the_next_run(session: &mut Session, plan: &mut Simple) -> Result<f32> {
    let first = plan.run(session, (), |_, _| {})?;
    plan.run(session, (), |_, _| {})?; // E0499
    Ok(first.get(*first.io)?[0])
}

pub fn results_outlive_their_plan(session: &mut Session, mut plan: Simple) -> Result<f32> {
    let out = plan.run(session, (), |_, _| {})?;
    let values = out.get(*out.io)?;
    drop(plan); // E0505
    Ok(values[0])
}

pub fn a_feed_outlives_its_run(session: &mut Session, plan: &mut Simple) {
    let mut kept = None;
    let _ = plan.run(session, (), |feed, _| kept = Some(feed)); // E0521
}

pub fn two_threads_run_on_one_session(session: &mut Session, first: &mut Simple, second: &mut Simple) {
    thread::scope(|scope| {
        scope.spawn(|| first.run(session, (), |_, _| {}).is_ok());
        scope.spawn(|| second.run(session, (), |_, _| {}).is_ok()); // E0499 E0524
    });
}

pub fn a_state_is_cleared_during_a_run(session: &mut Session, plan: &mut Simple, state: &State) {
    let _ = plan.run(session, (), |_, _| drop(session.clear(state))); // E0500 E0501
}

/// It would be baked into the graph, and stale in the next run.
pub fn a_value_of_one_step_is_borrowed_by_the_graph(session: &mut Session) {
    let step = [1.0];
    let _ = session.plan((), |g, ()| g.constant([1], &step).output()); // E0373
}

pub fn a_tensor_is_set(feed: &mut Feed, view: Tensor) {
    feed.set(view, &[1.0]); // E0308
}

pub fn an_input_is_set_with_another_type(feed: &mut Feed, ids: Input<u32>) {
    feed.set(ids, &[1.0]); // E0308
}

pub fn a_tensor_is_read<'g>(out: Outputs<()>, x: Tensor<'g>) {
    let _ = out.get(x); // E0308
}

pub fn computed_values_serve_as_indices(x: Tensor) {
    let _ = x.gather(x); // E0308
}

pub fn indices_enter_arithmetic<'g>(x: Tensor<'g>, rows: Index<'g>) {
    let _ = x + rows; // E0277
}

pub fn a_tensor_serves_as_a_mask(x: Tensor) {
    let _ = x.attend(x, x, Some(x), 1.0); // E0308
}

pub fn a_matrix_serves_as_a_tensor(x: Tensor, matrix: &Matrix) {
    let _ = x.matmul(matrix); // E0277
}

pub fn a_matrix_serves_as_a_table<'g>(g: Graph<'g>, matrix: &Matrix, rows: Index<'g>) {
    let _ = g.look_up(matrix, rows); // E0308
}

pub fn a_weight_is_written<'g>(g: Graph<'g>, weight: &Weight, rows: Index<'g>, values: Tensor<'g>) {
    let _ = g.write_rows(weight, rows, values); // E0308
}

pub fn a_weight_was_never_uploaded(g: Graph, tensor: &HostTensor) {
    let _ = g.weight(tensor); // E0308
}
