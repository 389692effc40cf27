//! Threads share a model, and its parts end in any order.

use std::sync::Barrier;
use std::thread;

use crate::models::{self, finish, run};
use crate::{devices, in_child, strict};

#[test]
fn eight_threads_give_what_one_gives() {
    for case in models::one_of_each() {
        for device in devices() {
            let (model, start) = (case.load(&device).unwrap(), Barrier::new(8));
            let alone = run(&model).unwrap();
            case.assert_right(&alone);
            thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| {
                        start.wait();
                        assert!(run(&model).unwrap() == alone, "{} on {device}", case.name);
                    });
                }
            });
        }
    }
}

#[test]
fn many_threads_may_be_the_first_to_use_a_device() {
    if let Some(child) = in_child("sharing::many_threads_may_be_the_first_to_use_a_device", &[]) {
        return assert!(child.status.success(), "{}: {}", child.status, String::from_utf8_lossy(&child.stderr));
    }
    let (case, start) = (models::llm("llama"), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                case.assert_right(&run(&case.load(&ggml_test_support::device()).unwrap()).unwrap());
            });
        }
    });
}

#[derive(Clone, Copy, Debug)]
enum End {
    DropModel,
    DropStream,
    FinishStream,
}

#[test]
fn a_model_and_its_streams_end_in_any_order_and_leave_nothing() {
    use End::*;
    let orders = [
        [DropModel, DropStream, FinishStream],
        [DropModel, FinishStream, DropStream],
        [DropStream, DropModel, FinishStream],
        [DropStream, FinishStream, DropModel],
        [FinishStream, DropModel, DropStream],
        [FinishStream, DropStream, DropModel],
    ];
    for case in models::one_of_each() {
        let strict = strict();
        for (order, device) in
            orders.iter().flat_map(|order| [ggml_test_support::device(), strict.device()].map(|device| (order, device)))
        {
            let model = case.load(&device).unwrap();
            let (mut dropped, mut kept) = (model().unwrap(), model().unwrap());
            let (_, begun) = (dropped.next().unwrap().unwrap(), kept.next().unwrap().unwrap());
            let (mut model, mut dropped, mut kept) = (Some(model), Some(dropped), Some(kept));
            for end in order {
                match end {
                    DropModel => drop(model.take()),
                    DropStream => thread::scope(|scope| _ = scope.spawn(|| drop(dropped.take()))),
                    FinishStream => {
                        _ = case.assert_right(&[begun.clone(), finish(kept.take().unwrap()).unwrap()].concat())
                    }
                }
            }
            assert_eq!((strict.counts().buffers, strict.counts().backends), (0, 0), "{} after {order:?}", case.name);
        }
    }
}
