//! A language model over a group of devices.

use ggml_models::ggml_rs::testing::{StrictDevice, StrictOptions};
use ggml_models::ggml_rs::{HostTensor, Session, Weight};
use ggml_models::llm::{Llm, RunOptions};
use ggml_models::{DType, Device, LoadOptions};
use ggml_test_support::llm as tiny;

use crate::models::{self, run};
use crate::strict;

fn with_memory(bytes: usize) -> StrictDevice {
    StrictDevice::new(StrictOptions::default().budget(bytes)).unwrap()
}

fn load(group: &[&StrictDevice]) -> ggml_models::Result<Llm> {
    let (folder, group) = (tempfile::tempdir().unwrap(), Device::group(group.iter().map(|strict| strict.device()))?);
    tiny::write_folder("llama", folder.path());
    Llm::load(&folder, &LoadOptions::default().on(group).quantized(DType::F32))
}

#[test]
fn each_device_computes_its_layers_in_one_piece() {
    for case in tiny::MODELS.map(models::llm) {
        let (alone, first, second) = (strict(), strict(), strict());
        let group = Device::group([first.device(), second.device()]).unwrap();
        let output = run(&case.load(&group).unwrap()).unwrap();
        case.assert_right(&output);
        assert_eq!(output, run(&case.load(&alone.device()).unwrap()).unwrap(), "{}", case.name);
        // A tied head goes back to the embedding's device.
        let (steps, [first, second]) =
            (alone.counts().computes, [first, second].map(|strict| strict.counts().computes));
        assert!(second == steps && first <= 2 * steps, "{}: {first} and {second} for {steps} steps", case.name);
    }
}

#[test]
fn the_cpu_may_be_a_member_in_any_place() {
    let (case, cpu) = (models::llm("phi3"), Device::cpu().unwrap().with_threads(1));
    let as_large = with_memory(cpu.memory().unwrap().available as usize);
    for members in [[cpu.clone(), as_large.device()], [as_large.device(), cpu.clone()]] {
        let before = as_large.counts().computes;
        case.assert_right(&run(&case.load(&Device::group(members).unwrap()).unwrap()).unwrap());
        assert!(as_large.counts().computes > before);
    }
}

#[test]
fn work_with_no_weights_goes_to_the_first_member() {
    let second = strict();
    let mut session =
        Session::new(&Device::group([Device::cpu().unwrap().with_threads(1), second.device()]).unwrap()).unwrap();
    let mut plan = session.plan((), |g, ()| g.constant([1], &[3.0]).square().output()).unwrap();
    let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
    assert_eq!((outputs.get(*outputs.io).unwrap(), second.counts().computes), (&[9.0][..], 0));
}

#[test]
fn a_padded_mask_serves_two_devices() {
    let members = [strict().device(), strict().device()];
    let mut session = Session::new(&Device::group(members.clone()).unwrap()).unwrap();
    let caches = members.map(|device| session.state_on(&device, DType::F16, [2, 256, 1, 64]).unwrap());
    // Row `r` of each cache is all `r`, and the mask shows only row 5.
    let plan = session.plan((), move |g, ()| {
        let (input, mask) = g.mask([1, 1, 256]);
        let rows = g.constant([256, 1, 1], &(0..256).map(|row| row as f32).collect::<Vec<_>>()).expand([2, 256, 1, 64]);
        let attend = |cache| {
            let kv = g.write_rows(cache, g.constant_indices(0..2), rows);
            g.constant([2, 1, 1, 64], &[0.0; 128]).attend(kv, kv, Some(mask), 1.0)
        };
        (input, (attend(&caches[0]) + attend(&caches[1])).output())
    });
    let (mut plan, visible) = (plan.unwrap(), (0..256).map(|row| row == 5).collect::<Vec<_>>());
    let outputs = plan.run(&mut session, (), |feed, io| feed.set(io.0, &visible)).unwrap();
    assert_eq!(outputs.get(outputs.io.1).unwrap(), [10.0; 128]);
}

#[test]
fn layers_go_where_the_free_memory_is() {
    let (large, small) = (with_memory(1 << 30), with_memory(1 << 26));
    let llm = load(&[&small, &large]).unwrap();
    let placement: Vec<_> = llm.placement().iter().map(|(device, layers)| (device.name(), layers.clone())).collect();
    assert_eq!((placement, small.counts().bytes), (vec![(large.device().name(), 0..2)], 0));
}

#[test]
fn a_cache_that_fits_no_one_device_fits_two() {
    // Each of the two layers takes 256 bytes a token, so 32 MiB here.
    let (options, budget) = (RunOptions::default().context(256).cache_tokens(1 << 17).step_tokens(1), 60 << 20);
    let error = load(&[&with_memory(budget)]).unwrap().engine(&options).unwrap_err().to_string();
    assert!(error.contains("needs 64.00 MiB"), "{error}");
    let (first, second) = (with_memory(budget), with_memory(budget));
    let _engine = load(&[&first, &second]).unwrap().engine(&options).unwrap();
    assert!(first.counts().bytes > 32 << 20 && second.counts().bytes > 32 << 20);
}

#[test]
fn more_copies_between_devices_than_ggml_can_track_are_refused() {
    let (first, second) = (strict().device(), strict().device());
    let mut session = Session::new(&Device::group([first.clone(), second.clone()]).unwrap()).unwrap();
    let one = |device| Weight::new(device, HostTensor::from_f32("one", [1], &[1.0]).unwrap()).unwrap();
    let (here, there) = (one(&first), one(&second));
    let plan = session.plan(1, move |g, count: usize| {
        let numbers: Vec<_> = (1..=count).map(|number| g.weight(&here) * number as f32).collect();
        numbers.into_iter().map(|number| number * &there).reduce(|sum, next| sum + next).unwrap().output()
    });
    let mut plan = plan.unwrap();
    let error = plan.run(&mut session, 51, |_, _| {}).unwrap_err().to_string();
    assert!(error.contains("passes over 50 tensors between devices"), "{error}");
    let outputs = plan.run(&mut session, 50, |_, _| {}).unwrap();
    assert_eq!(outputs.get(*outputs.io).unwrap(), [1275.0]);
}

#[test]
fn a_list_of_devices_is_checked() {
    let refusal = |name: &str| Device::named(name).unwrap_err().to_string();
    assert_eq!(refusal("cpu, CPU"), "CPU is named twice");
    assert_eq!(refusal("cpu,"), "a device's name is missing in `cpu,`");
    assert!(refusal("cpu,abacus").starts_with("there is no abacus device"));
    assert_eq!(Device::group([]).unwrap_err().to_string(), "a group has 1 to 15 devices, not 0");
    let many: Vec<_> = (0..16).map(|_| strict().device()).collect();
    assert_eq!(Device::group(many.clone()).unwrap_err().to_string(), "a group has 1 to 15 devices, not 16");
    let case = models::llm("llama");
    case.assert_right(&run(&case.load(&Device::group(many[1..].to_vec()).unwrap()).unwrap()).unwrap());
}
