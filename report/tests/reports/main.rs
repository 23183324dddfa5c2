//! Tests that build recordings and check the reports made from them.

#![cfg(test)]

mod analyses;
mod findings;
mod formats;
mod hostile;
mod limits;
mod recorder;
