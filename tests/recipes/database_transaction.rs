use axum::{Router, routing::get};
use tempfile::NamedTempFile;

use crate::support::*;

recipe!("database_transaction");

/// A database in which account 7 has 100 cents.
struct Bank(NamedTempFile);

impl Bank {
    fn new() -> Self {
        let bank = Self(NamedTempFile::new().unwrap());
        let create = "CREATE TABLE accounts AS SELECT 7 AS id, 100 AS balance";
        bank.open().execute_batch(create).unwrap();
        bank
    }

    fn open(&self) -> Connection {
        Connection::open(&self.0).unwrap()
    }

    /// A connection that asks `on_stall` whether to go on waiting for another one.
    fn open_with(&self, on_stall: fn(i32) -> bool) -> Connection {
        let mut db = self.open();
        db.busy_handler(Some(on_stall)).unwrap();
        db
    }

    fn balance(&self) -> i64 {
        let read = "SELECT balance FROM accounts";
        self.open().query_row(read, [], |row| row.get(0)).unwrap()
    }
}

fn note_and_wait(stalled: &AtomicBool) -> bool {
    stalled.store(true, SeqCst);
    std::thread::sleep(Duration::from_millis(1));
    true
}

/// Tells when the future that owns it is dropped.
struct Dropped(Arc<Notify>);

impl Drop for Dropped {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

#[tokio::test]
async fn after_a_hang_up_the_lock_lasts_until_the_commit() {
    static COMMITTING: AtomicBool = AtomicBool::new(false);
    let (bank, dropped) = (Arc::new(Bank::new()), Arc::new(Notify::new()));
    let locks = Client::connect("memory://").await.unwrap();
    // A reader lets SQLite do everything but commit.
    let reader = bank.open();
    let read = "BEGIN; SELECT * FROM accounts";
    reader.execute_batch(read).unwrap();

    let state = (locks.clone(), bank.clone(), dropped.clone());
    let handler = move || async move {
        let (locks, bank, dropped) = state;
        let _dropped = Dropped(dropped);
        let db = bank.open_with(|_| note_and_wait(&COMMITTING));
        withdraw(&locks, db, 7, 60).await.unwrap();
    };
    let (listener, caller) = listener_with_request().await;
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(handler))).into_future());
    eventually("the commit begins", || COMMITTING.load(SeqCst)).await;
    drop(caller);
    promptly(dropped.notified()).await;
    assert!(is_taken(&locks, "account:7").await);

    let retry = withdraw(&locks, bank.open(), 7, 60);
    let (retried, ()) = tokio::join!(biased; retry, async { drop(reader) });
    assert_eq!(retried.unwrap_err().to_string(), "not enough money");
    assert_eq!(bank.balance(), 40);
}

#[test]
fn a_transaction_that_lost_its_lock_rolls_back() {
    static READING: AtomicBool = AtomicBool::new(false);
    let (bank, runtime) = (Bank::new(), tokio::runtime::Runtime::new().unwrap());
    let (db, writer) = (bank.open_with(|_| note_and_wait(&READING)), bank.open());
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    runtime.block_on(async {
        let locks = Client::connect("memory://").await.unwrap();
        let loss = async {
            eventually("the read begins", || READING.load(SeqCst)).await;
            locks.simulator().unwrap().lose("account:7");
        };
        let (outcome, ()) = tokio::join!(withdraw(&locks, db, 7, 60), loss);
        let error = outcome.unwrap_err().downcast::<lock_core::Error>();
        assert_eq!(error.unwrap().kind(), lock_core::ErrorKind::Lost);
    });
    drop(writer);
    // This waits for the transaction's thread.
    drop(runtime);
    assert_eq!(bank.balance(), 100);
}
