//! Opens a weight file, then reads, converts and rewrites all that it holds. Safetensors and whisper.cpp's files come in by the same door.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ggml_rs::{Checkpoint, DType, HostTensor, TensorInfo, Value, write_gguf};
use ggml_test_support::{seeded, write_safetensors};

/// A file with every type of value, a file for each type of tensor, a safetensors file and one of whisper.cpp's.
pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("seed");
    let tensor = |name: &str, shape: &[usize], dtype| {
        let values = seeded::uniform(1, name, shape.iter().product());
        HostTensor::from_f32(name, shape, &values).unwrap().convert(dtype, 1).unwrap()
    };
    let file = |metadata: &BTreeMap<String, Value>, tensors: &[HostTensor]| {
        write(&path, metadata, tensors);
        fs::read(&path).unwrap()
    };
    let small = [tensor("a", &[2, 3], DType::F32), tensor("b", &[1, 2, 1, 32], DType::F16)];
    let mut seeds = vec![file(&every_value(), &small)];
    seeds.extend(DType::WRITABLE.iter().map(|&dtype| file(&BTreeMap::new(), &[tensor("t", &[1, 256], dtype)])));
    write_safetensors(&path, &small);
    seeds.push(fs::read(&path).unwrap());
    seeds.push(whisper_cpp_file());
    seeds
}

/// Ten sizes and a type, one mel filter, the token `word`, and the F32 tensor `gain`.
fn whisper_cpp_file() -> Vec<u8> {
    let [magic, token, name] = [*b"lmgg", *b"word", *b"gain"].map(u32::from_le_bytes);
    let words = [&[magic][..], &[2; 10], &[0, 1, 1, 0], &[1, 4, token], &[1, 4, 0, 2, name, 0, 0]].concat();
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn every_value() -> BTreeMap<String, Value> {
    use Value::*;
    let numbers = [U8(1), I8(-1), U16(2), I16(-2), U32(3), I32(-3), U64(4), I64(-4), F32(0.5), F64(1.5), Bool(true)];
    let others = [Array(vec![Array(vec![String("é".into())]), Array(vec![])]), Array(vec![F32(1.0); 3])];
    let special = [("general.alignment".to_owned(), U32(8)), ("split.count".to_owned(), U16(1))];
    ('a'..).map(|key| key.to_string()).zip(numbers.into_iter().chain(others)).chain(special).collect()
}

fn write(path: &Path, metadata: &BTreeMap<String, Value>, tensors: &[HostTensor]) {
    let infos: Vec<_> = tensors.iter().map(|t| TensorInfo::new(t.name(), t.dtype(), t.shape())).collect();
    let mut tensors = tensors.iter().cloned();
    write_gguf(path, metadata, &infos, |_| Ok(tensors.next().unwrap())).unwrap();
}

/// Whether `bytes` open as a checkpoint.
pub fn check(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m-00001-of-00002.gguf");
    fs::write(&path, bytes).unwrap();
    let checkpoint = match Checkpoint::open(&path) {
        Ok(checkpoint) => checkpoint,
        Err(error) => {
            assert!(error.to_string().contains("-of-00002.gguf"), "the error names no file: {error}");
            return false;
        }
    };
    for value in checkpoint.metadata().values() {
        assert!(value.as_usize().is_none() || value.as_f64().is_some_and(|number| number >= 0.0));
    }
    assert!(checkpoint.data_bytes() <= bytes.len() as u64, "there is more data than file");

    let tensors: Vec<_> = checkpoint.tensors().filter_map(|info| read(&checkpoint, info)).collect();
    assert_eq!(tensors.iter().map(|tensor| tensor.bytes().len() as u64).sum::<u64>(), checkpoint.data_bytes());
    tensors.iter().for_each(convert);

    let alignment = checkpoint.metadata().get("general.alignment").and_then(Value::as_usize);
    if checkpoint.is_gguf() && alignment <= Some(4096) && tensors.iter().all(|tensor| !tensor.shape().is_empty()) {
        write(&folder.path().join("copy"), checkpoint.metadata(), &tensors);
        let copy = Checkpoint::open(folder.path().join("copy")).unwrap();
        // As text, so that NaN equals itself.
        assert_eq!(format!("{:?}", copy.metadata()), format!("{:?}", checkpoint.metadata()));
        tensors.iter().for_each(|tensor| assert_eq!(&copy.read(tensor.name()).unwrap(), tensor));
    }
    true
}

fn read(checkpoint: &Checkpoint, info: &TensorInfo) -> Option<HostTensor> {
    assert_eq!(checkpoint.tensor(&info.name), Some(info));
    let read = checkpoint.read(&info.name);
    // A GGUF that opens can be read. In safetensors, an empty axis is an error only for its own tensor.
    assert!(read.is_ok() || info.dtype.is_none() || (!checkpoint.is_gguf() && info.shape.contains(&0)), "{read:?}");
    read.ok().inspect(|tensor| assert_eq!((Some(tensor.dtype()), tensor.shape()), (info.dtype, &info.shape[..])))
}

/// The data picks the new type, so that each input costs one conversion.
fn convert(tensor: &HostTensor) {
    let values = tensor.to_f32().unwrap();
    assert_eq!(values.len(), tensor.shape().iter().product::<usize>());
    let row = tensor.shape().last().copied().unwrap_or(1);
    let dtype = DType::WRITABLE[usize::from(tensor.bytes()[0]) % DType::WRITABLE.len()].fitting(row);
    match tensor.clone().convert(dtype, 1) {
        Ok(converted) if dtype != tensor.dtype() && dtype != DType::F32 => {
            let is_finite = converted.to_f32().unwrap().iter().all(|value| value.is_finite());
            assert!(is_finite, "{tensor:?} as {dtype} has values that are not finite, from {values:?}");
        }
        Ok(_) => {}
        Err(error) => assert!(!values.iter().all(|value| value.abs() <= 65_504.0), "{error}"),
    }
    let reversed: Vec<_> = (0..tensor.shape().len()).rev().collect();
    let back = tensor.clone().permute(&reversed).and_then(|moved| moved.permute(&reversed)?.to_f32()).unwrap();
    assert!(back.iter().map(|value| value.to_bits()).eq(values.iter().map(|value| value.to_bits())));
}
