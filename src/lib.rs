//! Checked, encrypted etcd backups for Talos Linux, run as a native CronJob.
//!
//! The interface is the command line and the `TalosEtcdBackup` resource; [`main`] is the only Rust item.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
#![deny(missing_docs)]

// Imports point down these groups only. See docs/architecture.md.
mod cli;

mod check;
mod recover;
mod run;
mod sync;

mod catalog;
mod fetch;
mod heartbeat;
mod setup;
mod stop;

mod kubernetes;
mod store;
mod talos;

mod net;

mod render;
mod retention;

mod snapshot;

mod api;

mod clock;
mod error;
mod text;
mod yaml;

/// Runs the command line that the process was started with.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
