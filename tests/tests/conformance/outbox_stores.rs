//! `outbox::send` uses the store of the call that it is a part of.

use std::thread;

use idem_diesel::{Identity, Keyring, Message, Store};

use crate::harness::{Conn, Db, Reply, pay, spawn};
use crate::shop::Shop;

cases! {
    a_message_goes_to_the_store_of_its_call,
    a_message_goes_to_the_store_of_its_run,
    a_message_between_steps_goes_to_the_store_of_its_run: Native,
    a_message_on_a_joined_pool_goes_to_the_store_of_its_call: Joined,
}

fn billing(db: &Db) -> Store {
    let store = Store::new().table("billing").encrypt(Keyring::new(&[7; 32]).unwrap()).encrypt_outbox();
    for store in [&Store::new(), &store] {
        db.connect().install_all_in(store).unwrap();
    }
    store
}

fn helper(conn: &mut Conn) -> Reply {
    conn.send_to_outbox(Message::new("paid", "a card")).map(|_| 0.into())
}

/// The messages in the default table, and the encrypted ones in the store's.
fn sent(db: &Db) -> [i64; 2] {
    ["idem_outbox", "idem_outbox_billing WHERE version = 2"].map(|rows| db.count(rows))
}

fn a_message_goes_to_the_store_of_its_call(db: &Db) {
    let (billed, conn) = (pay().store(billing(db)), &mut *db.connect());
    let reply = conn.run(&billed, Identity::new("k"), |conn, _| {
        helper(conn)?;
        conn.run(&pay(), Identity::new("inner"), |conn, _| helper(conn))?;
        conn.send_message(&Store::new(), Message::new("named", &()))?;
        thread::scope(|scope| spawn(scope, || helper(conn)).join().unwrap())
    });
    assert_eq!((reply.is_ok(), sent(db)), (true, [2, 2]));
    conn.run_batch(&billed, &[1, 2], Identity::new, |conn, _, _| helper(conn));
    helper(conn).unwrap();
    assert_eq!(sent(db), [3, 4]);
}

fn a_message_goes_to_the_store_of_its_run(db: &Db) {
    let shop = Shop { store: billing(db), ..Shop::open(db) };
    let receipt = shop.run(1, 500, |steps| {
        steps.transaction("first", &|conn| Ok(helper(conn)?.into_inner()))?;
        steps.transaction("second", &|conn| Ok(helper(conn)?.into_inner()))
    });
    assert_eq!((receipt.is_ok(), sent(db)), (true, [0, 2]));
}

fn a_message_between_steps_goes_to_the_store_of_its_run(db: &Db) {
    let shop = Shop { store: billing(db), ..Shop::open(db) };
    let receipt = shop.run(1, 500, |_| Ok(helper(&mut *db.connect())?.into_inner()));
    assert_eq!((receipt.is_ok(), sent(db)), (true, [0, 1]));
}

fn a_message_on_a_joined_pool_goes_to_the_store_of_its_call(db: &Db) {
    crate::harness::use_store(billing(db));
    let pool = &*db.joined(1);
    crate::harness::wait(pool.run("k", Box::pin(async { helper(pool.get().await.unwrap().conn()) })))
        .unwrap();
    assert_eq!(sent(db), [0, 1]);
}
