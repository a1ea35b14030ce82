//! lock-core's costs in round trips, through a link so slow that little else counts.

mod hand_over;
mod lock_all;

use anyhow::Result;

use crate::report::Report;
use crate::{Options, Part};

pub fn measure(options: &Options, report: &mut Report) -> Result<()> {
    if options.wants(Part::HandOver) {
        report.add(hand_over::measure(options)?)?;
    }
    if options.wants(Part::LockAll) {
        report.add(lock_all::measure(options)?)?;
    }
    Ok(())
}
