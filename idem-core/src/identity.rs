//! What a caller says about one call.

use std::fmt;

use serde::Serialize;

use crate::canonical::{self, Arguments};
use crate::cause::{Cause, ErrorKind};
#[cfg(feature = "signed-keys")]
use crate::signed::KeyIssuer;
use crate::unwritten::{self, Read};

/// What identifies one call: its key, whose key that is, and the request that a retry must repeat.
///
/// Each part is serialized as it is given, so nothing stays borrowed. A part that cannot be used is reported
/// by the call, before its body runs.
///
/// ```
/// # use idem_core as idem_diesel;
/// use idem_diesel::Identity;
///
/// let (shop, order, cents) = ("north", 7, 500);
/// let identity = Identity::new(&("refund", order)).scope(shop).argument(&cents);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Identity {
    pub(crate) key: Result<Option<String>, ErrorKind>,
    pub(crate) scope: Result<String, ErrorKind>,
    pub(crate) request: Result<Request, Cause>,
    /// Each argument as JSON, or `None` once the fingerprint has a part that is not stored.
    stored_arguments: Option<Vec<String>>,
    /// The request as earlier releases wrote it, if that differs.
    pub(crate) former_request: Option<String>,
    #[cfg(feature = "signed-keys")]
    pub(crate) issuer: Option<KeyIssuer>,
}

#[derive(Clone)]
pub(crate) enum Request {
    Arguments(Arguments),
    Whole(Option<String>),
}

impl Identity {
    /// A call with this key, in the scope `()`, with no arguments. A key that is `None` is missing.
    pub fn new<K: Serialize + ?Sized>(key: &K) -> Self {
        Self {
            key: canonical::key(key),
            scope: canonical::scope(&()),
            request: Ok(Request::Arguments(Arguments::default())),
            stored_arguments: Some(Vec::new()),
            former_request: None,
            #[cfg(feature = "signed-keys")]
            issuer: None,
        }
    }

    /// Says whose key it is.
    ///
    /// A replay skips the body and any authorisation inside it, so whoever shares a scope can read its
    /// responses.
    pub fn scope<S: Serialize + ?Sized>(mut self, scope: &S) -> Self {
        self.scope = canonical::scope(scope);
        self
    }

    /// Adds one argument to the fingerprint, as the attribute does for each of a function's.
    ///
    /// This discards what [`request`](Self::request) set. It sees only what the argument writes, so add a field with
    /// `#[serde(skip_serializing)]` as an argument of its own.
    pub fn argument<A: Serialize + ?Sized>(self, argument: &A) -> Self {
        add_argument::<false, A>(self, argument, None)
    }

    /// Like [`argument`](Self::argument), for a run of steps. The completer gets all such arguments back as a tuple.
    pub fn stored_argument<A: Serialize + ?Sized>(self, argument: &A) -> Self {
        add_argument::<true, A>(self, argument, None)
    }

    /// Fingerprints this value in place of any arguments. `()` is never compared.
    pub fn request<R: Serialize + ?Sized>(mut self, request: &R) -> Self {
        self.stored_arguments = None;
        self.request = canonical::request(request).map(Request::Whole).map_err(Cause::from);
        self
    }

    /// Fingerprints an HTTP request: its method, path, query and body, by their content.
    ///
    /// What [`request`](Self::request) or [`argument`](Self::argument) has set before counts too. After `request(&())`
    /// nothing is compared.
    ///
    /// ```
    /// # use idem_core as idem_diesel;
    /// let request = http::Request::post("/refunds?notify=1").body("cents=500")?;
    /// let identity = idem_diesel::Identity::new("abc").scope(&7).http_request(&request);
    /// # Ok::<(), http::Error>(())
    /// ```
    #[cfg(feature = "http")]
    pub fn http_request(mut self, request: &http::Request<impl AsRef<[u8]>>) -> Self {
        self.stored_arguments = None;
        self.request = self.request.and_then(|before| {
            let added = match before {
                Request::Whole(None) => return Ok(before),
                Request::Whole(text) => text,
                Request::Arguments(arguments) => Some(arguments.finish()).filter(|text| text != "[]"),
            };
            Ok(Request::Whole(Some(crate::http::request::text(request, added.as_deref())?)))
        });
        self
    }

    /// Accepts only a key that `issuer` issued for this scope.
    #[cfg(feature = "signed-keys")]
    pub fn signed_by(mut self, issuer: &KeyIssuer) -> Self {
        self.issuer = Some(issuer.clone());
        self
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// Adds an argument to the fingerprint. `read` is the argument's name and its type's `Deserialize`, if it has one.
pub fn add_argument<const IS_STORED: bool, A: Serialize + ?Sized>(
    mut identity: Identity,
    argument: &A,
    read: Option<(&str, Read)>,
) -> Identity {
    let earlier = identity.stored_arguments.take();
    if IS_STORED && let (Some(mut stored), Ok(json)) = (earlier, serde_json::to_string(argument)) {
        stored.push(json);
        identity.stored_arguments = Some(stored);
    }
    identity.request = identity.request.and_then(|request| {
        let mut arguments = match request {
            Request::Arguments(arguments) => arguments,
            Request::Whole(_) => Arguments::default(),
        };
        let layouts = arguments.push(argument)?;
        if let Some((name, read)) = read
            && let Some(field) = unwritten::find(argument, read, &layouts)
        {
            return Err(not_compared(name, field, IS_STORED));
        }
        Ok(Request::Arguments(arguments))
    });
    identity
}

fn not_compared(argument: &str, field: &str, is_stored: bool) -> Cause {
    let remedy = if is_stored {
        "the completer would not get it back either".into()
    } else {
        format!("list what a retry must repeat, as in `request = ({argument}, {argument}.{field})`")
    };
    Cause::new(ErrorKind::FieldNotCompared, format!("it is `{field}` in `{argument}`; {remedy}"))
}

/// Also replays a record whose fingerprint is that of `former`'s arguments.
pub fn also_accept(mut identity: Identity, former: Option<Identity>) -> Identity {
    if let Some(Identity { request: Ok(Request::Arguments(arguments)), .. }) = former {
        identity.former_request = Some(arguments.finish());
    }
    identity
}

/// What [`Identity::http_request`] fingerprints.
#[cfg(feature = "http")]
pub fn request_text(request: &http::Request<impl AsRef<[u8]>>) -> Result<String, ErrorKind> {
    crate::http::request::text(request, None)
}

/// Fingerprints this text in place of the arguments, which stay stored.
pub fn compare_text(mut identity: Identity, text: String) -> Identity {
    identity.request = identity.request.map(|_| Request::Whole(Some(text)));
    identity
}

/// The stored arguments as a JSON array, unless there are none or the fingerprint has other parts.
pub fn stored_arguments(identity: &Identity) -> Option<String> {
    let arguments = identity.stored_arguments.as_ref().filter(|arguments| !arguments.is_empty())?;
    Some(format!("[{}]", arguments.join(",")))
}

/// The canonical scope and key, as far as they are valid.
pub fn scope_and_key(identity: &Identity) -> (Option<String>, Option<String>) {
    (identity.scope.clone().ok(), identity.key.clone().ok().flatten())
}
