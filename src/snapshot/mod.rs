//! Snapshots as bytes and names. Nothing here uses the network or the clock.

mod ahead;
mod bolt;
pub mod bundle;
mod census;
mod check;
mod keyring;
mod labels;
mod name;
mod open;
mod recipients;
mod seal;

pub use census::{Census, take_census};
pub use check::{Checked, Checker, Damage, declared_length};
pub use keyring::Keyring;
pub use labels::{Labels, Origin, Trigger};
pub use name::Name;
pub use open::{OpenError, open};
pub use recipients::Recipients;
pub use seal::Sealer;
