//! Running a batch of events: one at a time or as a set, sync or async.

use idem_core::fault::ErrorKind;

use super::batch::Batch;
use super::codec::Ending;
use super::fate::Fate;
use super::observe::Observer;
#[cfg(feature = "async")]
use crate::AsyncIdemConnection;
use crate::transaction::Loan;
use crate::wire::block_on;
use crate::{Call, Error, Fallible, IdemConnection, Identity, Operation, connection};

impl<R> Operation<'_, R> {
    /// Runs many events in one transaction, and gives each its own result, in order. Acknowledge an event if its
    /// result is `Ok`.
    ///
    /// The records are those of single calls with the same name and identity. An event that fails is undone alone,
    /// and a duplicate within the batch is replayed. Past 256 events the batch takes several transactions. If a
    /// commit is refused for good, as by a deferred constraint, its events run again in a transaction each.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Error, Identity, Operation, Outcome};
    ///
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # idem_diesel::install(conn)?;
    /// let events = [("e1", 5), ("e2", 7), ("e1", 5)];
    /// let results: Vec<Result<Outcome<i32>, Error>> = Operation::new("stock.reserve").run_batch(
    ///     conn,
    ///     &events,
    ///     |event| Identity::new(event.0).argument(event),
    ///     |_conn, event, _call| Ok(event.1.into()),
    /// );
    ///
    /// let outcomes = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    /// assert_eq!(outcomes, [Outcome::Executed(5), Outcome::Executed(7), Outcome::Replayed(5)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_batch<C: IdemConnection, T>(
        &self,
        conn: &mut C,
        events: &[T],
        identify: impl FnMut(&T) -> Identity,
        mut body: impl FnMut(&mut C, &T, &Call) -> R,
    ) -> Vec<R> {
        let (mut loan, mut run) =
            (Loan::new(conn, connection::wire), Run::new(self, events, identify, false));
        while block_on(run.batch.advance(loan.tx())) {
            let results = run.group().into_iter().map(|(event, call)| body(loan.conn, event, call)).collect();
            let endings = run.seal(results);
            block_on(run.batch.record(loan.tx(), endings));
        }
        run.finish()
    }

    /// Like [`run_batch`](Self::run_batch), but the body gets all the new events at once, and can write them with
    /// one statement. It returns one value for each, in order.
    ///
    /// If the body fails, its writes are undone and it runs again for each event alone, so that only the events at
    /// fault fail.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Error, Identity, Operation};
    /// # diesel::table!(clicks (page) { page -> Text });
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # diesel::sql_query("CREATE TABLE clicks (page)").execute(conn)?;
    /// # idem_diesel::install(conn)?;
    ///
    /// let events = [(1, "home"), (2, "cart"), (1, "home")];
    /// let results: Vec<Result<(), Error>> =
    ///     Operation::new("clicks.count").run_bulk(conn, &events, |event| Identity::new(&event.0), |conn, new| {
    ///         let rows: Vec<_> = new.iter().map(|(event, _call)| clicks::page.eq(event.1)).collect();
    ///         diesel::insert_into(clicks::table).values(&rows).execute(conn)?;
    ///         Ok(vec![(); new.len()])
    ///     });
    ///
    /// assert!(results.iter().all(Result::is_ok));
    /// assert_eq!(clicks::table.count().get_result::<i64>(conn)?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_bulk<C: IdemConnection, T>(
        &self,
        conn: &mut C,
        events: &[T],
        identify: impl FnMut(&T) -> Identity,
        mut body: impl FnMut(&mut C, &[(&T, &Call)]) -> Result<Vec<R::Value>, R::Error>,
    ) -> Vec<R>
    where
        R: Fallible,
    {
        let (mut loan, mut run) = (Loan::new(conn, connection::wire), Run::new(self, events, identify, true));
        while block_on(run.batch.advance(loan.tx())) {
            let values = body(loan.conn, &run.group());
            let endings = run.seal_bulk(values);
            block_on(run.batch.record(loan.tx(), endings));
        }
        run.finish()
    }
}

#[cfg(feature = "async")]
impl<R> Operation<'_, R> {
    /// Like [`run_batch`](Self::run_batch), on an async connection.
    ///
    /// The body is cloned for each event, as a closure that captures references can be. That keeps the future
    /// `Send`. State that events share therefore goes behind a reference, such as to a `Mutex`.
    pub async fn run_batch_async<C: AsyncIdemConnection, T>(
        &self,
        conn: &mut C,
        events: &[T],
        identify: impl FnMut(&T) -> Identity,
        body: impl AsyncFnOnce(&mut C, &T, &Call) -> R + Clone,
    ) -> Vec<R> {
        let (mut loan, mut run) =
            (Loan::new(conn, connection::async_wire), Run::new(self, events, identify, false));
        while run.batch.advance(loan.tx()).await {
            let mut results = Vec::new();
            for (event, call) in run.group() {
                results.push(body.clone()(loan.conn, event, call).await);
            }
            let endings = run.seal(results);
            run.batch.record(loan.tx(), endings).await;
        }
        run.finish()
    }

    /// Like [`run_bulk`](Self::run_bulk), on an async connection.
    pub async fn run_bulk_async<C: AsyncIdemConnection, T>(
        &self,
        conn: &mut C,
        events: &[T],
        identify: impl FnMut(&T) -> Identity,
        body: impl AsyncFnOnce(&mut C, &[(&T, &Call)]) -> Result<Vec<R::Value>, R::Error> + Clone,
    ) -> Vec<R>
    where
        R: Fallible,
    {
        let (mut loan, mut run) =
            (Loan::new(conn, connection::async_wire), Run::new(self, events, identify, true));
        while run.batch.advance(loan.tx()).await {
            let values = body.clone()(loan.conn, &run.group()).await;
            let endings = run.seal_bulk(values);
            run.batch.record(loan.tx(), endings).await;
        }
        run.finish()
    }
}

/// A batch, with the typed results that wait for their commit.
struct Run<'a, R, T> {
    operation: &'a Operation<'a, R>,
    events: &'a [T],
    batch: Batch<'a>,
    slots: Vec<Slot<'a, R>>,
}

struct Slot<'a, R> {
    observer: Observer<'a>,
    /// What the event's latest run gave.
    result: Option<Result<R, Error>>,
}

impl<'a, R, T> Run<'a, R, T> {
    fn new(
        operation: &'a Operation<'a, R>,
        events: &'a [T],
        identify: impl FnMut(&T) -> Identity,
        grouped: bool,
    ) -> Self {
        let slots = events
            .iter()
            .map(|_| Slot { observer: Observer::start(&operation.name), result: None })
            .collect();
        let batch =
            Batch::new(&operation.name, &operation.options, grouped, events.iter().map(identify).collect());
        Self { operation, events, batch, slots }
    }

    fn group(&self) -> Vec<(&'a T, &Call)> {
        self.batch.group().map(|(index, call)| (&self.events[index], call)).collect()
    }

    fn seal(&mut self, results: Vec<R>) -> Vec<Ending> {
        let seal = |((index, _), result): ((usize, _), R)| {
            self.operation.codec.seal(result, &mut self.slots[index].result)
        };
        self.batch.group().zip(results).map(seal).collect()
    }

    fn seal_bulk(&mut self, values: Result<Vec<R::Value>, R::Error>) -> Vec<Ending>
    where
        R: Fallible,
    {
        match values {
            Ok(values) if values.len() == self.batch.group().count() => {
                self.seal(values.into_iter().map(|value| R::from_result(Ok(value))).collect())
            }
            Ok(_) => {
                for (index, _) in self.batch.group() {
                    self.slots[index].result = Some(Err(Error::of(ErrorKind::ResultCount)));
                }
                vec![Ending::RELEASE]
            }
            Err(error) => self.seal(vec![R::from_result(Err(error))]),
        }
    }

    fn finish(self) -> Vec<R> {
        let Self { operation, batch, slots, .. } = self;
        let finish = |(fate, slot): (Option<Fate>, Slot<R>)| {
            let fate = fate.unwrap_or_else(|| Fate::Refused(Error::of(ErrorKind::TransactionLost)));
            operation.answer(slot.observer, fate, slot.result)
        };
        batch.fates.into_iter().zip(slots).map(finish).collect()
    }
}
