//! Compiles every snippet of the manual.
