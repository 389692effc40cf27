//! Writes a language model's GGUF with each layer a copy of one of another's: `repeat-layers SOURCE TARGET 0 0 1 ..`.

use std::collections::BTreeMap;

use ggml_rs::{Checkpoint, Result, TensorInfo, Value, write_gguf};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let source = Checkpoint::open(&arguments[0])?;
    let order: Vec<usize> = arguments[2..].iter().map(|layer| layer.parse().expect("a layer's number")).collect();
    let mut metadata = source.metadata().clone();
    for (key, value) in &mut metadata {
        match value {
            _ if key.ends_with(".block_count") => *value = Value::U32(order.len() as u32),
            Value::Array(each) if key.contains(".attention.") => {
                *each = order.iter().map(|&at| each[at].clone()).collect()
            }
            _ => {}
        }
    }
    let (mut tensors, mut sources) = (Vec::new(), BTreeMap::new());
    for info in source.tensors() {
        let copy = |(layer, from)| Some(format!("blk.{layer}.{}", info.name.strip_prefix(&format!("blk.{from}."))?));
        let outside = (!info.name.starts_with("blk.")).then(|| info.name.clone());
        for name in order.iter().enumerate().filter_map(copy).chain(outside) {
            tensors.push(TensorInfo::new(&name, info.dtype.expect("a type that can be read"), &info.shape));
            sources.insert(name, &info.name);
        }
    }
    write_gguf(&arguments[1], &metadata, &tensors, |info| source.read(sources[&info.name]))
}
