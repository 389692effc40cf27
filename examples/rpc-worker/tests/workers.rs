//! Models on worker processes on loopback, against one device and against transformers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use ggml_models::ggml_rs::{HostTensor, Matrix, Session, Weight};
use ggml_models::llm::{Llm, ReplyOptions, RunOptions};
use ggml_models::{DType, Device, DeviceKind, LoadOptions};
use ggml_test_support::llm as tiny;
use ggml_test_support::{max_error, snr_db};

/// A port that one test has freed must not go to another's worker.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Worker {
    process: Child,
    name: String,
    said: String,
}

fn worker_command(port: u16) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rpc-worker"));
    command.args(["--device", "cpu", "--threads", "1", "--port", &port.to_string()]).stdout(Stdio::null());
    command
}

impl Worker {
    fn start() -> Self {
        Self::on(0)
    }

    fn on(port: u16) -> Self {
        let mut process = worker_command(port).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut said) = (BufReader::new(process.stderr.as_mut().unwrap()), String::new());
        while !said.contains(" as rpc:") {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "the worker ended: {said}");
        }
        let name = said.split_whitespace().last().unwrap().to_owned();
        Self { process, name, said }
    }

    fn port(&self) -> u16 {
        self.name.rsplit(':').next().unwrap().parse().unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn named(name: &str) -> Device {
    Device::named(name).unwrap().with_threads(1)
}

fn refusal(name: &str) -> String {
    Device::named(name).unwrap_err().to_string()
}

fn load(model: &str, device: &Device, dtype: DType) -> Llm {
    let folder = tempfile::tempdir().unwrap();
    tiny::write_folder(model, folder.path());
    Llm::load(&folder, &LoadOptions::default().on(device.clone()).quantized(dtype)).unwrap()
}

fn logits(llm: &Llm, model: &str) -> Vec<f32> {
    let (expected, mut evaluator) =
        (tiny::expected(model), llm.evaluator(&RunOptions::default().context(300)).unwrap());
    let feed = |&length: &usize| evaluator.feed(&expected.ids[evaluator.ids().len()..length]).unwrap();
    expected.lengths.iter().flat_map(feed).collect()
}

fn assert_replies(llm: &Llm, model: &str) {
    let mut engine = llm.engine(&RunOptions::default().context(256)).unwrap();
    for expected in tiny::expected(model).greedy {
        let mut options = ReplyOptions::greedy().max_tokens(expected.ids.len());
        options.ignore_stop_ids = true;
        let reply = engine.stream(&expected.prompt_ids.into(), &options).unwrap().finish().unwrap();
        assert_eq!(reply.ids, expected.ids, "{model}");
    }
}

/// Adds one to a weight `steps` times.
fn count_up(device: &Device, steps: usize) -> Vec<f32> {
    let weight = Weight::new(device, HostTensor::from_f32("start", [2], &[1.0, 2.0]).unwrap()).unwrap();
    let mut session = Session::new(device).unwrap();
    let mut plan = session.plan((), move |g, ()| (0..steps).fold(g.weight(&weight), |x, _| x + 1.0).output()).unwrap();
    let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
    outputs.get(*outputs.io).unwrap().to_vec()
}

#[test]
fn a_worker_listens_on_loopback_and_warns() {
    let _alone = alone();
    let worker = Worker::start();
    assert!(worker.name.starts_with("rpc:127.0.0.1:") && worker.said.contains("no authentication"), "{}", worker.said);
    let device = named(&format!("RPC:localhost:{}", worker.port()));
    assert_eq!((device.kind(), device.name()), (DeviceKind::Rpc, &*worker.name));
    assert_eq!(named(&format!("{}#0", worker.name)).name(), worker.name);
    assert!(refusal(&format!("{}#1", worker.name)).ends_with("the worker's devices are #0 to #0"));
    assert!(Device::all().unwrap().iter().all(|device| device.kind() != DeviceKind::Rpc));
}

#[test]
fn two_workers_give_what_one_device_gives() {
    let _alone = alone();
    let workers = [Worker::start(), Worker::start()];
    let both = named(&format!("{},{}", workers[0].name, workers[1].name));
    for model in ["llama3", "qwen2", "qwen3", "phi3"] {
        let spread = load(model, &both, DType::F32);
        let placement: Vec<_> = spread.placement().iter().map(|(device, own)| (device.name(), own.clone())).collect();
        assert_eq!(placement, [(&*workers[0].name, 0..1), (&*workers[1].name, 1..2)]);
        let actual = logits(&spread, model);
        assert!(max_error(&actual, &logits(&load(model, &named("cpu"), DType::F32), model)) < 1e-4, "{model}");
        assert!(max_error(&actual, &tiny::logits(model).concat()) < 1e-4, "{model}");
        assert_replies(&spread, model);
    }
    assert_eq!(both.fallbacks(), [""; 0]);
}

#[test]
fn a_worker_takes_rounded_weights_beside_the_local_cpu() {
    let _alone = alone();
    let worker = Worker::start();
    for names in [format!("{},cpu", worker.name), format!("cpu,{}", worker.name)] {
        for (dtype, least) in [(DType::F16, 40.0), (DType::BF16, 28.0), (DType::Q8_0, 22.0), (DType::Q4_0, 7.0)] {
            let llm = load("qwen3", &named(&names), dtype);
            let snr = snr_db(&logits(&llm, "qwen3"), &tiny::logits("qwen3").concat());
            assert!(llm.placement().len() == 2 && snr > least, "{dtype} on {names}: {snr} dB");
        }
    }
}

#[test]
fn threads_take_turns_on_a_worker() {
    let _alone = alone();
    let worker = Worker::start();
    let llm = load("llama", &named(&worker.name), DType::F32);
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| assert_replies(&llm, "llama")))));
}

#[test]
fn a_plan_runs_again_after_other_memory_is_freed() {
    let _alone = alone();
    let worker = Worker::start();
    let mut session = Session::new(&named(&worker.name)).unwrap();
    let mut plan = session.plan((), |g, ()| g.constant([1], &[3.0]).square().output()).unwrap();
    for _ in 0..3 {
        let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
        assert_eq!(outputs.get(*outputs.io).unwrap(), [9.0]);
        drop(session.state(DType::F32, [4]).unwrap());
    }
}

#[test]
fn a_graph_with_no_ops_runs() {
    let _alone = alone();
    let worker = Worker::start();
    let mut session = Session::new(&named(&worker.name)).unwrap();
    let mut plan = session.plan((), |g, ()| g.constant([1], &[3.0]).output()).unwrap();
    let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
    assert_eq!(outputs.get(*outputs.io).unwrap(), [3.0]);
}

#[test]
fn a_deep_graph_overflows_no_stack() {
    let _alone = alone();
    let worker = Worker::start();
    let (remote, device) = (named(&worker.name), named(&format!("cpu,{}", worker.name)));
    let weight = Weight::new(&remote, HostTensor::from_f32("last", [1], &[0.5]).unwrap()).unwrap();
    let mut session = Session::new(&device).unwrap();
    // The view is the worker's first node, so ggml sends all that lies behind it.
    let plan = session.plan((), move |g, ()| {
        let counted = (0..40_000).fold(g.constant([2], &[1.0, 2.0]), |x, _| x + 1.0);
        (g.weight(&weight).square() + counted.narrow(0, 1..2) + &weight).output()
    });
    let mut plan = plan.unwrap();
    let outputs = plan.run(&mut session, (), |_, _| {}).unwrap();
    assert_eq!(outputs.get(*outputs.io).unwrap(), [40_002.75]);
}

#[test]
fn an_absent_worker_is_an_error_until_it_is_back() {
    let _alone = alone();
    let worker = Worker::start();
    let (name, port) = (worker.name.clone(), worker.port());
    assert_eq!(count_up(&named(&name), 3), [4.0, 5.0]);
    drop(worker);
    assert_eq!(refusal(&format!("cpu,{name}")), format!("connecting to {name} failed: no worker is listening there"));
    let _back = Worker::on(port);
    assert_eq!(count_up(&named(&name), 4), [5.0, 6.0]);
}

#[test]
fn a_worker_that_dies_is_an_error_on_its_device_alone() {
    let _alone = alone();
    let (worker, other) = (Worker::start(), Worker::start());
    let (name, port) = (worker.name.clone(), worker.port());
    let (device, survivor) = (named(&format!("cpu,{name}")), named(&other.name));
    let (llm, remote) = (load("llama", &device, DType::F32), named(&name));
    let mut evaluator = llm.evaluator(&RunOptions::default().context(64)).unwrap();
    evaluator.feed(&[1, 2]).unwrap();
    drop(worker);

    let errors = [
        evaluator.feed(&[3]).unwrap_err().to_string(),
        remote.memory().unwrap_err().to_string(),
        Session::new(&remote).unwrap_err().to_string(),
        Weight::new(&remote, HostTensor::from_f32("w", [1], &[1.0]).unwrap()).unwrap_err().to_string(),
    ];
    for error in errors {
        assert!(error.contains(&format!("using {name} failed: the worker was lost")), "{error}");
    }
    assert_eq!(count_up(&survivor, 1), [2.0, 3.0]);
    let _back = Worker::on(port);
    assert_replies(&load("llama", &named(&name), DType::F32), "llama");
    assert!(evaluator.feed(&[3]).is_err());
}

/// Passes one connection on to `worker`, and cuts it once `budget` bytes have gone either way. Gives how many did.
fn cut_after(listener: &TcpListener, worker: &Worker, budget: usize) -> usize {
    let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", worker.port())).unwrap());
    let passed = Mutex::new(0);
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut bytes = [0; 4096];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            let mut passed = passed.lock().unwrap();
            let allowed = count.min(budget - *passed);
            *passed += allowed;
            if to.write_all(&bytes[..allowed]).is_err() || allowed < count {
                break;
            }
        }
        [from, to].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&client, &server));
        pump(&server, &client);
    });
    passed.into_inner().unwrap()
}

#[test]
fn a_connection_cut_at_any_point_gives_an_error_or_the_right_answer() {
    let _alone = alone();
    let (worker, listener) = (Worker::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let work = || -> ggml_models::ggml_rs::Result<Vec<f32>> {
        let device = Device::named(&format!("rpc:{}", listener.local_addr().unwrap()))?.with_threads(1);
        let identity = (0..32 * 32).map(|at| f32::from(at % 33 == 0) * 127.0).collect::<Vec<_>>();
        let matrix = Matrix::new(&device, HostTensor::from_f32("w", [32, 32], &identity)?.convert(DType::Q8_0, 1)?)?;
        let mut session = Session::new(&device)?;
        let state = session.state(DType::F32, [1, 32])?;
        let mut plan = session.plan((), move |g, ()| {
            let row = g.constant([1, 32], &[127.0; 32]).linear(&matrix);
            g.write_rows(&state, g.constant_indices([0]), row).output()
        })?;
        let outputs = plan.run(&mut session, (), |_, _| {})?;
        Ok(outputs.get(*outputs.io)?.to_vec())
    };
    let attempt = |budget| {
        thread::scope(|scope| {
            let cutter = scope.spawn(|| cut_after(&listener, &worker, budget));
            (work(), cutter.join().unwrap())
        })
    };
    let (whole, total) = attempt(usize::MAX);
    assert_eq!(whole.unwrap(), [127.0 * 127.0; 32]);
    let mut failures = 0;
    for budget in (0..400).step_by(7).chain((400..total).step_by(61)) {
        match attempt(budget).0 {
            Ok(values) => assert_eq!(values, [127.0 * 127.0; 32], "cut after {budget} bytes"),
            Err(error) => {
                assert!(error.to_string().contains("worker"), "cut after {budget} bytes: {error}");
                failures += 1;
            }
        }
    }
    assert!(failures > 100, "{failures} in {total} bytes");
}

#[test]
fn a_busy_worker_is_an_error_until_it_is_free() {
    let _alone = alone();
    let worker = Worker::start();
    let other_program = TcpStream::connect(("127.0.0.1", worker.port())).unwrap();
    assert!(refusal(&worker.name).contains("serves one program at a time"));
    drop(other_program);
    assert_eq!(count_up(&named(&worker.name), 1), [2.0, 3.0]);
}

#[test]
fn what_is_no_worker_is_named() {
    let _alone = alone();
    let newer = [&28u64.to_le_bytes()[..], &[8, 1, 0], &[0; 25]].concat();
    let answers = [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "no ggml RPC worker"),
        (b"", "no ggml RPC worker"),
        (&newer, "speaks protocol 8.1.0, and this build 7.0.0"),
    ];
    for (answer, cause) in answers {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                stream.read_exact(&mut [0; 33]).unwrap();
                stream.write_all(answer).unwrap();
            });
            refusal(&format!("rpc:{}", listener.local_addr().unwrap()))
        });
        assert!(error.contains(cause), "{error}");
    }
    assert!(refusal("rpc:127.0.0.1").contains("no usable HOST:PORT"));
    assert!(refusal("rpc:[::1]:1").contains("no IPv4 address"));
}

#[test]
fn a_port_in_use_is_named() {
    let _alone = alone();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let output = worker_command(address.port()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && stderr.contains(&format!("listening on {address} failed")), "{stderr}");
}
