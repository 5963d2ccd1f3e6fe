//! Records that a release wrote.

cases! {}
