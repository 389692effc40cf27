//! The loader: names, shapes and quantise-on-load.

use std::cell::RefCell;

use ggml_rs::DType::{BF16, F16, F32, IQ4_NL, IQ4_XS, Q2_K, Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};
use ggml_rs::{Checkpoint, Device, HostTensor};

use crate::files::{Gguf, f32_bytes, put, safetensors};
use crate::support::{Rng, assert_close, assert_fails, constant, device, evaluate, host, session};

fn holding(tensor: HostTensor) -> Checkpoint {
    Checkpoint::from_tensors("origin", [tensor]).unwrap()
}

#[test]
fn the_type_that_each_tensor_gets() {
    // The stored type, the row length and the type asked for; then the types of a matrix and of a table.
    let cases = [
        (BF16, 256, None, BF16, BF16),
        (F32, 256, Some(F16), F16, F16),
        (BF16, 256, Some(Q4_K), Q4_K, Q6_K),
        (F16, 256, Some(Q5_K), Q5_K, Q8_0),
        (F32, 256, Some(Q8_0), Q8_0, Q8_0),
        (F32, 96, Some(Q4_K), Q5_0, Q8_0),
        (F32, 96, Some(Q2_K), Q4_0, Q8_0),
        (F32, 96, Some(Q5_K), Q5_1, Q8_0),
        (F32, 96, Some(IQ4_XS), IQ4_NL, Q8_0),
        (F32, 50, Some(Q4_0), F16, F16),
        (Q8_0, 256, Some(Q4_K), Q8_0, Q8_0),
        (Q4_0, 256, Some(F32), F32, F32),
    ];
    for case @ (stored, row, wanted, matrix, table) in cases {
        let checkpoint = holding(host("w", &Rng(1).array(&[3, row])).convert(stored, 1).unwrap());
        // The CPU takes every type as it is.
        let loader = checkpoint.loader(&Device::cpu().unwrap()).quantize(wanted);
        assert_eq!(loader.matrix("w", [3, row]).unwrap().dtype(), matrix, "{case:?}");
        assert_eq!(loader.table("w", [3, row]).unwrap().dtype(), table, "{case:?}");
        assert_eq!(loader.finer().matrix("w", [3, row]).unwrap().dtype(), table, "{case:?}");
    }
}

#[test]
fn both_formats_load_and_compute_alike() {
    let (folder, w, x) = (tempfile::tempdir().unwrap(), Rng(1).array(&[5, 64]), Rng(2).array(&[2, 64]));
    let name = "layers.3.w";
    let files = [
        Gguf::default().tensor(name, 0, &[64, 5], &f32_bytes(&w)).bytes(),
        safetensors(&[(name, "F32", &[5, 64], &f32_bytes(&w))]),
    ];
    for file in files {
        let checkpoint = Checkpoint::open(put(folder.path(), "model", file)).unwrap();
        let loader = checkpoint.loader(&device()).quantize(Q8_0).at("layers").at(3);
        let (matrix, weight, input) =
            (loader.matrix("w", [5, 64]).unwrap(), loader.weight("w", [5, 64]).unwrap(), x.clone());
        let product = evaluate(&mut session(), move |g| constant(g, &input).linear(&matrix)).unwrap();
        assert_close(&product, &x.linear(&w).unwrap(), 0.02, "a quantised matrix");
        assert_eq!(evaluate(&mut session(), move |g| g.weight(&weight)).unwrap(), w, "weights stay F32");
    }
}

#[test]
fn names_and_shapes_are_checked() {
    let tensor = host("a.w", &Rng(1).array(&[2, 1, 3]));
    let checkpoint = holding(tensor.clone());
    let loader = checkpoint.loader(&device()).at("a");
    assert_eq!((loader.shape("w"), loader.shape("b")), (Some(&[2, 1, 3][..]), None));
    assert_eq!(loader.read("w", [1, 2, 3, 1]).unwrap().shape(), [1, 2, 3, 1]);
    assert_fails(loader.matrix("w", [3, 2]), "`a.w` in origin has shape [2, 1, 3], but [3, 2] is expected");
    assert_fails(loader.weight("b", [2]), "`a.b` is missing from origin");
    assert_fails(Checkpoint::from_tensors("origin", [tensor.clone(), tensor]), "appears twice");
}

#[test]
fn a_value_that_cannot_be_quantised_names_its_tensor() {
    let checkpoint = holding(HostTensor::from_f32("w", [1, 32], &[f32::NAN; 32]).unwrap());
    assert_fails(
        checkpoint.loader(&device()).quantize(Q4_0).matrix("w", [1, 32]),
        "`w` is unusable: it holds the value NaN",
    );
}

#[test]
fn progress_counts_bytes_across_scopes() {
    let tensors = [host("a.w", &Rng(1).array(&[2])), host("b.w", &Rng(1).array(&[3]))];
    let (checkpoint, reports) = (Checkpoint::from_tensors("origin", tensors).unwrap(), RefCell::new(Vec::new()));
    let report = |read, total| reports.borrow_mut().push((read, total));
    let loader = checkpoint.loader(&device()).on_progress(&report);
    loader.at("a").weight("w", [2]).unwrap();
    loader.at("b").weight("w", [3]).unwrap();
    assert_eq!(*reports.borrow(), [(8, 20), (20, 20)]);
}
