//! The tests that make random runs, and what `make simulate` calls.

use std::ops::Range;
use std::time::Instant;

use super::random;
use super::trace::Trace;
use super::world::Counts;

fn setting(name: &str, default: u64) -> u64 {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is {text:?}; it must be a whole number"))
    })
}

/// Runs a seed. If that fails, runs it again to tell the story.
fn check(seed: u64) -> Counts {
    random::run(seed, &Trace::default()).unwrap_or_else(|broken| {
        let trace = Trace::on();
        let again = random::run(seed, &trace).err();
        let (plan, _) = random::plan(seed);
        eprintln!("{plan:?}\n{}", trace.ending(setting("TRACE", 40) as usize));
        assert_eq!(again.as_ref(), Some(&broken), "seed {seed} does not repeat");
        panic!("seed {seed}: {broken}\nTo repeat it: make simulate SEED={seed} RUNS=1 TRACE=200");
    })
}

fn check_all(seeds: Range<u64>) -> Counts {
    let mut total = Counts::new();
    for (what, count) in seeds.flat_map(check) {
        *total.entry(what).or_default() += count;
    }
    total
}

#[test]
#[ignore = "`make simulate` runs it"]
fn many() {
    let (first, started) = (setting("SEED", 0), Instant::now());
    let seeds = first..first.saturating_add(setting("RUNS", 200));
    let counts = check_all(seeds.clone());
    let counts = Vec::from_iter(counts.iter().map(|(what, count)| format!("{count} {what}")));
    let (counts, time) = (counts.join(", "), started.elapsed());
    println!("seeds {seeds:?}: no violation in {time:.0?}; {counts}");
}

#[test]
fn a_few_runs_break_no_rule() {
    let counts = check_all(0..12);
    for what in ["grants by a script", "hand-overs", "faults"] {
        assert!(counts.contains_key(what), "no {what}");
    }
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    let story = |seed| {
        let trace = Trace::on();
        (random::run(seed, &trace), trace.lines())
    };
    for seed in 0..3 {
        // Another thread has other hash keys, another generator and another state of Lua.
        let (first, elsewhere) = (story(seed), std::thread::spawn(move || story(seed)));
        assert!(first.1.len() > 100 && first == elsewhere.join().unwrap());
        assert_eq!(first.0, random::run(seed, &Trace::default()));
    }
}
