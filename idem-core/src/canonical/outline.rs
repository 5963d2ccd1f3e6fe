//! Which structs the writer has met in a value. `unwritten` compares them with what their types deserialize.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Default)]
pub(crate) struct Outline {
    /// A hash of each distinct struct or variant, from its name and its fields' names.
    pub(crate) layouts: Vec<u64>,
    /// Collected only if the caller starts it as `Some`.
    pub(crate) names: Option<Names>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Names {
    /// Of structs, and of enums with a struct variant.
    pub(crate) types: BTreeSet<&'static str>,
    /// The fields that `skip_serializing_if` has left out.
    pub(crate) skipped: BTreeSet<&'static str>,
}

impl Outline {
    pub(super) fn add_layout(&mut self, layout: u64) {
        if layout != 0 && !self.layouts.contains(&layout) {
            self.layouts.push(layout);
        }
    }
}

/// Adds a name to a layout's hash. Names are constants, so a name's address stands for its text.
pub(super) fn mix(layout: u64, name: usize) -> u64 {
    (layout ^ name as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}
