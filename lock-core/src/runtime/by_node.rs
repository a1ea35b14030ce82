//! Parting names by the Cluster node that has them, so that a silent node holds up only its own.

use std::collections::BTreeMap;

use crate::model::Name;
use crate::store::Store;

/// The names of one node, in groups that can each go in one script call.
pub(super) type Groups = Vec<Vec<Name>>;

pub(super) fn by_node(store: &Store, names: impl IntoIterator<Item = Name>) -> Vec<Groups> {
    let (router, mut nodes) = (store.router(), BTreeMap::<_, Vec<_>>::new());
    for name in names {
        let node = router.as_ref().map(|router| router.node_of(&name));
        nodes.entry(node).or_default().push(name);
    }
    let batcher = store.batcher();
    Vec::from_iter(nodes.into_values().map(|names| batcher.group(names)))
}
