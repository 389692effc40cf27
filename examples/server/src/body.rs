//! Reads request bodies, within a limit for each and one for all together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use futures_util::StreamExt;
use hyper::body::Body as _;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::error::{ApiError, ApiResult};

const MAX_BYTES_IN_ALL: usize = 64 << 20;
/// A body up to this size is never refused for want of room. The limit on connections bounds these.
const SMALL_BYTES: usize = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// Most requests.
pub type Body = Limited<8, 30>;
/// A recording, up to OpenAI's limit.
pub type Upload = Limited<25, 120>;

/// A whole body of up to `MIB` that arrived within `SECONDS`. It counts against the [`Budget`] until it is dropped.
pub struct Limited<const MIB: usize, const SECONDS: u64> {
    pub bytes: Vec<u8>,
    _claim: Claim,
}

impl<S: Sync, const MIB: usize, const SECONDS: u64> FromRequest<S> for Limited<MIB, SECONDS> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let budget =
            request.extensions().get::<Budget>().ok_or_else(|| ApiError::internal("the route has no budget"))?;
        let claim = budget.claim();
        let (expects_continue, size) = (request.headers().contains_key(EXPECT), request.body().size_hint());
        let mut pieces = request.into_body().into_data_stream();
        let error = match size.exact().map_or(Ok(MIB << 20), usize::try_from) {
            Ok(most) if most <= MIB << 20 => match receive(&mut pieces, most, claim).await {
                Ok(body) => return Ok(body),
                Err(error) => error,
            },
            _ if expects_continue => return Err(too_large(MIB)),
            _ => too_large(MIB),
        };
        // Closing on a client that is still sending would show it a reset instead of the refusal.
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = pieces.next().await {} }));
        Err(error)
    }
}

/// Memory is taken as the bytes arrive, so a length that is only declared costs nothing.
async fn receive<const MIB: usize, const SECONDS: u64>(
    pieces: &mut BodyDataStream,
    most: usize,
    claim: Claim,
) -> ApiResult<Limited<MIB, SECONDS>> {
    let reading = async {
        let mut bytes = Vec::new();
        while let Some(piece) = pieces.next().await {
            let cut = |error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body could not be read: {error}"));
            let piece = piece.map_err(cut)?;
            let length = bytes.len() + piece.len();
            if length > most {
                return Err(too_large(MIB));
            }
            if length > bytes.capacity() {
                let capacity = length.next_power_of_two().min(most);
                claim.grow_to(capacity)?;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&piece);
        }
        claim.keep().map(|()| bytes)
    };
    match timeout(Duration::from_secs(SECONDS), claim.evicted.run_until_cancelled(reading)).await {
        Ok(Some(bytes)) => Ok(Limited { bytes: bytes?, _claim: claim }),
        Ok(None) => Err(no_room()),
        Err(_) => {
            let message = format!("the body did not arrive within {SECONDS} s");
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message))
        }
    }
}

fn too_large(mib: usize) -> ApiError {
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {mib} MiB"))
}

fn no_room() -> ApiError {
    ApiError::busy("too many large bodies are arriving")
}

/// The memory of the large bodies. When it runs out, the unfinished body that has held the most for the longest is
/// refused, so slow senders cannot keep it from quick ones.
#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Holdings>>);

#[derive(Default)]
struct Holdings {
    by_claim: BTreeMap<u64, Holding>,
    claims: u64,
}

struct Holding {
    bytes: usize,
    since: Instant,
    /// `None` once the body is whole.
    evict: Option<CancellationToken>,
}

struct Claim {
    budget: Budget,
    id: u64,
    evicted: CancellationToken,
}

impl Budget {
    pub fn bytes_in_use(&self) -> usize {
        self.lock().bytes()
    }

    fn claim(&self) -> Claim {
        let mut holdings = self.lock();
        holdings.claims += 1;
        Claim { budget: self.clone(), id: holdings.claims, evicted: CancellationToken::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Holdings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Holdings {
    fn bytes(&self) -> usize {
        self.by_claim.values().map(|holding| holding.bytes).sum()
    }

    fn evict_one(&mut self) -> Option<()> {
        let now = Instant::now();
        let unfinished = self.by_claim.iter().filter(|(_, holding)| holding.evict.is_some());
        let (&id, _) =
            unfinished.max_by_key(|(_, holding)| holding.bytes as u128 * (now - holding.since).as_nanos())?;
        self.by_claim.remove(&id)?.evict.map(|evict| evict.cancel())
    }
}

impl Claim {
    fn grow_to(&self, bytes: usize) -> ApiResult<()> {
        let mut holdings = self.budget.lock();
        if bytes > SMALL_BYTES {
            let new = || Holding { bytes, since: Instant::now(), evict: Some(self.evicted.clone()) };
            holdings.by_claim.entry(self.id).or_insert_with(new).bytes = bytes;
            while holdings.bytes() > MAX_BYTES_IN_ALL && holdings.evict_one().is_some() {}
        }
        self.check()
    }

    /// Marks the body as whole, after which it is not evicted.
    fn keep(&self) -> ApiResult<()> {
        self.budget.lock().by_claim.entry(self.id).and_modify(|holding| holding.evict = None);
        self.check()
    }

    fn check(&self) -> ApiResult<()> {
        if self.evicted.is_cancelled() { Err(no_room()) } else { Ok(()) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.lock().by_claim.remove(&self.id);
    }
}
