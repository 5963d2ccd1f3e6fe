//! A server that ends the whole transaction when a lock times out.

use anyhow::{Result, ensure};
use diesel::Connection;
use diesel::connection::SimpleConnection;
use idem_diesel::{Error, ErrorKind, Identity, Operation, records};

use crate::database::Auditor;
use crate::server::Server;

/// The caller's earlier writes are gone, so it must not hear a mere `InFlight` or `Busy`.
pub fn rollback_on_timeout(usual: &Server) -> Result<()> {
    let server = Server::start(usual.kind, &["--innodb-rollback-on-timeout"])?;
    let (holder, caller) = (&mut Auditor::reset(&server.url)?, &mut Auditor::connect(&server.url)?);
    caller.batch_execute("SET innodb_lock_wait_timeout = 0")?;

    let operation = Operation::<Result<(), Error>>::new("pay");
    let pay = |conn: &mut Auditor, key: &str| operation.run(conn, Identity::new(key), |_, _| Ok(()));
    let consume = |conn: &mut Auditor, key: &str| {
        operation.run_batch(conn, &[key], Identity::new, |_, _, _| Ok(())).remove(0)
    };
    let forget = |conn: &mut Auditor, key: &str| records::forget(conn, "pay", &Identity::new(key)).map(drop);

    holder.transaction(|holder| {
        pay(holder, "held")?;
        for collide in [&pay as &dyn Fn(&mut Auditor, &str) -> Result<(), Error>, &consume, &forget] {
            let ended =
                caller.transaction(|caller| pay(caller, "earlier").and_then(|()| collide(caller, "held")));
            let kind = ended.map_err(|error| error.kind());
            ensure!(kind == Err(ErrorKind::Serialization), "{kind:?}");
        }
        Ok(())
    })?;
    pay(caller, "earlier")?;
    ensure!(holder.books()?.records == 2);
    Ok(())
}
