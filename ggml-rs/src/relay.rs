//! A relay on loopback between ggml's RPC client and a worker.
//!
//! The client aborts, on a thread of its own, when its socket fails. So it talks only to this relay. If the worker is
//! lost, the relay notes why and gives harmless answers in its place, and the wrapper turns the note into an error.
//!
//! A request is its command, its length and its bytes. Some have an answer, which is its length and its bytes.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// The protocol of the pinned ggml. Its last number changes with the numbering of ops, so all three must agree.
const VERSION: [u8; 3] = [7, 0, 0];
/// What each end says about transports other than TCP.
const CAPABILITY_BYTES: usize = 24;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
/// Tensors pass through in pieces of this many bytes.
const PIECE: usize = 1 << 16;

// The commands that have an answer: `rpc_cmd` in ggml-rpc.cpp.
const ALLOC_BUFFER: u8 = 0;
const GET_ALIGNMENT: u8 = 1;
const GET_MAX_SIZE: u8 = 2;
const BUFFER_GET_BASE: u8 = 3;
const SET_TENSOR_HASH: u8 = 7;
const GET_TENSOR: u8 = 8;
const COPY_TENSOR: u8 = 9;
const GET_DEVICE_MEMORY: u8 = 11;
const GET_ALLOC_SIZE: u8 = 13;
const HELLO: u8 = 14;
const DEVICE_COUNT: u8 = 15;

/// Why a worker can no longer be used. It is set before any answer that was made up.
pub(crate) type Loss = Arc<OnceLock<String>>;

/// Dropping it frees the worker for another program.
pub(crate) struct Relay {
    /// Where ggml is to connect.
    pub(crate) address: SocketAddr,
    pub(crate) loss: Loss,
    worker: TcpStream,
    is_closed: Arc<OnceLock<()>>,
}

impl Relay {
    pub(crate) fn start(worker: SocketAddrV4) -> Result<Self, String> {
        let (worker, devices) = greet(worker)?;
        Self::listen(worker, devices).map_err(|error| format!("cannot start a relay on loopback: {error}"))
    }

    fn listen(worker: TcpStream, devices: u32) -> io::Result<Self> {
        // A run may take any time, so only the system can tell a busy worker from one that has vanished.
        worker.set_read_timeout(None)?;
        SockRef::from(&worker).set_tcp_keepalive(&TcpKeepalive::new().with_time(TIMEOUT).with_interval(TIMEOUT))?;
        worker.set_nodelay(true)?;
        let (listener, loss) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Loss::default());
        let (reader, writer) = (BufReader::new(worker.try_clone()?), BufWriter::new(worker.try_clone()?));
        let mut link = Link { reader, writer, devices, loss: loss.clone() };
        let relay = Self { address: listener.local_addr()?, loss, worker, is_closed: Arc::default() };
        let is_closed = relay.is_closed.clone();
        // ggml connects once to count the devices, and again to use them.
        thread::Builder::new().name("ggml-rpc-relay".into()).spawn(move || {
            for client in listener.incoming().take_while(|_| is_closed.get().is_none()).flatten() {
                let _ = link.serve(&client);
            }
        })?;
        Ok(relay)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.is_closed.set(());
        let _ = self.worker.shutdown(Shutdown::Both);
        // Wakes the thread, which then ends.
        let _ = TcpStream::connect_timeout(&self.address, TIMEOUT);
    }
}

/// The relay's side of its connection to the worker.
struct Link {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    devices: u32,
    loss: Loss,
}

impl Link {
    /// Serves until `client` hangs up.
    fn serve(&mut self, client: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let (mut requests, mut answers, mut piece) = (BufReader::new(client), BufWriter::new(client), vec![0; PIECE]);
        loop {
            let ([command], length) = (read_array(&mut requests)?, u64::from_le_bytes(read_array(&mut requests)?));
            // The worker has answered these already, and takes only one greeting.
            let is_forwarded = !matches!(command, HELLO | DEVICE_COUNT);
            self.attempt(is_forwarded, |link| link.writer.write_all(&header(command, length)));
            let mut last_field = 0;
            for size in pieces(length) {
                requests.read_exact(&mut piece[..size])?;
                last_field = piece[..size].last_chunk().copied().map_or(0, u64::from_le_bytes);
                self.attempt(is_forwarded, |link| link.writer.write_all(&piece[..size]));
            }
            self.attempt(is_forwarded, |link| link.writer.flush());

            let Some((length, stand_in)) = self.answer_to(command, last_field) else { continue };
            self.attempt(is_forwarded, |link| expect_length(&mut link.reader, length));
            answers.write_all(&length.to_le_bytes())?;
            for size in pieces(length) {
                if !self.attempt(is_forwarded, |link| link.reader.read_exact(&mut piece[..size])) {
                    piece[..size].fill(0);
                    piece[..8].copy_from_slice(&stand_in.to_le_bytes());
                }
                answers.write_all(&piece[..size])?;
            }
            answers.flush()?;
        }
    }

    /// Whether `step` was `wanted` and worked. The first to fail is the last that is tried.
    fn attempt(&mut self, wanted: bool, step: impl FnOnce(&mut Self) -> io::Result<()>) -> bool {
        let note = |link: &Self, error: io::Error| {
            let is_closed = error.kind() == ErrorKind::UnexpectedEof;
            let _ = link.loss.set(if is_closed { "it closed the connection".into() } else { error.to_string() });
        };
        wanted && self.loss.get().is_none() && step(self).map_err(|error| note(self, error)).is_ok()
    }

    /// The length of the answer, if there is one, and the number that starts it when the worker gives none. The rest
    /// is then zeros.
    fn answer_to(&self, command: u8, last_field: u64) -> Option<(u64, u64)> {
        Some(match command {
            HELLO => {
                (4 + CAPABILITY_BYTES as u64, VERSION.iter().rev().fold(0, |all, &part| all << 8 | u64::from(part)))
            }
            DEVICE_COUNT => (4, self.devices.into()),
            ALLOC_BUFFER | GET_DEVICE_MEMORY => (16, 0),
            GET_ALLOC_SIZE => (8, 0),
            // ggml asserts that these are a power of two, and not null.
            GET_ALIGNMENT | BUFFER_GET_BASE => (8, 256),
            GET_MAX_SIZE => (8, u64::MAX),
            SET_TENSOR_HASH | COPY_TENSOR => (1, 1),
            GET_TENSOR => (last_field, 0),
            _ => return None,
        })
    }
}

/// Connects to a worker, and gives the number of its devices.
fn greet(address: SocketAddrV4) -> Result<(TcpStream, u32), String> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            format!("no answer in {} s: a worker serves one program at a time", TIMEOUT.as_secs())
        }
        ErrorKind::ConnectionRefused => "no worker is listening there".into(),
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "what listens there is no ggml RPC worker, or one of another version".into()
        }
        _ => error.to_string(),
    };
    let mut stream = TcpStream::connect_timeout(&address.into(), TIMEOUT).map_err(explain)?;
    stream.set_read_timeout(Some(TIMEOUT)).map_err(explain)?;
    let hello: [u8; 4 + CAPABILITY_BYTES] = ask(&mut stream, HELLO, &[0; CAPABILITY_BYTES]).map_err(explain)?;
    if hello[..3] != VERSION {
        let dotted = |version: &[u8]| format!("{}.{}.{}", version[0], version[1], version[2]);
        return Err(format!("the worker speaks protocol {}, and this build {}", dotted(&hello), dotted(&VERSION)));
    }
    match u32::from_le_bytes(ask(&mut stream, DEVICE_COUNT, &[]).map_err(explain)?) {
        count @ 1..=255 => Ok((stream, count)),
        count => Err(format!("the worker claims {count} devices")),
    }
}

fn ask<const N: usize>(stream: &mut TcpStream, command: u8, request: &[u8]) -> io::Result<[u8; N]> {
    stream.write_all(&[&header(command, request.len() as u64), request].concat())?;
    expect_length(stream, N as u64)?;
    read_array(stream)
}

fn header(command: u8, length: u64) -> Vec<u8> {
    [&[command], &length.to_le_bytes()[..]].concat()
}

fn expect_length(answer: &mut impl Read, length: u64) -> io::Result<()> {
    let is_right = u64::from_le_bytes(read_array(answer)?) == length;
    is_right.then_some(()).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "its answer has the wrong length"))
}

fn read_array<const N: usize>(source: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn pieces(length: u64) -> impl Iterator<Item = usize> {
    (0..length).step_by(PIECE).map(move |start| (length - start).min(PIECE as u64) as usize)
}
