//! One row for each customer and company, in a table that has no unique index to see to it.
//!
//! The lock covers the look-up, the insert and its commit. Before the commit, the code checks that it
//! still has the lock, and rolls back if not. That is weaker than a token check: a process can still add
//! a second row if it freezes past its lease just then, or has not yet learnt that its lock was removed.
//! Where you can add a unique index, do that instead of locking.

use std::sync::Arc;
use std::time::Duration;

use lock_core::{Held, distributed_lock};
use lock_examples::{Database, Schema};

const TABLES: &str = "
    CREATE TABLE customer_logs (
        id INTEGER PRIMARY KEY,
        customer_id INTEGER NOT NULL,
        company_id INTEGER NOT NULL,
        created_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    ) STRICT;

    -- Not unique, as in a table whose history already holds duplicates.
    CREATE INDEX customer_logs_by_pair ON customer_logs (customer_id, company_id);
";

pub const SCHEMA: Schema = Schema {
    application: *b"once",
    version: 1,
    create: |database| database.execute_batch(TABLES),
    additions: "",
};

pub enum Logged {
    Inserted,
    Found,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Lock(#[from] lock_core::Error),
    #[error("the lock was lost, so the insert was rolled back")]
    RolledBack,
    #[error(transparent)]
    Database(#[from] anyhow::Error),
}

pub struct CustomerLogs {
    pub database: Database,
    pub uses_lock: bool,
    pub work_time: Duration,
}

impl CustomerLogs {
    pub async fn ensure(
        self: &Arc<Self>,
        customer_id: u32,
        company_id: u32,
    ) -> Result<Logged, LogError> {
        if self.uses_lock {
            // Dropping a future frees its lock, but doesn't stop a query on another thread. In a
            // task of its own, the lock lasts until the commit even if the caller gives up.
            let logs = Arc::clone(self);
            let task = tokio::spawn(async move { logs.insert_once(customer_id, company_id).await });
            task.await.map_err(anyhow::Error::from)?
        } else {
            self.insert_if_missing(customer_id, company_id, None).await
        }
    }

    // The key names the pair, so other customers and other companies don't wait. Cancelling the
    // body after a loss wouldn't stop its query either, so it finishes and checks for itself.
    #[distributed_lock(key = "customer-log:{customer_id}:{company_id}", wait = "10s", on_lost = "finish", bind = held)]
    async fn insert_once(&self, customer_id: u32, company_id: u32) -> Result<Logged, LogError> {
        self.insert_if_missing(customer_id, company_id, Some(held.clone()))
            .await
    }

    async fn insert_if_missing(
        &self,
        customer: u32,
        company: u32,
        held: Option<Held>,
    ) -> Result<Logged, LogError> {
        let look_up = self.database.call(move |database| {
            database
                .prepare("SELECT 1 FROM customer_logs WHERE customer_id = ? AND company_id = ?")?
                .exists([customer, company])
        });
        if look_up.await? {
            // Any way out of the annotated function frees the lock at once.
            return Ok(Logged::Found);
        }

        tokio::time::sleep(self.work_time).await;

        // The commit must happen inside the lock. If the caller committed after the release, the
        // next holder could look, see nothing and insert too.
        let insert = self.database.call(move |database| {
            let transaction = database.transaction()?;
            transaction.execute(
                "INSERT INTO customer_logs (customer_id, company_id) VALUES (?, ?)",
                [customer, company],
            )?;
            // The insert may have waited long for the database.
            if held.is_some_and(|held| !held.is_held()) {
                return Ok(Err(LogError::RolledBack));
            }
            transaction.commit()?;
            Ok(Ok(Logged::Inserted))
        });
        insert.await?
    }
}
