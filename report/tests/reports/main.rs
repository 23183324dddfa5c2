//! Recordings in, reports out.

#![cfg(test)]

mod analyses;
mod formats;
mod hostile;
mod limits;
mod recorder;
