//! Slots that change hands in a Cluster.

use crate::bus::Bus;
use crate::prelude::*;

/// All names with this tag are on one shard.
const TAG: &str = "{shard}";

fn take_over(replica: &Server) {
    replica.run(("CLUSTER", "FAILOVER", "TAKEOVER"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_grant_that_the_replica_never_got_has_no_second_holder_after_a_crash() {
    let cluster = start_cluster();
    let (old, url) = (cluster.owner_of(TAG), cluster.bare_url());
    let new = cluster.replica_of(old);
    let [links, cut_links] = [(); 2].map(|()| Links::to(cluster.servers()));
    let holder = connect_over(&links, &url).await;
    let rival = connect_over(&links, &url).await;
    let cut_off = connect_over(&cut_links, &url).await;
    let copied = hold(&holder, "{shard} copied").await;
    old.wait_for_replicas(1);

    // The replica hears no more, and the clients have links of their own.
    old.proxy().silence();
    let duels = [
        Duel::over("{shard} following", &holder, &rival).await,
        Duel::over("{shard} cut off", &cut_off, &rival).await,
    ];
    cut_links.all().for_each(Proxy::silence);
    old.kill();
    old.proxy().refuse();
    take_over(new);
    let lost = Duel::settle(duels).await.remove(0);
    assert_error!(lost.release().await, Lost, "failed over");
    assert_kept(copied).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_holder_that_is_parted_from_the_rest_with_its_primary_stops_in_time() {
    let cluster = Cluster::start_with_replicas(Route::Proxied);
    // This also sets how often nodes ping each other, and so how soon they hear of the relays.
    cluster.fail_over_after(2 * GRACE);
    let bus = Bus::relay(&cluster).await;
    cluster.fail_over_after(2 * PATIENCE);
    let (old, url) = (cluster.owner_of(TAG), cluster.bare_url());
    let (new, links) = (cluster.replica_of(old), Links::to(cluster.servers()));
    let (stranded, rival) = (connect_over(&links, &url).await, connect(&url).await);

    links.all_but(old).for_each(Proxy::silence);
    old.proxy().silence();
    bus.isolate(old);
    let duel = Duel::over("{shard} fresh", &stranded, &rival).await;
    let mut turns = Turns::new();
    turns.join(stranded.lock("{shard} job"));
    turns.join(rival.lock("{shard} job"));
    take_over(new);
    Duel::settle([duel]).await;
    turns.finish().await;
    assert!(old.is_primary());
}

/// Kills the primary that has the locks, and gives their slot to the `heir` among the survivors.
async fn assert_takeover_admits_no_second_holder(cluster: &Cluster, prefix: &str, heir: usize) {
    let (url, links) = (cluster.bare_url(), Links::to(cluster.servers()));
    let builder = Client::builder().prefix(prefix);
    let holder = connect_with(builder.clone(), &url).await;
    let rival = connect_with(builder.clone(), &url).await;
    let cut_off = connect_with(links.carry(builder.clone()), &url).await;
    // The heir must be past the grace of its own start.
    for node in cluster.servers() {
        await_age(node).await;
    }
    let duels = [
        Duel::over("{shard} following", &holder, &rival).await,
        Duel::over("{shard} cut off", &cut_off, &rival).await,
    ];
    let late = hold(&cut_off, "{shard} wanted by a newcomer").await;

    let (slot, dead) = (cluster.slot_of(TAG), cluster.owner_of(TAG));
    let dead_id = dead.node_id();
    links.all().for_each(Proxy::silence);
    dead.kill();
    let survivors = cluster.primaries();
    for node in &survivors {
        node.run(("CLUSTER", "FORGET", &dead_id));
    }
    for node in &survivors {
        node.run((
            "CLUSTER",
            "SETSLOT",
            slot,
            "NODE",
            survivors[heir].node_id(),
        ));
    }
    // A node with no marker has nothing to show a newcomer, until a client that knew the slot's old
    // owner has given it one.
    let has_marker = || (survivors[heir].keys("").iter()).any(|key| key.contains(&0xFF));
    eventually("the heir has a marker", has_marker).await;
    // It has never seen the slot's old owner.
    let newcomer = connect_with(builder, &url).await.lock(late.key());
    let late = Duel::against_attempts(late, newcomer);
    Duel::settle(duels.into_iter().chain([late])).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_primary_that_takes_over_a_dead_shards_slot_admits_no_second_holder() {
    assert_takeover_admits_no_second_holder(&Cluster::start(Route::Direct), "lock:", 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_spare_node_that_takes_over_a_dead_shards_slot_admits_no_second_holder() {
    assert_takeover_admits_no_second_holder(&Cluster::start_with_spare(), "lock:", 2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_takeover_of_the_one_slot_of_a_tagged_prefix_admits_no_second_holder() {
    assert_takeover_admits_no_second_holder(&Cluster::start(Route::Direct), TAG, 0).await;
}

#[tokio::test]
async fn a_slot_migration_ends_no_hold_and_stops_no_grant() {
    let cluster = Cluster::start(Route::Direct);
    let client = connect(&cluster.bare_url()).await;
    for node in cluster.servers() {
        await_age(node).await;
    }
    let guard = hold(&client, "{shard} job").await;
    let source = cluster.owner_of(TAG);
    let stays = (0..).map(|number| format!("stays {number}"));
    let stays = { stays }.find(|name| cluster.owner_of(key(name)).port() == source.port());
    let stays = stays.unwrap();

    // The slots of the helper keys go too.
    for key in source.keys("") {
        if source.keys("").contains(&key) {
            cluster.begin_migration(key).finish();
        }
    }
    assert_granted_at_once(&client, &stays).await;
    let guard_that_stays = hold(&client, &stays).await;
    assert_undisturbed(&client, guard, "{shard} free").await;
    assert_kept(guard_that_stays).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_flush_just_after_the_markers_slot_has_left_admits_no_second_holder() {
    let cluster = Cluster::start(Route::Direct);
    let (url, links) = (cluster.bare_url(), Links::to(cluster.servers()));
    let (holder, rival) = (connect_over(&links, &url).await, connect(&url).await);
    let duel = Duel::over("{shard} job", &holder, &rival).await;
    links.all().for_each(Proxy::silence);
    let source = cluster.owner_of(TAG);
    let is_marker = |key: &Vec<u8>| key.windows(7).any(|part| part == b"\xFFmarker");
    let marker = source.keys("").into_iter().find(is_marker).unwrap();
    cluster.begin_migration(marker).finish();
    source.run("FLUSHALL");
    Duel::settle([duel]).await;
}
