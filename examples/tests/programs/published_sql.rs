//! The fencing recipe, run as the manual prints it.

use rusqlite::{Connection, OptionalExtension, ToSql};

const PAGE: &str = include_str!("../../../docs/guarantees.md");

/// A token and an id.
type Hold = (i64, &'static str);

/// An account that existed before the recipe's columns did.
struct Account {
    database: Connection,
    read: &'static str,
    write: &'static str,
}

impl Account {
    fn with_balance_of_100() -> Self {
        let (_, rest) = PAGE.split_once("```sql\n").unwrap();
        let (recipe, _) = rest.split_once("\n```").unwrap();
        let [columns, read, write] = recipe.split("\n\n").collect::<Vec<_>>()[..] else {
            panic!("expected the columns, the read and the write in {recipe}");
        };
        let database = Connection::open_in_memory().unwrap();
        let table = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER);
                     INSERT INTO accounts VALUES (1, 100), (2, 0);";
        database.execute_batch(table).unwrap();
        database.execute_batch(columns).unwrap();
        Self {
            database,
            read,
            write,
        }
    }

    fn read(&self, (token, id): Hold) -> Option<i64> {
        let values: &[(_, &dyn ToSql)] = &[(":account", &1), (":token", &token), (":id", &id)];
        let balance = self.database.query_row(self.read, values, |row| row.get(0));
        balance.optional().unwrap()
    }

    fn write(&self, (token, id): Hold, balance: i64) -> bool {
        let values: &[(_, &dyn ToSql)] = &[
            (":account", &1),
            (":token", &token),
            (":id", &id),
            (":balance", &balance),
        ];
        self.database.execute(self.write, values).unwrap() == 1
    }
}

#[test]
fn a_holder_reads_and_writes_as_often_as_it_likes() {
    let account = Account::with_balance_of_100();
    for balance in 100..103 {
        assert_eq!(account.read((7, "a")), Some(balance));
        assert!(account.write((7, "a"), balance + 1));
    }
}

#[test]
fn a_later_holders_read_shuts_out_the_earlier_holder() {
    let account = Account::with_balance_of_100();
    assert_eq!(account.read((7, "a")), Some(100));
    assert_eq!(account.read((8, "b")), Some(100));
    assert!(!account.write((7, "a"), 1));
    assert_eq!(account.read((7, "a")), None);
    assert!(account.write((8, "b"), 2));
}

#[test]
fn of_two_holders_with_one_token_only_the_first_is_admitted() {
    let account = Account::with_balance_of_100();
    assert_eq!(account.read((7, "a")), Some(100));
    assert_eq!(account.read((7, "b")), None);
    assert!(!account.write((7, "b"), 1));
    assert!(account.write((7, "a"), 2));
    assert!(!account.write((7, "b"), 1));
}

#[test]
fn a_write_with_no_read_before_it_records_its_holder_too() {
    let account = Account::with_balance_of_100();
    assert!(account.write((7, "a"), 1));
    assert_eq!(account.read((7, "b")), None);
    assert_eq!(account.read((7, "a")), Some(1));
}

#[test]
fn a_token_that_was_stored_without_an_id_admits_only_greater_ones() {
    let account = Account::with_balance_of_100();
    let token_alone = "UPDATE accounts SET fence = 7";
    account.database.execute(token_alone, []).unwrap();
    assert_eq!(account.read((7, "a")), None);
    assert_eq!(account.read((8, "b")), Some(100));
}
