//! The debug build of a user's program, with and without the attribute on its functions.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Row;
use crate::arena::{Driver, variable};
use crate::plan::Plan;
use crate::timing::{interleave, timed};

const FUNCTIONS: u32 = 40;

/// Each lane's attribute, and what its functions return. `json` compiles the serde code that any stored response needs.
const LANES: [(&str, &str, &str); 3] = [
    ("plain", "", "pledge"),
    ("json", "", "serde_json::from_slice(&serde_json::to_vec(&pledge).unwrap()).unwrap()"),
    ("idem", "#[idem_diesel::idempotent(key = (user, project))]", "pledge"),
];

pub fn measure(_: &Plan, row: &Row) -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("no repository")?;
    let folder = Path::new(&variable("IDEM_BENCH_FOLDER")?).join("user");
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("Cargo.toml"), manifest(repository)?)?;
    fs::copy(repository.join("Cargo.lock"), folder.join("Cargo.lock"))?;

    // It keeps the dependencies between runs, and has a lock of its own, so no other build's wait is timed.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("user");
    let incremental = target.join("debug/incremental");
    let series = interleave(LANES.len(), 3, Duration::ZERO, |lane| {
        let (_, attribute, returned) = LANES[lane];
        fs::write(folder.join("src/main.rs"), program(row.setup.driver, attribute, returned)?)?;
        if incremental.exists() {
            fs::remove_dir_all(&incremental)?;
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--offline", "--target-dir"]).arg(&target).current_dir(&folder);
        let (time, status) = timed(|| Ok(cargo.status()?))?;
        ensure!(status.success(), "the generated program does not build");
        Ok(time / FUNCTIONS)
    })?;
    row.record_all("function", &LANES.map(|(lane, ..)| lane), &series);
    Ok(())
}

fn manifest(repository: &Path) -> Result<String> {
    let idem = serde_json::to_string(&repository.join("idem-diesel"))?;
    Ok(format!(
        r#"package = {{ name = "user", edition = "2024" }}
        workspace = {{}}

        [dependencies]
        diesel = {{ version = "2", default-features = false, features = ["postgres"] }}
        diesel-async = {{ version = "0.10", features = ["postgres"] }}
        idem-diesel = {{ path = {idem}, features = ["postgres", "async-postgres"] }}
        pollster = "1"
        serde = {{ version = "1", features = ["derive"] }}
        serde_json = "1"
        "#
    ))
}

/// Each function has a response type of its own, and is called, so that all its generic code is compiled.
fn program(driver: Driver, attribute: &str, returned: &str) -> Result<String> {
    let (imports, asyncness, wait) = if driver == Driver::Sync {
        ("diesel::{Connection, PgConnection as Conn, RunQueryDsl}", "", "")
    } else {
        ("diesel_async::{AsyncConnection, AsyncPgConnection as Conn, RunQueryDsl}", "async", ".await")
    };
    let (mut functions, mut calls) = (String::new(), String::new());
    for n in 0..FUNCTIONS {
        writeln!(
            functions,
            "#[derive(serde::Serialize, serde::Deserialize)]
            struct Pledge{n} {{ id: i64, cents: i64, memo: String }}

            {attribute}
            {asyncness} fn pledge{n}(conn: &mut Conn, user: i64, project: i64, cents: i64, memo: String)
                -> Result<Pledge{n}, idem_diesel::Error>
            {{
                let row = (pledges::backer.eq(user), pledges::cause.eq(project), pledges::amount.eq(cents));
                let insert = diesel::insert_into(pledges::table).values(row).returning(pledges::id);
                let pledge = Pledge{n} {{ id: insert.get_result(conn){wait}?, cents, memo }};
                Ok({returned})
            }}"
        )?;
        writeln!(calls, "pledge{n}(conn, 7, 42, 500, String::new()){wait}?;")?;
    }
    Ok(format!(
        r#"use diesel::ExpressionMethods;
        use {imports};
        diesel::table!(pledges {{ id -> BigInt, backer -> BigInt, cause -> BigInt, amount -> BigInt }});
        {functions}
        fn main() -> Result<(), Box<dyn std::error::Error>> {{
            pollster::block_on(async {{
                let conn = &mut Conn::establish(""){wait}?;
                {calls}
                Ok(())
            }})
        }}
        "#
    ))
}
