//! One conversation's websocket: its place, and who goes next of the client, the models and the network.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use prometheus::{IntCounterVec, IntGauge};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::Message;

use super::Conversations;
use super::outbox::{Outbox, error_event};
use super::session::Session;
use crate::access::offered_protocols;
use crate::error::{ApiError, shortened};
use crate::websocket::{Ending, Protocol, Sink, Stream, receive};

/// With more bytes than this unsent, a response waits. With more than the next, the client's events do too.
const UNSENT_TO_RESPOND: usize = 256 << 10;
const UNSENT_TO_OBEY: usize = 4 << 20;
/// Events that must wait are still read, up to this many bytes, so that pings and a close behind them are seen.
const MAX_UNOBEYED: usize = 32 << 20;
/// What an event counts for besides its text.
const EVENT_BYTES: usize = 64;

pub struct Call {
    all: Arc<Conversations>,
    model: Option<String>,
    only_transcribes: bool,
    is_beta: bool,
}

/// Counts as an open conversation for as long as it lives.
struct Place<'a>(&'a IntGauge);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Call {
    pub fn new(all: Arc<Conversations>, request: &Request) -> Self {
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let value = |name| query.clone().find(|pair| pair.0 == name).map(|pair| pair.1.into_owned());
        let headers = request.headers();
        Self {
            all,
            model: value("model").filter(|model| !model.is_empty()),
            only_transcribes: value("intent").is_some_and(|intent| intent == "transcription"),
            is_beta: headers.get("openai-beta").is_some_and(|version| version == "realtime=v1")
                || offered_protocols(headers).any(|offered| offered == "openai-beta.realtime-v1"),
        }
    }

    fn admit(&self) -> Result<Place<'_>, Ending> {
        let Conversations { models, most, open, .. } = &*self.all;
        if self.is_beta {
            return Err(Ending::refused("the beta protocol is not served: use `client.realtime`, not `client.beta`"));
        }
        // Clients often have one of OpenAI's names built in.
        let is_known = |asked: &str| asked.starts_with("gpt-") || models.names().any(|name| name.answers_to(asked));
        if let Some(asked) = self.model.as_deref().filter(|asked| !is_known(asked)) {
            return Err(Ending::refused(format_args!("there is no model called {:?}", shortened(asked))));
        }
        open.inc();
        let place = Place(open);
        if open.get() as usize > *most { Err(Ending::Busy(*most)) } else { Ok(place) }
    }
}

impl Protocol for Call {
    const SUBPROTOCOL: &str = "realtime";
    /// The protocol's own limit, which is four minutes of PCM.
    const MAX_MESSAGE_BYTES: usize = 15 << 20;

    async fn converse(&self, sink: &mut Sink, stream: &mut Stream) -> Result<(), Ending> {
        let (_place, mut outbox, idle_timeout) = (self.admit()?, Outbox::default(), self.all.idle_timeout);
        let mut session = Session::open(&self.all.models, self.only_transcribes, &mut outbox)
            .map_err(|error| Ending::Refused(error.message))?;
        // A client may have nothing to say for long, so only one that does not answer a ping has gone.
        let (mut last_heard, mut has_pinged) = (Instant::now(), false);
        let (mut unobeyed, mut unobeyed_bytes) = (VecDeque::<Vec<u8>>::new(), 0);
        loop {
            let may_respond = outbox.bytes() < UNSENT_TO_RESPOND;
            let may_obey = outbox.bytes() < UNSENT_TO_OBEY && !session.is_behind();
            let may_read = unobeyed_bytes < MAX_UNOBEYED && (unobeyed.is_empty() || !may_obey);
            let deadline = last_heard + if has_pinged { idle_timeout } else { idle_timeout / 2 };
            tokio::select! {
                sent = poll_fn(|context| outbox.poll_send(sink, context)) => sent.map_err(|_| Ending::Done)?,
                progress = session.progress(may_respond) => session.advance(progress, &mut outbox).await,
                Some(event) = async { unobeyed.pop_front() }, if may_obey => {
                    unobeyed_bytes -= EVENT_BYTES + event.len();
                    session.receive(&event, &mut outbox).await;
                }
                message = receive::<Self>(stream), if may_read => {
                    if let message @ (Message::Text(_) | Message::Binary(_)) = message? {
                        unobeyed_bytes += EVENT_BYTES + message.len();
                        unobeyed.push_back(message.into_data().into());
                    }
                    (last_heard, has_pinged) = (Instant::now(), false);
                }
                () = sleep_until(deadline), if may_read => {
                    if has_pinged {
                        return Err(Ending::refused(format_args!("nothing has come for {idle_timeout:?}")));
                    }
                    outbox.push(Message::Ping(Default::default()));
                    has_pinged = true;
                }
            }
            if !may_read {
                last_heard = Instant::now();
            }
            // Other connections share this thread.
            yield_now().await;
        }
    }

    fn error(ending: &Ending, problem: String) -> Message {
        let status = match ending {
            Ending::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Ending::Failed(_) | Ending::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        error_event(&ApiError::new(status, problem), None)
    }

    fn endings(&self) -> &IntCounterVec {
        &self.all.ended
    }
}
