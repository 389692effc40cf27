//! Accepts connections, times them out, and drains them at the end.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::ServerOptions;

/// More wait in the listener's backlog.
const MOST_CONNECTIONS: usize = 1000;
const MOST_HEADER_BYTES: usize = 64 << 10;

pub async fn serve(
    listener: TcpListener,
    router: Router,
    options: &ServerOptions,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(options.header_timeout).max_buf_size(MOST_HEADER_BYTES);
    let (tasks, draining) = (TaskTracker::new(), CancellationToken::new());
    let (room, mut stop) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), pin!(stop));
    loop {
        let (stream, place) = tokio::select! {
            accepted = accept(&listener, &room) => accepted?,
            () = &mut stop => break,
        };
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(options.stall_timeout));
        let service = TowerToHyperService::new(router.clone());
        let connection = http.serve_connection(TokioIo::new(Box::pin(stream)), service).with_upgrades();
        let draining = draining.clone();
        tasks.spawn(async move {
            let (mut connection, _place) = (pin!(connection), place);
            // A connection's errors are its client's: it left, stalled, or did not speak HTTP.
            if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    draining.cancel();
    tasks.close();
    let cut_off = |_| anyhow!("connections still open after {:?} were cut off: {}", options.drain_timeout, tasks.len());
    timeout(options.drain_timeout, tasks.wait()).await.map_err(cut_off)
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
