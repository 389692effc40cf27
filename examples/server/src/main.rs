//! Serves chat, speech, transcription and embeddings through OpenAI's API, and calls through Moshi's.

#![forbid(unsafe_code)]

mod args;
mod backend_config;
mod setup;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ggml_serve::Server;
use tokio_util::sync::CancellationToken;

use crate::args::Args;
use crate::setup::Setup;

/// For parsing, tokenising and encoding audio. It bounds their memory too.
const HELPER_THREADS: usize = 16;

/// With no delay before it purges, it gives a finished request's memory back to the system. glibc's heaps fragment and grow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    ggml_terminal::run_with(std::env::args_os(), |args: Args| {
        let setup = Setup::new(&args)?;
        // First, so that a port in use does not wait for a download.
        let (host, port) = setup.address();
        let listener =
            TcpListener::bind((host, port)).with_context(|| format!("cannot listen on {host}, port {port}"))?;
        if let Some(warning) = exposure(listener.local_addr()?, args.api_key.is_some()) {
            ggml_terminal::warn(warning);
        }
        let options = setup.options()?;
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        let server = setup.load(Server::new(options)?)?;
        ggml_terminal::clear_progress();
        server.pace().into_iter().for_each(ggml_terminal::note);
        // One thread moves the bytes, and leaves the cores to the models.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(HELPER_THREADS).build()?;
        runtime.block_on(serve(server, listener, scheme))
    })
}

fn exposure(address: SocketAddr, has_key: bool) -> Option<String> {
    let is_exposed = !has_key && !address.ip().to_canonical().is_loopback();
    is_exposed.then(|| format!("anyone who can reach {address} can use this server; set --api-key"))
}

/// The first signal drains the server, and a second stops it.
async fn serve(server: Server, listener: TcpListener, scheme: &str) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, mut signal, stop) =
        (tokio::net::TcpListener::from_std(listener)?, signals()?, CancellationToken::new());
    let _ = writeln!(io::stdout(), "listening on {scheme}://{}", listener.local_addr()?);
    let second_signal = async {
        signal().await;
        ggml_terminal::note("finishing the requests in progress; signal again to stop now");
        stop.cancel();
        signal().await;
    };
    tokio::select! {
        outcome = server.serve(listener, stop.cancelled()) => outcome,
        () = second_signal => bail!("stopped before the requests in progress had finished"),
    }
}

#[cfg(unix)]
fn signals() -> io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn signals() -> io::Result<impl AsyncFnMut()> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || {
        interrupt.recv().await;
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_address_beyond_loopback_without_a_key_gets_a_warning() {
        let warns = |address: &str, has_key| super::exposure(address.parse().unwrap(), has_key).is_some();
        assert!(warns("0.0.0.0:80", false) && warns("[::]:80", false));
        assert!(!warns("0.0.0.0:80", true) && !warns("127.0.0.1:80", false) && !warns("[::1]:80", false));
    }
}
