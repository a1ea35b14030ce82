//! A recorder that keeps every value.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Once};

use lock_tests::Tripwires;
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

/// Each series, written as `name label=value…`, with an observation or a change of it.
static RECORDED: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());
static REGISTERED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// They see each value as `SERIES VALUE`.
pub static TRIPWIRES: Tripwires = Tripwires::new();

pub fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| metrics::set_global_recorder(Keeper).unwrap());
}

pub fn values(series: &str) -> Vec<f64> {
    let recorded = RECORDED.lock().unwrap();
    let matching = recorded.iter().filter(|(name, _)| name == series);
    matching.map(|(_, value)| *value).collect()
}

/// The value of a counter or a gauge.
pub fn total(series: &str) -> f64 {
    values(series).iter().sum()
}

/// Whether an exporter would list the series.
pub fn exists(series: &str) -> bool {
    REGISTERED.lock().unwrap().contains(series)
}

pub fn mentions(text: &str) -> bool {
    RECORDED
        .lock()
        .unwrap()
        .iter()
        .any(|(name, _)| name.contains(text))
}

struct Keeper;

impl Recorder for Keeper {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Series::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()));
        let series = key.name().to_owned() + &labels.collect::<String>();
        REGISTERED.lock().unwrap().insert(series.clone());
        Arc::new(Self(series))
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        TRIPWIRES.pass(&format!("{} {value}", self.0));
        RECORDED.lock().unwrap().push((self.0.clone(), value));
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("several clients share a counter, so none may set it");
    }
}

impl GaugeFn for Series {
    fn increment(&self, value: f64) {
        self.record(value);
    }

    fn decrement(&self, value: f64) {
        self.record(-value);
    }

    fn set(&self, _: f64) {
        panic!("several clients share a gauge, so none may set it");
    }
}
