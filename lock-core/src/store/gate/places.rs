//! Following a Cluster node's marker. Its place is in the first hash slot that the node has, of a fixed
//! order, so it moves when the node gains or loses a slot.

use futures_util::future::try_join_all;

use super::primary::Primary;
use super::state::Gate;
use crate::protocol::StoreError;
use crate::trust::Report;
use crate::util::locked;

/// The order is shuffled, so after a node's slots have doubled its old marker is beyond these once
/// in 2³² times.
const FORMER_PLACES: usize = 32;

impl Gate {
    /// The primary's report. It has the other places too, if the marker may have moved.
    pub(super) async fn report(
        &self,
        primary: &impl Primary,
    ) -> Result<Option<Report>, StoreError> {
        let mut report = match primary.report().await? {
            Some(report) if report.membership.is_some() => report,
            other => return Ok(other),
        };
        let last = locked(&self.state).monitor.last_place(&report);
        let old_key = last.as_ref().map(|(key, _)| key);
        if old_key == Some(&report.marker_key) {
            return Ok(Some(report));
        }
        let mut keys = primary.marker_keys(1 + FORMER_PLACES).await?;
        keys.extend(old_key.filter(|old| !keys.contains(old)).cloned());
        keys.retain(|key| *key != report.marker_key);
        let texts = (keys.iter()).map(|key| primary.call_marker(&report, key, None));
        let texts = try_join_all(Vec::from_iter(texts)).await?;
        let places = keys.into_iter().zip(texts);
        report.elsewhere = Vec::from_iter(places.filter_map(|(key, text)| Some((key, text?))));
        // A marker that has left with its slot shows nothing, so only the server can rule out a flush.
        if let Some((key, marker)) = last
            && report.elsewhere.iter().all(|(other, _)| *other != key)
            && primary.was_never_flushed(&report).await?
        {
            report.elsewhere.push((key, marker.to_string()));
        }
        Ok(Some(report))
    }
}
