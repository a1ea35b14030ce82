//! Checks the table for one row a pair.

use std::collections::HashMap;

use anyhow::Result;
use lock_examples::{Audit, Database};

const DUPLICATES_SHOWN: usize = 5;

type RowsPerPair = HashMap<(i64, i64), u32>;

pub async fn rows_per_pair(database: &Database) -> Result<RowsPerPair> {
    let query = "SELECT customer_id, company_id, count(*) FROM customer_logs GROUP BY 1, 2";
    database
        .call(|database| {
            database
                .prepare(query)?
                .query_map([], |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))?
                .collect()
        })
        .await
}

/// Judges this run alone: duplicates that the table had `before` are only mentioned.
pub fn check(
    pairs: impl Iterator<Item = (u32, u32)>,
    before: &RowsPerPair,
    after: &RowsPerPair,
    audit: &mut Audit,
) {
    let (mut asked, mut rows, mut missing, mut inherited, mut duplicates) = (0, 0, 0, 0, 0);
    let mut duplicated = Vec::new();
    for (customer, company) in pairs {
        let pair = (customer.into(), company.into());
        let [had, has] = [before, after].map(|rows| *rows.get(&pair).unwrap_or(&0) as usize);
        asked += 1;
        rows += has;
        missing += usize::from(has == 0);
        inherited += had.saturating_sub(1);
        if has > had.max(1) {
            duplicates += has - had.max(1);
            duplicated.push(format!(
                "customer {customer} has {has} rows at company {company}"
            ));
        }
    }
    audit.forbid("duplicate rows", duplicates);
    audit.forbid("pairs without a row", missing);

    if inherited > 0 {
        audit.say(format!(
            "{inherited} duplicate rows were there before this run"
        ));
    }
    for line in duplicated.into_iter().take(DUPLICATES_SHOWN) {
        audit.say(line);
    }
    audit.say(format!("pairs={asked} rows={rows} duplicates={duplicates}"));
}
