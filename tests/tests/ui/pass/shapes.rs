//! Every ordinary shape of function compiles without a warning, runs once and replays.
#![deny(warnings)]
#![forbid(unsafe_code)]

use std::fmt::Display;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use diesel::{Connection, SqliteConnection as Conn};
use idem_diesel::{Error, IdemConnection, Outcome, idempotent};
use serde::Serialize;

type Result<T = u32, E = Error> = std::result::Result<T, E>;

/// A new number for each run.
fn run<C>(_: &mut C) -> u32 {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    RUNS.fetch_add(1, Relaxed)
}

#[derive(Serialize, Clone, Copy)]
struct Order {
    id: u8,
    cents: u32,
}

/// A doc comment.
#[idempotent(key = id)]
#[inline]
#[allow(clippy::mixed_attributes_style, clippy::double_parens)]
pub(crate) fn attributed(conn: &mut Conn, id: u8) -> Result {
    #![allow(unused_parens)]
    Ok((run(conn)))
}

#[idempotent(key = (id, name))]
fn moves_its_key(conn: &mut Conn, id: u8, name: String) -> Result {
    drop(name);
    Ok(run(conn))
}

#[idempotent(key = id)]
fn destructured(conn: &mut Conn, Order { id, mut cents }: Order, (a, _): (u8, u8), _: fn()) -> Result {
    cents += u32::from(a);
    Ok(cents + run(conn))
}

#[idempotent(key = text)]
fn leaves_early(conn: &mut Conn, text: &str) -> anyhow::Result<u32> {
    if text.parse::<u8>()? > 0 {
        return Ok(run(conn));
    }
    anyhow::bail!("zero")
}

#[idempotent(key = first)]
fn lifetimes<'a, 'b: 'a>(conn: &'a mut Conn, first: &'a str, rest: &'b [&'b str]) -> Result {
    Ok(run(conn))
}

#[idempotent(key = id, scope = std::any::type_name::<T>())]
fn generic<T, const N: usize>(conn: &mut Conn, id: T, label: &(impl Display + Serialize)) -> Result
where
    T: Serialize + Copy,
{
    Ok(run(conn))
}

#[idempotent(key = id)]
fn any_connection<C: IdemConnection>(conn: &mut C, id: u8) -> Result {
    Ok(run(conn))
}

#[idempotent(key = id)]
fn owns_its_connection(conn: Conn, id: u8) -> Result<Outcome<u32>> {
    Ok(run(conn).into())
}

#[idempotent(key = r#type)]
fn r#match(conn: &mut Conn, r#type: u8, #[cfg(any())] absent: Absent, identity: u8, operation: u8) -> Result {
    Ok(run(conn))
}

macro_rules! generated {
    ($name:ident, $key:ident, $conn:ty, $ttl:expr) => {
        #[idempotent(key = $key, ttl = $ttl)]
        fn $name(conn: $conn, $key: u8) -> Result {
            Ok(run(conn))
        }
    };
}

generated!(from_a_macro, id, &mut Conn, "1h");

struct Shop {
    tenant: u8,
    sales: u32,
}

impl Shop {
    #[idempotent(key = id, scope = self.tenant)]
    fn by_reference(&self, conn: &mut Conn, id: u8) -> Result {
        Ok(self.sales + Self::associated(conn, id)?)
    }

    #[idempotent(key = id, scope = self.tenant)]
    fn by_mutable_reference(&mut self, conn: &mut Conn, id: u8) -> Result {
        self.sales += 1;
        Ok(run(conn))
    }

    #[idempotent(key = self.tenant, scope = ())]
    fn by_value(self, conn: &mut Conn) -> Result {
        Ok(run(conn))
    }

    #[idempotent(key = id)]
    fn associated(conn: &mut Conn, id: u8) -> Result {
        Ok(run(conn))
    }
}

trait Till {
    type Receipt;

    fn required(&self, conn: &mut Conn, id: u8) -> Result<Self::Receipt>;

    #[idempotent(key = id, scope = ())]
    fn provided(&self, conn: &mut Conn, id: u8) -> Result {
        Ok(run(conn))
    }
}

impl Till for Shop {
    type Receipt = u32;

    #[idempotent(key = id, scope = self.tenant)]
    fn required(&self, conn: &mut Conn, id: u8) -> Result<Self::Receipt> {
        Ok(run(conn))
    }
}

fn main() -> anyhow::Result<()> {
    #[idempotent(key = id)]
    fn nested(conn: &mut Conn, id: u8) -> Result {
        Ok(run(conn))
    }

    let mut conn = Conn::establish(":memory:")?;
    idem_diesel::install(&mut conn)?;
    let (mut shop, order) = (Shop { tenant: 1, sales: 0 }, Order { id: 1, cents: 5 });
    let mut all = |conn: &mut Conn| {
        anyhow::Ok([
            attributed(conn, 1)?,
            moves_its_key(conn, 1, "a".into())?,
            destructured(conn, order, (1, 2), || ())?,
            leaves_early(conn, "1")?,
            lifetimes(conn, "a", &["b"])?,
            generic::<u8, 1>(conn, 1, &"a")?,
            any_connection(conn, 1)?,
            r#match(conn, 1, 2, 3)?,
            from_a_macro(conn, 1)?,
            shop.by_reference(conn, 1)?,
            shop.by_mutable_reference(conn, 1)?,
            Shop { tenant: 1, sales: 0 }.by_value(conn)?,
            shop.required(conn, 1)?,
            shop.provided(conn, 1)?,
            nested(conn, 1)?,
        ])
    };
    assert_eq!(all(&mut conn)?, all(&mut conn)?);
    assert_eq!((shop.sales, run(&mut conn)), (1, 15));

    let raw = idem_diesel::records::lookup(
        &mut conn,
        concat!(env!("CARGO_CRATE_NAME"), "::match"),
        &idem_diesel::Identity::new(&1),
    )?;
    assert!(raw.is_some());
    assert!(!owns_its_connection(conn, 1)?.is_replay());
    Ok(())
}
