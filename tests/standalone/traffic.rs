//! How many requests the client sends.

use crate::prelude::*;

const SINGLE_KEY: &[Kind] = &[Kind::Exclusive, Kind::Shared, Kind::Permits, Kind::Fair];

cases!(SINGLE_KEY, ANY_TRAFFIC => an_uncontended_cycle_takes_two_requests);
cases!(EVERY_KIND, IDLE => waiters_send_about_one_request_a_second, a_release_wakes_a_waiter_sooner_than_polling_would);
cases!(EVERY_KIND, ANY_TRAFFIC => every_call_survives_a_script_flush);
cases!(PLAIN, IDLE =>
    a_release_notifies_only_the_head_of_the_queue,
    two_thousand_tasks_share_grants_and_hold_up_no_other_key,
    some_options_rule_out_hand_over,
    requests_for_many_keys_are_batched,
    a_lease_is_renewed_three_times_unless_it_is_fixed,
    asking_after_a_hold_sends_nothing,
);

fn script_calls(rig: &Rig) -> u64 {
    rig.proxy().count("evalsha") + rig.proxy().count("eval")
}

async fn an_uncontended_cycle_takes_two_requests(rig: Rig) {
    // A bare release is a request too, of `HDEL` and `EXISTS` in one write.
    let requests = || script_calls(&rig) + rig.proxy().count("hdel");
    let (lock, before) = (rig.lock(), requests());
    let with_text = rig.proxy().count("eval");
    for _ in 0..50 {
        lock.run(async |_| ()).await.unwrap();
    }
    assert_eq!(requests() - before, 100);
    assert_eq!(rig.proxy().count("eval"), with_text);
}

async fn waiters_send_about_one_request_a_second(rig: Rig) {
    let _holder = take(&rig.rival()).await;
    let _waiters = Vec::from_iter((0..50).map(|_| spawn_acquire(rig.lock())));
    // Plain waiters of one client share a place.
    let plain = matches!(rig.kind, Kind::Exclusive | Kind::All);
    rig.await_waiters(if plain { 1 } else { 50 }).await;
    let (start, before) = (Instant::now(), script_calls(&rig));
    sleep(Duration::from_secs(4)).await;
    let sent = script_calls(&rig) - before;
    assert!(sent <= 2 * start.elapsed().as_secs(), "{sent} requests");
}

async fn a_release_wakes_a_waiter_sooner_than_polling_would(rig: Rig) {
    // Forty turns at a poll a second would take more than the slack.
    promptly(async {
        let mut holder = take(&rig.rival()).await;
        for lock in [rig.lock(), rig.rival()].into_iter().cycle().take(40) {
            let waiter = spawn_acquire(lock);
            rig.await_waiters(1).await;
            drop(holder);
            holder = entered(waiter).await;
        }
    })
    .await;
}

async fn a_release_notifies_only_the_head_of_the_queue(rig: Rig) {
    let holder = take(&rig.lock()).await;
    let mut waiters = Vec::new();
    for count in 1..=5 {
        waiters.push(spawn_acquire(connect(&rig.server.url()).await.lock(KEY)));
        rig.await_waiters(count).await;
    }
    let before = rig.server.command_count("publish");
    holder.release().await.unwrap();
    let _head = entered(waiters.remove(0)).await;
    assert_eq!(rig.server.command_count("publish") - before, 1);
}

async fn two_thousand_tasks_share_grants_and_hold_up_no_other_key(rig: Rig) {
    let gate = take(&rig.rival()).await;
    let tasks = join_all((0..2000).map(|_| {
        let lock = rig.rival();
        tokio::spawn(async move { lock.run(async |held| held.token()).await })
    }));
    yield_now().await;
    promptly(rig.b.lock("other").run(async |_| ()))
        .await
        .unwrap();
    drop(gate);
    let tokens = Vec::from_iter(tasks.await.into_iter().map(|task| task.unwrap().unwrap()));
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    let grants = rig.server.command_count("hset");
    // Two are the gate's and the other key's.
    assert!((3..2000).contains(&grants), "{grants} grants");
    rig.becomes_empty().await;
}

async fn some_options_rule_out_hand_over(rig: Rig) {
    let options: [fn(Lock) -> Lock; 4] = [
        |lock| lock.renew(false),
        |lock| lock.max_hold(MINUTE),
        |lock| lock.min_hold(Duration::from_millis(1)),
        Lock::fair,
    ];
    for (index, option) in options.into_iter().enumerate() {
        let (lock, before) = (option(rig.lock()), rig.proxy().count("release"));
        try_join_all((0..20).map(|_| lock.run(async |_| ())))
            .await
            .unwrap();
        assert!(
            rig.proxy().count("release") - before >= 20,
            "option {index}"
        );
    }
}

async fn requests_for_many_keys_are_batched(rig: Rig) {
    let lease = LEASE * 2;
    let locks = Vec::from_iter((0..500).map(|number| rig.a.lock(number.to_string()).lease(lease)));
    let guards = try_join_all(locks.iter().map(Lock::acquire)).await.unwrap();
    let before = script_calls(&rig);
    promptly(eventually("each lock was renewed", || {
        rig.proxy().count("renew") >= 500
    }))
    .await;
    let (calls, renewals) = (script_calls(&rig) - before, rig.proxy().count("renew"));
    assert!(
        calls * 5 < renewals,
        "{calls} calls for {renewals} renewals"
    );
    try_join_all(guards.into_iter().map(Guard::release))
        .await
        .unwrap();
}

async fn a_lease_is_renewed_three_times_unless_it_is_fixed(rig: Rig) {
    let fixed = take(&rig.lock().lease(LEASE).renew(false)).await;
    promptly(fixed.lost()).await;
    assert_eq!(rig.proxy().count("renew"), 0);

    let start = Instant::now();
    let guard = take(&rig.lock().lease(LEASE)).await;
    promptly(eventually("six renewals were sent", || {
        rig.proxy().count("renew") >= 6
    }))
    .await;
    assert_lasted(start, LEASE * 5 / 3);
    guard.release().await.unwrap();
    let sent = rig.proxy().count("renew");
    sleep(LEASE).await;
    assert_eq!(rig.proxy().count("renew"), sent);
}

async fn asking_after_a_hold_sends_nothing(rig: Rig) {
    let guard = take(&rig.lock()).await;
    let before = script_calls(&rig);
    assert!((0..1000).all(|_| guard.is_held() && guard.hold_count() == 1));
    let _described = (rig.a.lock("other"), rig.a.lock_all(["x", "y"]));
    assert_pending(&mut Box::pin(guard.lost())).await;
    assert_eq!(script_calls(&rig), before);
}

async fn every_call_survives_a_script_flush(rig: Rig) {
    let flush = || rig.server.run(("SCRIPT", "FLUSH"));
    flush();
    let guard = take(&rig.lock().lease(LEASE).wait(ZERO)).await;
    flush();
    let inner = guard.reenter().await.unwrap();
    flush();
    inner.release().await.unwrap();
    flush();
    sleep(LEASE + MOMENT).await;
    flush();
    guard.extend(MINUTE).await.unwrap();
    flush();
    assert!(rig.a.inspect(KEY).await.unwrap().is_some());
    flush();
    guard.release().await.unwrap();
    flush();
    assert!(!rig.a.force_release(KEY).await.unwrap());
    assert_eq!(rig.keys(), Vec::<Vec<u8>>::new());
}
