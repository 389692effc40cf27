//! Types, and tensors in host memory.

use std::ffi::CStr;

use ggml_rs::{DType, HostTensor, Matrix, Table, Weight};
use half::{bf16, f16};

use crate::array::Array;
use crate::support::{Rng, assert_close, assert_fails, device, host};

/// The number of the type that ggml gives the same name.
pub fn ggml_id(dtype: DType) -> ggml_sys::ggml_type {
    let same_name = |&id: &ggml_sys::ggml_type| {
        // SAFETY: each number is below the count, and a name is null or a static, terminated string.
        unsafe {
            let name = ggml_sys::ggml_type_name(id);
            !name.is_null() && CStr::from_ptr(name).to_string_lossy().eq_ignore_ascii_case(&dtype.to_string())
        }
    };
    (0..ggml_sys::GGML_TYPE_COUNT).find(same_name).unwrap()
}

/// Values and bytes in a block, by ggml's account.
pub fn ggml_block(dtype: DType) -> (usize, usize) {
    let id = ggml_id(dtype);
    // SAFETY: the type is one of ggml's.
    unsafe { (ggml_sys::ggml_blck_size(id) as usize, ggml_sys::ggml_type_size(id)) }
}

pub fn values(tensor: &HostTensor) -> Array {
    Array::from_f32(tensor.shape(), &tensor.to_f32().unwrap())
}

#[test]
fn names_and_blocks_are_those_of_ggml() {
    for &dtype in DType::WRITABLE {
        let (values, bytes) = ggml_block(dtype);
        assert_eq!(dtype.is_quantized(), values > 1);
        assert_eq!(HostTensor::new("t", dtype, [3, values], vec![0; 3 * bytes]).unwrap().dtype(), dtype);
        assert_fails(HostTensor::new("t", dtype, [values], vec![0; bytes + 1]), &format!("takes {bytes} bytes"));
        if values > 1 {
            assert_fails(HostTensor::new("t", dtype, [2, values / 2], vec![0; bytes]), "blocks");
        }
        assert_eq!(dtype.to_string().to_lowercase().parse::<DType>().unwrap(), dtype);
    }
    for (name, dtype) in [("Q4K", DType::Q4_K), ("4", DType::Q4_K), ("8", DType::Q8_0), (" q5 ", DType::Q5_0)] {
        assert_eq!(name.parse::<DType>().unwrap(), dtype);
    }
    assert_fails("Q7".parse::<DType>(), "use one of F32, F16");
}

#[test]
fn substitutes_are_never_coarser() {
    let bits = |dtype| ggml_block(dtype).1 as f64 * 8.0 / ggml_block(dtype).0 as f64;
    for &dtype in DType::WRITABLE {
        assert!(bits(dtype.finer()) >= bits(dtype));
        for row in [1, 31, 32, 96, 256] {
            let used = dtype.fitting(row);
            assert!(row.is_multiple_of(ggml_block(used).0) && bits(used) >= bits(dtype), "{dtype} {row}");
            assert_eq!(used == dtype, row.is_multiple_of(ggml_block(dtype).0));
        }
    }
}

#[test]
fn halves_round_as_the_standard_says() {
    let x = Rng(1).array(&[999]).map(|x| (11.0 * x).exp() * x.signum()).to_f32();
    let bytes = |dtype| HostTensor::from_f32("x", [999], &x).unwrap().convert(dtype, 1).unwrap().bytes().to_vec();
    assert_eq!(bytes(DType::F16), x.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect::<Vec<_>>());
    assert_eq!(bytes(DType::BF16), x.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect::<Vec<_>>());
}

#[test]
fn a_q8_0_block_is_a_scale_and_32_bytes() {
    let steps: Vec<i8> = (0..32).map(|at| (127 - 8 * at) as i8).collect();
    let block = [&f16::from_f32(0.5).to_le_bytes(), bytemuck::cast_slice(&steps)].concat();
    let x = Array::from_fn(&[32], |i| f64::from(steps[i[0]]) * 0.5);
    assert_eq!(host("x", &x).convert(DType::Q8_0, 1).unwrap().bytes(), block);
    assert_eq!(values(&HostTensor::new("x", DType::Q8_0, [32], block).unwrap()), x);
}

#[test]
fn conversion_stays_within_a_step_on_any_number_of_threads() {
    // More than one piece of work, and not a whole number of them.
    let x = Rng(1).array(&[259, 256]);
    for &dtype in DType::WRITABLE {
        let (count, bytes) = ggml_block(dtype);
        let step = 2.0 / 2f64.powi((bytes * 8 / count).min(8) as i32);
        let converted = host("x", &x).convert(dtype, 2).unwrap();
        assert_close(&values(&converted), &x, 1.5 * step, dtype);
        assert_eq!(converted, host("x", &x).convert(dtype, 0).unwrap());
    }
}

#[test]
fn values_that_a_type_cannot_store_are_errors() {
    let with = |value: f32| host("odd", &Array::from_fn(&[256], |i| if i[0] == 200 { value.into() } else { 0.5 }));
    for &dtype in &DType::WRITABLE[1..] {
        let too_large = if dtype == DType::BF16 { f32::MAX } else { -70_000.0 };
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, too_large] {
            assert_fails(
                with(value).convert(dtype, 1),
                &format!("tensor `odd` is unusable: it holds the value {value}"),
            );
        }
        for value in [65_504.0, -65_504.0, 1e-42, 0.0] {
            for tensor in [with(value), HostTensor::from_f32("even", [256], &[value; 256]).unwrap()] {
                let stored = tensor.convert(dtype, 1).unwrap().to_f32().unwrap();
                assert!(stored.iter().all(|value| value.is_finite()), "{dtype} {value}");
            }
        }
    }
    assert_eq!(with(f32::NEG_INFINITY).to_f32().unwrap()[200], f32::NEG_INFINITY);
}

#[test]
fn permute() {
    let mut rng = Rng(1);
    for _ in 0..300 {
        let dtype = rng.pick(&[DType::F32, DType::F16, DType::Q8_0]);
        let mut shape: Vec<_> = (0..rng.below(5)).map(|_| rng.range(1..4)).collect();
        shape.push(if dtype.is_quantized() { 32 } else { rng.range(1..4) });
        let (tensor, axes) = (host("x", &rng.array(&shape)).convert(dtype, 1).unwrap(), rng.shuffled(shape.len()));
        let expected = values(&tensor).permute(&axes).unwrap();
        let permuted = tensor.permute(&axes).unwrap();
        assert_eq!(values(&permuted), expected, "{dtype} {shape:?} {axes:?}");
        let widened = dtype.is_quantized() && axes[axes.len() - 1] != axes.len() - 1;
        assert_eq!(permuted.dtype(), if widened { DType::F32 } else { dtype });
    }
    assert_fails(host("x", &rng.array(&[2, 3])).permute([0, 2]), "no axis order");
}

#[test]
fn concat_and_reshape() {
    let (a, b) = (Rng(1).array(&[2, 3]), Rng(2).array(&[1, 3]));
    let half = |name, x| host(name, x).convert(DType::F16, 1).unwrap();
    for (second, dtype) in [(half("b", &b), DType::F16), (host("b", &b), DType::F32)] {
        let joined = HostTensor::concat([half("a", &a), second]).unwrap();
        assert_eq!((joined.name(), joined.dtype(), values(&joined)), ("a", dtype, a.concat(&b, 0).unwrap()));
    }
    assert_eq!(values(&host("a", &a).reshape([6]).unwrap()), a.reshape(&[6]).unwrap());
    let scalar = || HostTensor::from_f32("scalar", [], &[1.0]).unwrap();
    assert_fails(HostTensor::concat([]), "no tensors");
    assert_fails(HostTensor::concat([scalar(), scalar()]), "cannot follow");
    assert_fails(HostTensor::concat([host("a", &a), host("c", &Rng(3).array(&[3, 2]))]), "`c` of shape [3, 2]");
    assert_fails(host("a", &a).reshape([5]), "takes 20 bytes, not 24");
    assert_fails(host("a", &a).reshape([usize::MAX, 2]), "over");
    let parts = host("a", &a).split(1, &[1, a.width() - 1]).unwrap();
    assert_eq!(Vec::from_iter(parts.iter().map(values)), [0..1, 1..a.width()].map(|own| a.narrow(1, own).unwrap()));
    assert_fails(host("a", &a).split(1, &[1, 7]), "no parts of [1, 7]");
    assert_fails(host("a", &a).split(2, &[1]), "along axis 2");
    assert_fails(Weight::new(&device(), scalar()), "one to four axes");
    assert_fails(Matrix::new(&device(), scalar()), "two axes");
    assert_fails(Table::new(&device(), scalar()), "two axes");
}
