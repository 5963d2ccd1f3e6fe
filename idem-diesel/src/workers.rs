//! Starting all that a program needs, with one call.

use std::fmt;
use std::sync::Arc;

use idem_core::cause::{Cause, ErrorKind};

use crate::admin::reaper::Reaper;
#[cfg(feature = "tokio")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
use crate::error::Error;
#[cfg(feature = "outbox")]
use crate::outbox::Relay;
use crate::states::States;
#[cfg(feature = "steps")]
use crate::steps::Completer;
use crate::store::Store;
use crate::tables;
#[cfg(feature = "tokio")]
use crate::worker::handle::AsyncWorkerHandle;
use crate::worker::handle::{Handle, WorkerHandle};

/// Installs and checks the tables, and starts the reaper, a completer for the program's functions with steps, and a relay if
/// it is given one. One handle stops them all, and waits for the web calls that have outlived their clients.
///
/// ```standalone_crate
/// # #[cfg(feature = "steps")] {
/// # use diesel::{prelude::*, r2d2};
/// use idem_diesel::{Error, Steps, Workers, idempotent};
///
/// #[derive(Clone)]
/// struct App {
///     pool: r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>,
/// }
///
/// #[idempotent(key = order, pool = app.pool, steps = steps)]
/// fn ship(app: &App, order: i64, steps: &mut Steps<'_, SqliteConnection, Error>) -> Result<String, Error> {
///     steps.call("label", order, |_key, order| Ok(format!("label {order}")))
/// }
///
/// # let app = App { pool: r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))? };
/// let workers = Workers::new(app.pool.clone()).state(app.clone()).start()?;
/// assert_eq!(ship(&app, 7)?, "label 7");
/// workers.stop();
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Workers<P> {
    pool: P,
    store: Option<Store>,
    installs: bool,
    states: States,
    reaper: Reaper,
    #[cfg(feature = "steps")]
    completer: Completer,
    #[cfg(feature = "steps")]
    elsewhere: Vec<String>,
    #[cfg(feature = "outbox")]
    relay: Option<Relay>,
}

impl<P: Clone + Send + Sync + 'static> Workers<P> {
    /// Workers on this pool, and on the default store.
    pub fn new(pool: P) -> Self {
        let mut states = States::default();
        states.add(Arc::new(pool.clone()));
        Self {
            pool,
            store: None,
            installs: true,
            states,
            reaper: Reaper::new(),
            #[cfg(feature = "steps")]
            completer: Completer::new(),
            #[cfg(feature = "steps")]
            elsewhere: Vec::new(),
            #[cfg(feature = "outbox")]
            relay: None,
        }
    }

    /// Has all of them work on this store.
    pub fn store(mut self, store: impl Into<Store>) -> Self {
        let store = store.into();
        self.states.add(Arc::new(store.clone()));
        self.store = Some(store);
        self
    }

    /// Only checks the tables, for a program whose migrations create them.
    pub fn without_install(mut self) -> Self {
        self.installs = false;
        self
    }

    /// Gives the completer a value for the arguments that a run does not store: those that `pool`, `store` and `skip` name.
    ///
    /// It serves each such argument of the type `T`, `&T`, `Arc<T>`, `State<T>`, `Extension<T>` or `Data<T>`. The workers' pool
    /// and store are states already.
    #[cfg(feature = "steps")]
    pub fn state<T: Send + Sync + 'static>(self, state: T) -> Self {
        self.shared_state(Arc::new(state))
    }

    /// Like [`state`](Self::state), for a value that is in an `Arc` already.
    #[cfg(feature = "steps")]
    pub fn shared_state<T: ?Sized + Send + Sync + 'static>(mut self, state: Arc<T>) -> Self {
        self.states.add(state);
        self
    }

    /// Leaves the function with this name to another process, or to other workers.
    #[cfg(feature = "steps")]
    pub fn resumed_elsewhere(mut self, operation: impl Into<String>) -> Self {
        self.elsewhere.push(operation.into());
        self
    }

    /// Runs this reaper, in place of `Reaper::new()`.
    pub fn reaper(self, reaper: Reaper) -> Self {
        Self { reaper, ..self }
    }

    /// Runs this completer, in place of `Completer::new()`.
    #[cfg(feature = "steps")]
    pub fn completer(self, completer: Completer) -> Self {
        Self { completer, ..self }
    }

    /// Runs this relay too.
    #[cfg(feature = "outbox")]
    pub fn relay(self, relay: Relay) -> Self {
        Self { relay: Some(relay), ..self }
    }

    /// Starts them, each on a thread.
    ///
    /// # Errors
    ///
    /// Those of [`install_all`](crate::install_all) and [`check_all`](crate::check_all), and
    /// [`WorkerNotStarted`](ErrorKind::WorkerNotStarted) if nothing would resume a function with steps.
    pub fn start(self) -> Result<WorkerHandle, Error>
    where
        P: Pool,
    {
        let this = self.checked()?;
        let store = this.store.as_ref().unwrap_or_else(|| Store::of_process());
        let prepared = this.pool.lend(|conn| {
            if this.installs {
                tables::install_all(&mut store.on(conn))?;
            }
            tables::check_all(&mut store.on(conn))
        });
        prepared.map_err(Error::pool)??;
        let started = spawn_each!(this, spawn).into_iter().map(|handle| handle.map(|handle| handle.0));
        let started = started.collect::<Result<_, _>>().map_err(|error| not_started(error.to_string()))?;
        Ok(WorkerHandle(Handle::join(started)))
    }

    /// Like [`start`](Self::start), each on a task.
    #[cfg(feature = "tokio")]
    pub async fn start_async(self) -> Result<AsyncWorkerHandle, Error>
    where
        P: AsyncPool,
    {
        let this = self.checked()?;
        let store = this.store.as_ref().unwrap_or_else(|| Store::of_process());
        let mut conn = this.pool.checkout().await.map_err(Error::pool)?;
        if this.installs {
            tables::install_all_async(&mut store.on(&mut *conn)).await?;
        }
        tables::check_all_async(&mut store.on(&mut *conn)).await?;
        let started = spawn_each!(this, spawn_async).into_iter().map(|handle| handle.0);
        Ok(AsyncWorkerHandle(Handle::join(started.collect())))
    }

    #[cfg_attr(not(feature = "steps"), allow(unused_mut, clippy::unnecessary_wraps))]
    fn checked(mut self) -> Result<Self, Error> {
        #[cfg(feature = "steps")]
        {
            let functions = &mut self.completer.functions;
            functions.states.get_or_insert_default().fill_from(&self.states);
            functions.elsewhere.append(&mut self.elsewhere);
            functions.check().map_err(not_started)?;
        }
        Ok(self)
    }
}

/// Calls `$spawn` on each worker that the program needs, and lists the results.
macro_rules! spawn_each {
    ($workers:ident, $spawn:ident) => {
        Vec::from_iter(
            [
                spawn_each!($workers, $spawn, Some($workers.reaper)),
                #[cfg(feature = "steps")]
                spawn_each!($workers, $spawn, Some($workers.completer).filter(|it| !it.functions.is_empty())),
                #[cfg(feature = "outbox")]
                spawn_each!($workers, $spawn, $workers.relay),
            ]
            .into_iter()
            .flatten(),
        )
    };
    ($workers:ident, $spawn:ident, $worker:expr) => {
        $worker.map(|worker| match &$workers.store {
            Some(store) => worker.store(store).$spawn($workers.pool.clone()),
            None => worker.$spawn($workers.pool.clone()),
        })
    };
}
use spawn_each;

fn not_started(reason: String) -> Error {
    Error::of(Cause::new(ErrorKind::WorkerNotStarted, reason))
}

impl<P> fmt::Debug for Workers<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("store", &self.store).finish_non_exhaustive()
    }
}
