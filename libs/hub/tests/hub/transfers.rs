//! Cuts, stalls, busy servers, other processes and cancelling.

use std::cell::Cell;
use std::fs::{self, File};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ggml_hub::Error;
use ggml_test_support::hub::{Fault, blob_name};

use crate::{Desk, GGUF, SIZE, WEIGHTS, always, weights};

const MOST: usize = SIZE / 10 * 9;

#[test]
fn a_cut_resumes_where_it_was() {
    let desk = Desk::with_gguf();
    desk.hub.fail(WEIGHTS, [Fault::Cut(MOST)]);
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts(), [0, MOST]);
}

#[test]
fn cuts_are_retried_for_as_long_as_bytes_arrive() {
    let desk = Desk::with_gguf();
    desk.hub.fail(WEIGHTS, always(Fault::Cut(SIZE / 16)));
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts(), (0..SIZE).step_by(SIZE / 16).collect::<Vec<_>>());
}

#[test]
fn the_next_run_resumes_what_one_gave_up_on() {
    let desk = Desk::with_gguf();
    desk.hub.fail(WEIGHTS, [Fault::Cut(MOST)].into_iter().chain(always(Fault::Cut(0))));
    desk.refuses(GGUF, "m.gguf: the connection failed");
    desk.hub.fail(WEIGHTS, []);
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts(), [0, MOST, MOST, MOST, MOST, MOST, MOST]);
}

#[test]
fn a_server_that_ignores_ranges_still_gives_the_file() {
    let desk = Desk::with_gguf();
    desk.hub.fail(WEIGHTS, [Fault::Cut(MOST), Fault::NoRange]);
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts(), [0, MOST]);
}

#[test]
fn a_partial_file_of_wrong_bytes_is_started_again() {
    for length in [1000, SIZE, SIZE + 1] {
        let desk = Desk::with_gguf();
        fs::create_dir_all(desk.cached("blobs")).unwrap();
        let partial = desk.cached(&format!("blobs/{}.incomplete", blob_name("m.gguf", &weights(1))));
        fs::write(partial, vec![0; length]).unwrap();
        desk.gives(GGUF, &weights(1));
    }
}

#[test]
fn a_stall_times_out_and_resumes() {
    let mut desk = Desk::with_gguf();
    desk.settings.timeout = Duration::from_secs(1);
    desk.hub.fail(WEIGHTS, [Fault::Stall(MOST)]);
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts().last(), Some(&MOST));
}

#[test]
fn a_silent_server_is_given_up_on() {
    let mut desk = Desk::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    desk.settings.endpoint = format!("http://{}", silent.local_addr().unwrap());
    desk.settings.timeout = Duration::from_millis(100);
    desk.refuses(GGUF, "sent nothing for 0.1 s");
}

#[test]
fn the_wait_that_a_server_asks_for_is_kept() {
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    let dated = format!("Retry-After: {date}\r\n");
    let started = Instant::now();
    let first = Desk::with_gguf();
    first.hub.fail("HEAD", [Fault::status(503, &dated)]);
    first.gives(GGUF, &weights(1));
    assert!(started.elapsed() > Duration::from_millis(1500));

    for (requests, header) in [(WEIGHTS, "Retry-After: 1\r\n"), ("GET /api", "RateLimit: \"api\";r=0;t=1\r\n")] {
        let started = Instant::now();
        let desk = Desk::with_gguf();
        desk.hub.fail(requests, [Fault::status(429, header)]);
        desk.gives("a/b", &weights(1));
        assert!(started.elapsed() >= Duration::from_secs(1));
    }
}

#[test]
fn a_wait_of_hours_is_an_error() {
    let desk = Desk::with_gguf();
    desk.hub.fail("", [Fault::status(429, "Retry-After: 7200\r\n")]);
    desk.refuses(GGUF, "try again in 7200 s");
}

/// Each fetch opens the lock for itself, so threads contend as processes do.
#[test]
fn a_second_download_waits_and_uses_the_first_ones_file() {
    let desk = &Desk::with_gguf();
    desk.hub.fail(WEIGHTS, [Fault::Cut(MOST), Fault::status(503, "Retry-After: 1\r\n")]);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| desk.gives(GGUF, &weights(1)));
        }
    });
    assert_eq!(desk.starts(), [0, MOST, MOST]);
}

#[cfg(unix)]
#[test]
fn a_lock_file_that_its_holder_deletes_is_not_the_lock_any_more() {
    let desk = Desk::with_gguf();
    let path = desk.settings.cache.join(format!(".locks/models--a--b/{}.lock", blob_name("m.gguf", &weights(1))));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::create_dir_all(desk.cached("blobs")).unwrap();
    // While it waits, the fetch reports the holder's progress.
    fs::write(desk.cached(&format!("blobs/{}.incomplete", blob_name("m.gguf", &weights(1)))), [1]).unwrap();
    let locked = || File::create(&path).inspect(|file| file.lock().unwrap()).unwrap();
    let holder = Cell::new(locked());
    let polls = Cell::new(0);
    let outcome = desk.fetch_until(GGUF, |done| {
        if done > 0 && polls.replace(polls.get() + 1) == 0 {
            fs::remove_file(&path).unwrap();
            holder.set(locked());
        }
        polls.get() > 10
    });
    assert!(matches!(outcome, Err(Error::Cancelled)) && desk.starts().is_empty());
}

#[test]
fn cancelling_ends_a_stall_and_keeps_the_bytes() {
    let desk = Desk::with_gguf();
    desk.hub.fail(WEIGHTS, [Fault::Stall(MOST)]);
    let polls = Cell::new(0);
    let stalled = |done| done == MOST as u64 && polls.replace(polls.get() + 1) > 3;
    assert!(matches!(desk.fetch_until(GGUF, stalled), Err(Error::Cancelled)));
    desk.gives(GGUF, &weights(1));
    assert_eq!(desk.starts(), [0, MOST]);
}

#[test]
fn cancelling_ends_the_wait_for_a_busy_server_or_a_lock() {
    let desk = Desk::with_gguf();
    let cancelled = || {
        let started = Instant::now();
        matches!(desk.fetch_until(GGUF, |_| started.elapsed() > Duration::from_millis(500)), Err(Error::Cancelled))
    };
    desk.hub.fail("", [Fault::status(429, "Retry-After: 500\r\n")]);
    assert!(cancelled());

    let locks = desk.settings.cache.join(".locks/models--a--b");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join(format!("{}.lock", blob_name("m.gguf", &weights(1))))).unwrap();
    lock.lock().unwrap();
    assert!(cancelled());
    assert!(desk.starts().is_empty());
}
