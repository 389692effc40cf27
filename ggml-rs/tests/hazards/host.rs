//! The hazards of the process around ggml: its memory, its threads and its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;

use ggml_rs::{Checkpoint, DType, Device, Matrix, Session, TensorInfo, Value, Weight, write_gguf};

use crate::support::{
    assert_fails, assert_near, counting, evaluate, filled, host, matrix, on_each_device, passes_in_child, strict,
    weight,
};

/// Runs `work` with room for only `bytes` more of address space.
#[cfg(target_os = "linux")]
fn with_little_memory<T>(bytes: u64, work: impl FnOnce() -> T) -> T {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let used = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let used: u64 = used.split_whitespace().next().unwrap().parse().unwrap();
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call gets a live structure, and the process is a child that runs nothing else.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_AS, &mut old), 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: (1024 * used + bytes) as _, ..old }), 0);
        let result = work();
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &old), 0);
        result
    }
}

#[test]
#[cfg(target_os = "linux")]
fn host_out_of_memory() {
    const ROOM: u64 = 40 << 20;
    passes_in_child(|| {
        on_each_device(|device, session| {
            let refusal = with_little_memory(ROOM, || session.state(DType::F32, [1 << 26])).unwrap_err();
            assert!(refusal.to_string().contains("needs 256.00 MiB"), "{refusal}");
            if device.kind() == ggml_rs::DeviceKind::Cpu {
                let ggml_rs::Error::OutOfMemory { available, .. } = refusal else { panic!("{refusal}") };
                assert!((ROOM / 2..=ROOM).contains(&available), "{refusal}");
            }
            let many_nodes = || evaluate(session, |g| (0..10_000).fold(crate::support::ramp(g, [1]), |x, _| x + 1.0));
            assert_fails(with_little_memory(ROOM, many_nodes), "scheduling");

            if device.name().starts_with("MTL") {
                return;
            }
            // ggml's CPU kernel rounds these activations to F16 in a work buffer, and throws if it cannot have one.
            let w = matrix(&device.clone().with_stock_kernels(), DType::F16, [2, 1 << 12]);
            let mut plan = session.plan((), move |g, ()| filled(g, [9000, 1 << 12], 1.0).linear(&w).output()).unwrap();
            assert_fails(with_little_memory(ROOM, || plan.run(session, (), |_, _| {}).map(drop)), "computing");
            let out = plan.run(session, (), |_, _| {}).unwrap();
            assert_eq!(out.get(*out.io).unwrap(), [0.0, 4096.0].repeat(9000));
        });
    });
}

/// A session cannot be shared: see `misuses.rs`. Weights can, even as each thread builds graphs and keeps a cache.
#[test]
fn threads() {
    fn decode(device: &Device, w: &Matrix, gain: &Weight, seed: usize) -> Vec<f32> {
        let mut session = Session::new(device).unwrap();
        let (cache, w, gain) = (session.state(DType::F16, [40, 1, 32]).unwrap(), w.clone(), gain.clone());
        let plan = session.plan(40, move |g, span| {
            let ((input, x), (row, rows)) = (g.input([1, 1, 32]), g.indices(1, 40));
            let x = (x.rms_norm(1e-5) * &gain).linear(&w).sin().abs();
            let kv = g.write_rows(&cache, rows, x).narrow(0, 0..span);
            (input, row, x.attend(kv, kv, None, 0.5).output())
        });
        let mut plan = plan.unwrap();
        let step = |step: usize| {
            let out = plan.run(&mut session, step / 4 * 4 + 4, |feed, io| {
                feed.set(io.0, &counting(32).iter().map(|x| (x * (seed + step) as f32).cos()).collect::<Vec<_>>());
                feed.set(io.1, &[step as u32]);
            });
            let out = out.unwrap();
            out.get(out.io.2).unwrap().to_vec()
        };
        (0..40).flat_map(step).collect()
    }
    on_each_device(|device, _| {
        let (w, gain, together) =
            (matrix(device, DType::Q4_0, [32, 32]), weight(device, &counting(32)), Barrier::new(8));
        let alone: Vec<_> = (0..8).map(|seed| decode(device, &w, &gain, seed)).collect();
        assert_ne!(alone[0], alone[1]);
        thread::scope(|scope| {
            for (seed, alone) in alone.iter().enumerate() {
                let (w, gain, together) = (&w, &gain, &together);
                scope.spawn(move || {
                    together.wait();
                    (0..5).for_each(|_| assert_eq!(&decode(device, w, gain, seed), alone));
                });
            }
        });
    });
}

#[test]
fn global_state_first_used_by_many_threads() {
    passes_in_child(|| {
        let together = &Barrier::new(8);
        thread::scope(|scope| {
            for on_strict in [false, true].repeat(4) {
                scope.spawn(move || {
                    together.wait();
                    let device = if on_strict { strict().device() } else { Device::cpu().unwrap() };
                    let device = device.with_threads(usize::MAX);
                    assert!(device.threads() <= thread::available_parallelism().unwrap().get());
                    let w = matrix(&device, DType::IQ4_NL, [2, 32]);
                    let sums = evaluate(&mut Session::new(&device).unwrap(), move |g| filled(g, [32], 1.0).linear(&w));
                    assert_near(sums, [0.0, 32.0], 0.02);
                });
            }
        });
    });
}

/// A GGUF whose last tensor, `w`, counts to eight and starts on only eight bytes.
fn small_gguf(folder: &Path, first_name: &str) -> ggml_rs::Result<PathBuf> {
    let (path, metadata) = (folder.join("small.gguf"), BTreeMap::from([("general.alignment".into(), Value::U32(8))]));
    let tensors = [TensorInfo::new(first_name, DType::F32, [2]), TensorInfo::new("w", DType::F32, [8])];
    write_gguf(&path, &metadata, &tensors, |info| Ok(host(DType::F32, &info.shape, &counting(info.shape[0]))))?;
    Ok(path)
}

#[test]
fn gguf_cut_short_or_misread() {
    let folder = tempfile::tempdir().unwrap();
    assert_fails(small_gguf(folder.path(), "w"), "`w`");
    let path = small_gguf(folder.path(), "first").unwrap();
    let checkpoint = Checkpoint::open(&path).unwrap();
    assert_eq!(
        (checkpoint.metadata()["general.alignment"].as_str(), checkpoint.metadata().get("absent")),
        (None, None)
    );
    on_each_device(|device, _| assert_fails(checkpoint.loader(device).weight("absent", [8]), "is missing"));

    let (bytes, cut) = (fs::read(&path).unwrap(), folder.path().join("cut.gguf"));
    for length in 0..bytes.len() {
        fs::write(&cut, &bytes[..length]).unwrap();
        assert_fails(Checkpoint::open(&cut), "cut.gguf");
    }
}

/// Files are read, never mapped, so neither their alignment nor a later change can reach ggml.
#[test]
fn mapped_weights() {
    on_each_device(|device, session| {
        let folder = tempfile::tempdir().unwrap();
        let path = small_gguf(folder.path(), "first").unwrap();
        let checkpoint = Checkpoint::open(&path).unwrap();
        let w = checkpoint.loader(device).weight("w", [8]).unwrap();
        fs::write(&path, []).unwrap();
        assert_eq!(evaluate(session, move |g| g.weight(&w).abs()).unwrap(), counting(8));
        assert_fails(checkpoint.loader(device).weight("w", [8]), "small.gguf");
    });
}

/// ggml asserts that each thread of a pool starts, whether the pool is a session's first or replaces one in mid-service.
#[test]
#[cfg(target_os = "linux")]
fn a_thread_that_cannot_start() {
    passes_in_child(|| {
        let device = Device::cpu().unwrap();
        assert!(device.clone().with_threads(2).threads() == 2, "this test needs two cores");
        let (w, mut earlier) = (matrix(&device, DType::F32, [64, 64]), Session::new(&device).unwrap());
        // SAFETY: the process is a child that runs nothing else. The limit does not bind root.
        unsafe {
            assert!(libc::getuid() != 0 || libc::setuid(65534) == 0);
            assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &libc::rlimit { rlim_cur: 1, rlim_max: 1 }), 0);
        }
        assert!(thread::Builder::new().spawn(|| ()).is_err());
        let mut later = [device.clone().with_threads(2), device].map(|device| Session::new(&device).unwrap());
        for session in later.iter_mut().chain([&mut earlier]) {
            let w = w.clone();
            let sums = evaluate(session, move |g| filled(g, [64], 1.0).linear(&w).abs());
            assert_near(sums, counting(64).iter().map(|row| 64.0 * row), 1e-6);
        }
    });
}
