//! A process that aborts in the middle of a call.

use std::os::unix::process::ExitStatusExt;
use std::process::abort;

use idem_diesel::Identity;

use crate::harness::{Db, PATIENCE, is_commit, pay};

cases! {
    an_abort_at_any_step_leaves_one_effect_after_the_retry,
}

fn an_abort_at_any_step_leaves_one_effect_after_the_retry(db: &Db) {
    const SIGABRT: i32 = 6;
    if let Some(step) = Db::role() {
        return abort_after(db, &step);
    }
    let conn = &mut *db.connect();
    for (step, rows) in ["claim", "write", "store", "commit"].into_iter().zip(1..) {
        assert_eq!(db.child(step).status.signal(), Some(SIGABRT), "{step}");
        // The server may need a moment to see the connection close.
        let retry = db.call(conn, &pay().wait(PATIENCE), Identity::new(step)).unwrap();
        assert_eq!((retry.is_replay(), db.rows()), (step == "commit", rows), "{step}");
    }
}

fn abort_after(db: &Db, step: &str) {
    let conn = &mut *db.connect();
    if step == "store" {
        conn.before_each_statement(|sql| abort_if(is_commit(sql)));
    }
    let reply = conn.run(&pay(), Identity::new(step), |conn, call| {
        abort_if(step == "claim");
        let reply = db.write(conn);
        abort_if(step == "write");
        call.after_commit(|| abort());
        reply
    });
    reply.unwrap();
}

fn abort_if(is_due: bool) {
    if is_due {
        abort();
    }
}
