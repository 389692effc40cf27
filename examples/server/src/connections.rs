//! Accepts connections, times them out, and drains them at the end.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::options::ServerOptions;
use crate::tls::Tls;

/// More wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 1000;
const MAX_HEADER_BYTES: usize = 64 << 10;
const TLS_FIRST_BYTE: u8 = 22;
const NEEDS_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n\
    This port speaks TLS: use https:// or wss://\n";

/// The work that a stopping server waits for.
#[derive(Clone, Default)]
pub struct Drain {
    pub tasks: TaskTracker,
    pub has_begun: CancellationToken,
}

pub async fn serve(
    listener: TcpListener,
    router: Router,
    options: &ServerOptions,
    drain: Drain,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(options.header_timeout);
    http.max_header_size(MAX_HEADER_BYTES).max_buf_size(MAX_HEADER_BYTES);
    let (room, mut stop) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), pin!(stop));
    loop {
        let (stream, place) = tokio::select! {
            accepted = accept(&listener, &room) => accepted?,
            () = &mut stop => break,
        };
        let opening = timeout(options.header_timeout, open(stream, options.tls.clone(), options.stall_timeout));
        let (http, service) = (http.clone(), TowerToHyperService::new(router.clone()));
        let draining = drain.has_begun.clone();
        // A connection's errors are its client's: it left, stalled, or did not speak our protocols.
        drain.tasks.spawn(async move {
            let _place = place;
            let Some(Ok(Ok(stream))) = draining.run_until_cancelled(opening).await else { return };
            let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
            if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    drain.has_begun.cancel();
    drain.tasks.close();
    let cut_off =
        |_| anyhow!("connections still open after {:?} were cut off: {}", options.drain_timeout, drain.tasks.len());
    timeout(options.drain_timeout, drain.tasks.wait()).await.map_err(cut_off)
}

async fn accept(listener: &TcpListener, room: &Arc<Semaphore>) -> Result<(TcpStream, OwnedSemaphorePermit)> {
    let place = room.clone().acquire_owned().await?;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                return Ok((stream, place));
            }
            Err(error) => {
                // Such as running out of file descriptors, which passes.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn open(
    mut stream: TcpStream,
    tls: Option<Tls>,
    stall: Duration,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    let mut first = [0];
    if tls.is_some() && stream.peek(&mut first).await? > 0 && first != [TLS_FIRST_BYTE] {
        stream.write_all(NEEDS_TLS).await?;
        linger(&mut stream).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(stall));
    Ok(match tls {
        Some(tls) => Either::Left(tls.0.accept(Box::pin(stream)).await?),
        None => Either::Right(Box::pin(stream)),
    })
}

/// Ends our side, and waits for the client to end its own. Closing with bytes unread would reset the connection, which
/// can destroy what we sent last.
pub async fn linger(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
    stream.shutdown().await?;
    tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop)
}
