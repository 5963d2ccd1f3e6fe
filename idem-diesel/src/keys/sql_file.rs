//! Statements from a `.sql` file, found at compile time.
//!
//! Each statement follows a line `-- name: ..` and any further comment lines, and ends with a semicolon.

const MARKER: &[u8] = b"-- name: ";

pub(super) const SHARED: SqlFile = SqlFile::parse(include_str!("shared.sql"));

pub(crate) struct SqlFile([&'static str; 40]);

impl SqlFile {
    pub(crate) const fn parse(file: &'static str) -> Self {
        let mut sections = [""; 40];
        let mut count = 0;
        let mut rest = file;
        let mut at = file.len();
        while at > 0 {
            at -= 1;
            if rest.as_bytes()[at] == b'-' && starts_with(rest.as_bytes().split_at(at).1, MARKER) {
                let (before, section) = rest.split_at(at);
                (sections[count], rest) = (section.split_at(MARKER.len()).1, before);
                count += 1;
            }
        }
        Self(sections)
    }

    /// Use this in a constant, so that a name which is missing fails the build.
    pub(crate) const fn get(&self, name: &str) -> &'static str {
        let mut index = 0;
        loop {
            let (title, mut sql) = split_line(self.0[index]);
            if title.len() == name.len() && starts_with(title.as_bytes(), name.as_bytes()) {
                while starts_with(sql.as_bytes(), b"--") {
                    sql = split_line(sql).1;
                }
                return sql.split_at(sql.trim_ascii_end().len() - 1).0;
            }
            index += 1;
        }
    }
}

const fn split_line(text: &str) -> (&str, &str) {
    let mut end = 0;
    while text.as_bytes()[end] != b'\n' {
        end += 1;
    }
    (text.split_at(end).0.trim_ascii_end(), text.split_at(end + 1).1)
}

const fn starts_with(text: &[u8], start: &[u8]) -> bool {
    let mut index = 0;
    while index < start.len() && index < text.len() && text[index] == start[index] {
        index += 1;
    }
    index == start.len()
}

/// The statements that every database has in its own dialect, and that shared code runs.
pub(super) struct CommonSql {
    pub(super) lookup: &'static str,
    pub(super) find: &'static str,
    pub(super) end_run: &'static str,
    pub(super) created_at_or_own: &'static str,
    pub(super) table_id: &'static str,
    pub(super) list: &'static str,
    #[cfg(feature = "testing")]
    pub(super) age: &'static str,
    pub(super) is_installed: &'static str,
    pub(super) facts: &'static str,
}

impl CommonSql {
    pub(super) const fn of(file: &SqlFile) -> Self {
        Self {
            lookup: file.get("lookup"),
            find: file.get("find"),
            end_run: file.get("end_run"),
            created_at_or_own: file.get("created_at_or_own"),
            table_id: file.get("table_id"),
            list: file.get("list"),
            #[cfg(feature = "testing")]
            age: file.get("age"),
            is_installed: file.get("is_installed"),
            facts: file.get("facts"),
        }
    }
}
