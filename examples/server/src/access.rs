//! Who may call: the key, and the rules for pages in a browser.

use std::future::ready;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::Request;
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::map_request;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};

use crate::error::{ApiError, ApiResult, shortened};
use crate::options::ServerOptions;

const ANY: &str = "*";

pub struct Access {
    key: Option<String>,
    origins: Vec<String>,
    is_loopback: bool,
}

impl Access {
    pub fn new(options: &ServerOptions) -> Result<Self> {
        let is_usable = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            options.api_key.iter().all(is_usable),
            "the API key must be printable ASCII, without spaces, and not empty"
        );
        let origin = |given: &String| {
            let origin = given.trim_end_matches('/').to_ascii_lowercase();
            let is_origin =
                origin == ANY || (authority_of(&origin).and_then(host_of).is_some() && !origin.contains(ANY));
            ensure!(is_origin, "{given:?} is not an origin: write it as https://example.com or http://localhost:3000");
            let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
            Ok(origin.strip_suffix(usual_port).unwrap_or(&origin).to_owned())
        };
        let origins = options.allowed_origins.iter().map(origin).collect::<Result<_>>()?;
        Ok(Self { key: options.api_key.clone(), origins, is_loopback: true })
    }

    pub fn listening_on(self, address: SocketAddr) -> Self {
        Self { is_loopback: address.ip().to_canonical().is_loopback(), ..self }
    }

    /// Refuses what another site's page sent, unless that site is allowed.
    fn check_site(&self, headers: &HeaderMap) -> ApiResult<()> {
        let (origin, host) = (text(headers, header::ORIGIN), text(headers, header::HOST));
        let allows = |wanted: &str| self.origins.iter().any(|allowed| allowed == wanted);
        let refuse =
            |message: String| Err(ApiError::new(StatusCode::FORBIDDEN, message).with_code("origin_not_allowed"));
        if allows(ANY) || origin.is_some_and(allows) {
            return Ok(());
        }
        let is_foreign = match (origin, text(headers, HeaderName::from_static("sec-fetch-site"))) {
            (_, Some("same-origin" | "none")) => false,
            (_, Some(_)) => true,
            (Some(origin), None) => !authority_of(origin).zip(host).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b)),
            (None, None) => false,
        };
        if is_foreign {
            let site = shortened(origin.unwrap_or("another site"));
            return refuse(format!("pages from {site} may not call this server unless --allow-origin names them"));
        }
        // Any site can point its own name at this machine, and its pages then look like ours. They lack the key, though.
        let could_be_rebound = self.key.is_none() && (self.is_loopback || origin.is_some());
        match host.filter(|host| could_be_rebound && !self.is_our_host(host)) {
            Some(host) => {
                refuse(format!("to be called as {}, this server needs --api-key or --allow-origin", shortened(host)))
            }
            None => Ok(()),
        }
    }

    fn is_our_host(&self, authority: &str) -> bool {
        let Some(host) = host_of(authority) else { return false };
        let is_allowed =
            self.origins.iter().any(|origin| authority_of(origin).and_then(host_of).as_ref() == Some(&host));
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_allowed || is_address || host == "localhost" || host.ends_with(".localhost")
    }

    fn check_key(&self, headers: &HeaderMap) -> ApiResult<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let problem = match given_key(headers) {
            Some(given) if given.ct_eq(key.as_bytes()).into() => return Ok(()),
            Some(_) => "the API key is wrong",
            None => "this server needs an API key, sent as `Authorization: Bearer KEY`",
        };
        Err(ApiError::new(StatusCode::UNAUTHORIZED, problem).with_code("invalid_api_key"))
    }
}

/// Puts the rules before `routes`. A browser sends no key with its preflight, so CORS comes between the two checks.
pub fn guard<S: Clone + Send + Sync + 'static>(routes: Router<S>, access: Access) -> Router<S> {
    // Only pages that may call get this far.
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
        .max_age(Duration::from_secs(600));
    let access = Arc::new(access);
    let rule = |check: fn(&Access, &HeaderMap) -> ApiResult<()>| {
        let access = access.clone();
        map_request(move |request: Request| ready(check(&access, request.headers()).map(|()| request)))
    };
    routes.layer(rule(Access::check_key)).layer(cors).layer(rule(Access::check_site))
}

/// Websocket clients often cannot set a header. They may send the key as a subprotocol, or as the password in their URL.
fn given_key(headers: &HeaderMap) -> Option<Vec<u8>> {
    let credentials = |wanted: &str| {
        let (scheme, given) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
        scheme.eq_ignore_ascii_case(wanted).then(|| given.trim())
    };
    let in_protocol = |offered: &str| match offered.strip_prefix("openai-insecure-api-key.") {
        Some(key) => Some(key.into()),
        None => URL_SAFE_NO_PAD.decode(offered.strip_prefix("key.")?).ok(),
    };
    let subprotocol = || offered_protocols(headers).find_map(in_protocol);
    let password = || {
        let both = STANDARD.decode(credentials("basic")?).ok()?;
        Some(both.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
    };
    let is_websocket = headers.contains_key(header::SEC_WEBSOCKET_KEY);
    credentials("bearer").map(Vec::from).or_else(|| subprotocol().or_else(password).filter(|_| is_websocket))
}

pub fn offered_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

/// A header that is not text is there, and matches nothing.
fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn authority_of(origin: &str) -> Option<&str> {
    origin.split_once("://").map(|(_, authority)| authority)
}

fn host_of(authority: &str) -> Option<String> {
    Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}
