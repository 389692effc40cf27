//! Devices on other machines, through ggml's RPC protocol.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream, ToSocketAddrs};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::ffi::{Backends, rpc};
use crate::relay::TIMEOUT;
use crate::{Device, DeviceKind, Error, Result};

/// The devices of the worker at `HOST:PORT`, or one of them with `#N` added.
pub(crate) fn connect(name: &str) -> Result<Device> {
    let failed = |cause: String| Error::backend(format!("connecting to rpc:{name}"), cause);
    let (endpoint, number) = name.split_once('#').map_or((name, None), |(endpoint, number)| (endpoint, Some(number)));
    let address = resolve(endpoint).map_err(failed)?;
    let (devices, connection) = rpc::connect(address)?;
    let chosen = match number.map(|number| number.parse().ok().and_then(|at: usize| devices.get(at..=at))) {
        None => &devices[..],
        Some(one) => one.ok_or_else(|| failed(format!("the worker's devices are #0 to #{}", devices.len() - 1)))?,
    };
    Device::group(chosen.iter().map(|&raw| Device::from_raw(raw).over(connection.clone())))
}

fn resolve(name: &str) -> Result<SocketAddrV4, String> {
    let mut found = name.to_socket_addrs().map_err(|error| format!("it is no usable HOST:PORT ({error})"))?;
    let ipv4 = found.find_map(|address| if let SocketAddr::V4(address) = address { Some(address) } else { None });
    ipv4.ok_or_else(|| "the host has no IPv4 address, which the protocol needs".into())
}

/// Lends a device to one other program at a time, which names it `rpc:HOST:PORT`. Needs the `rpc` feature.
///
/// **The protocol has no authentication or encryption, and trusts its client.** Whoever can connect can crash this
/// process or run code in it, so the crate's safety promise does not cover a worker. It serves until the process ends.
#[derive(Debug)]
pub struct RpcWorker {
    address: SocketAddrV4,
    server: JoinHandle<()>,
}

impl RpcWorker {
    /// Serves `device`, or each member of a group, and returns once it listens. Port 0 picks a free one.
    pub fn start(device: &Device, address: SocketAddrV4) -> Result<Self> {
        let members = device.members();
        if members.iter().any(|member| member.kind() == DeviceKind::Rpc) {
            return Err(Error::Usage("a worker cannot serve another worker's device".into()));
        }
        // ggml prints why it cannot start a device or bind an address, but does not return it.
        drop(Backends::new(&device.clone().with_threads(1))?);
        let action = format!("listening on {address}");
        let failed = |error: io::Error| Error::backend(&action, error.to_string());
        let port = TcpListener::bind(address).and_then(|listener| listener.local_addr()).map_err(failed)?.port();
        let address = SocketAddrV4::new(*address.ip(), port);

        let serve = rpc::server(address, members.iter().map(|member| member.raw).collect(), device.threads())?;
        let server = thread::Builder::new().stack_size(rpc::STACK_BYTES).spawn(serve).map_err(failed)?;
        let own = if address.ip().is_unspecified() { SocketAddrV4::new(Ipv4Addr::LOCALHOST, port) } else { address };
        while TcpStream::connect_timeout(&own.into(), TIMEOUT).is_err() {
            if server.is_finished() {
                return Err(Error::backend(action, "ggml's server did not start"));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(Self { address, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// Blocks for as long as it serves, which is until its socket fails.
    pub fn wait(self) -> Error {
        let _ = self.server.join();
        Error::backend(format!("listening on {}", self.address), "the socket accepts no more connections")
    }
}
