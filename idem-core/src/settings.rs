//! Limits and formats that hold for the whole process.

use std::fmt;
use std::time::Duration;

use once_cell::sync::OnceCell;

#[cfg(feature = "http")]
use crate::http::{Problem, Reply};
use crate::limits::{Limits, cap_size};

static APPLIED: OnceCell<Settings> = OnceCell::new();
static DEFAULTS: Settings = Settings::new();

/// Limits and formats for the whole process. Apply them once, at start-up. A `Store` can override the limits.
///
/// ```
/// # use idem_core as idem_diesel;
/// use std::time::Duration;
///
/// use idem_diesel::Settings;
///
/// Settings::new().max_stored_bytes(16 << 20).busy_timeout(Duration::from_secs(30)).apply()?;
/// assert!(Settings::new().apply().is_err());
/// # Ok::<(), idem_diesel::AlreadyApplied>(())
/// ```
#[derive(Debug, Clone)]
#[must_use = "settings take effect with `apply`"]
pub struct Settings {
    limits: Limits,
    #[cfg(feature = "http")]
    problem_format: fn(&Problem) -> Reply,
    #[cfg(feature = "http")]
    problem_docs: Option<&'static str>,
}

impl Settings {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            limits: Limits::DEFAULT,
            #[cfg(feature = "http")]
            problem_format: Problem::to_problem_json,
            #[cfg(feature = "http")]
            problem_docs: None,
        }
    }

    /// The most bytes that a stored response, or a stored request, may have. The default is 4 MiB.
    ///
    /// More than 512 MiB counts as that much, which every database's protocol can still carry.
    pub const fn max_stored_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_stored_bytes = cap_size(bytes);
        self
    }

    /// How long idem keeps trying while other writers lock it out, as on SQLite. The default is 5 s.
    pub const fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.limits.busy_timeout = timeout;
        self
    }

    /// How long a handler's streamed response body may take to end. The default is 10 s.
    #[cfg(feature = "http")]
    pub const fn body_timeout(mut self, timeout: Duration) -> Self {
        self.limits.body_timeout = timeout;
        self
    }

    /// How idem's own HTTP answers look. The default is [`Problem::to_problem_json`].
    ///
    /// idem adds `Retry-After` to the reply where a retry may help.
    #[cfg(feature = "http")]
    pub const fn problem_format(mut self, format: fn(&Problem) -> Reply) -> Self {
        self.problem_format = format;
        self
    }

    /// Points each problem's `type` at your documentation. The problem's code is appended, so
    /// `"https://example.com/errors#"` gives `https://example.com/errors#in_flight`.
    #[cfg(feature = "http")]
    pub const fn problem_docs(mut self, base: &'static str) -> Self {
        self.problem_docs = Some(base);
        self
    }

    /// Puts the settings in force. This succeeds once in a process.
    pub fn apply(self) -> Result<(), AlreadyApplied> {
        APPLIED.set(self).map_err(|_| AlreadyApplied)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

fn current() -> &'static Settings {
    APPLIED.get().unwrap_or(&DEFAULTS)
}

/// The process's limits.
pub fn limits() -> Limits {
    current().limits
}

/// The response for a problem, in the application's format.
#[cfg(feature = "http")]
pub fn problem_reply(problem: &Problem) -> Reply {
    let (settings, problem) = (current(), problem.clone());
    let problem = problem.documented_at(settings.problem_docs);
    crate::http::with_retry_after(&problem, (settings.problem_format)(&problem))
}

/// [`Settings::apply`] was called a second time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlreadyApplied;

impl fmt::Display for AlreadyApplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("idem's settings are already applied; apply them once, at start-up")
    }
}

impl std::error::Error for AlreadyApplied {}
