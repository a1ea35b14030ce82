//! Direct sockets and pipelines keep to a grace, as the usual way does.

use crate::prelude::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn neither_gets_a_grant_that_a_promoted_replica_never_got() {
    let cluster = start_cluster();
    let (old, url) = (cluster.owner_of("{shard}"), cluster.bare_url());
    let new = cluster.replica_of(old);
    let [links, cut_links] = [(); 2].map(|()| Links::to(cluster.servers()));
    let holder = connect_over(&cut_links, &url).await;
    let (dense, wide) = (
        connect_over(&links, &url).await,
        connect_over(&links, &url).await,
    );
    // With their token counters on the replica, only the gate keeps the rivals out.
    let several = wide.lock_all(["{shard} wide", "a", "b", "c"]);
    several.run(async |_| ()).await.unwrap();
    old.wait_for_replicas(1);

    old.proxy().silence();
    let guard = hold(&holder, "{shard} dense").await;
    reach_direct_socket(&dense, old, "{shard} burst").await;
    let direct = Duel::against_dense_attempts(guard, dense.lock("{shard} dense"));
    let guard = hold(&holder, "{shard} wide").await;
    let pipelined = Duel::against_short_waits(guard, several);
    cut_links.all().for_each(Proxy::silence);
    old.kill();
    old.proxy().refuse();
    new.run(("CLUSTER", "FAILOVER", "TAKEOVER"));
    Duel::settle([direct, pipelined]).await;
}
