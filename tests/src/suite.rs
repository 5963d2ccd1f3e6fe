//! How much of each suite runs, as `IDEM_SUITE` says.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    Whole,
    /// Each case on fewer drivers.
    Short,
    /// Only the core of the conformance suite.
    Core,
}

impl Suite {
    pub fn chosen() -> Self {
        match &*std::env::var("IDEM_SUITE").unwrap_or_default() {
            "" => Self::Whole,
            "short" => Self::Short,
            "core" => Self::Core,
            other => panic!("IDEM_SUITE is `short` or `core`, and not `{other}`"),
        }
    }
}
