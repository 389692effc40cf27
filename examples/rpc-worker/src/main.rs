//! Serves a device over ggml's RPC protocol.

#![forbid(unsafe_code)]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ggml_models::ggml_rs::RpcWorker;
use ggml_terminal::{DeviceArgs, note, warn};

/// Lends this machine's device to one program at a time, which names it `--device rpc:HOST:PORT`.
///
/// The protocol has no authentication or encryption: whoever can connect can run code as this user.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The IPv4 address to listen on; 0.0.0.0 is all of them
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST)]
    host: Ipv4Addr,
    /// The port; 0 picks a free one
    #[arg(short, long, default_value_t = 50052)]
    port: u16,
    #[command(flatten)]
    device: DeviceArgs,
}

fn main() -> ExitCode {
    ggml_terminal::run_with(std::env::args_os(), serve)
}

fn serve(args: Args) -> Result<()> {
    let device = args.device.open()?;
    warn(exposure(args.host));
    let worker = RpcWorker::start(&device, SocketAddrV4::new(args.host, args.port))?;
    note(format_args!("serving {device} as rpc:{}", worker.address()));
    Err(worker.wait().into())
}

fn exposure(host: Ipv4Addr) -> String {
    let who = if host.is_loopback() { "any user of this machine" } else { "ANYONE WHO CAN REACH THIS PORT" };
    format!("the RPC protocol has no authentication or encryption: {who} can run code as you")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warning_is_louder_beyond_loopback() {
        assert!(exposure(Ipv4Addr::LOCALHOST).contains("any user of this machine"));
        assert!(exposure(Ipv4Addr::UNSPECIFIED).contains("ANYONE WHO CAN REACH THIS PORT"));
    }
}
