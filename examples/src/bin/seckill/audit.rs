//! Checks the stored orders against the shop's rules.

use std::collections::{BTreeMap, HashSet};

use lock_examples::Audit;

use crate::sale::Books;

const DUPLICATES_SHOWN: usize = 5;

/// Ends the report with the line `sold=… duplicates=… left=…`.
pub fn check(books: &Books, audit: &mut Audit) {
    let Books { orders, left, .. } = books;
    let mut sales_of = BTreeMap::<_, u32>::new();
    for order in orders {
        *sales_of.entry(order.item).or_default() += 1;
    }
    let buyers: HashSet<_> = orders.iter().map(|order| order.user).collect();
    let early = orders.iter().filter(|o| o.at_ms < books.opens_at_ms);
    let sold = orders.len();
    let duplicates = sold - sales_of.len();

    audit.forbid("orders for an item that was already sold", duplicates);
    audit.forbid("orders by a user who had an item", sold - buyers.len());
    audit.forbid("orders before the opening", early.count());
    let accounted_for = sold as u64 + u64::from(*left);
    audit.expect("items sold or left", accounted_for, books.stock.into());

    let resold = sales_of.iter().rev().filter(|&(_, &sales)| sales > 1);
    for (item, sales) in resold.take(DUPLICATES_SHOWN) {
        audit.say(format!("stock number {item} was sold {sales} times"));
    }
    audit.say(format!("sold={sold} duplicates={duplicates} left={left}"));
}

/// Like [`check`], once each of `users` has bought or been told that all is sold.
pub fn check_finished(books: &Books, users: u32, audit: &mut Audit) {
    let sold = books.orders.len() as u64;
    audit.expect("orders", sold, users.min(books.stock).into());
    check(books, audit);
}
