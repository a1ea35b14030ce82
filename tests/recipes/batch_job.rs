use std::cell::RefCell;

use crate::support::*;

recipe!("batch_job");

#[test]
fn a_second_copy_does_nothing_while_the_first_runs() {
    let (server, loaded) = (Server::start(), RefCell::new(Vec::new()));
    let load = |file: &str| loaded.borrow_mut().push(file.to_owned());
    let load_beside_a_copy = |file: &str| {
        nightly(&server.url(), &["copy"], load).unwrap();
        load(file);
    };
    nightly(&server.url(), &["a", "b"], load_beside_a_copy).unwrap();
    nightly(&server.url(), &["next night"], load).unwrap();
    assert_eq!(loaded.take(), ["a", "b", "next night"]);
}

#[test]
fn after_a_loss_it_loads_no_further_file() {
    let locks = Client::blocking_connect("memory://").unwrap();
    let outcome = import(&locks, &["a", "b"], |file| {
        assert_eq!(file, "a");
        locks.simulator().unwrap().lose("import");
    });
    assert!(matches!(outcome, Err(Error::Lost { .. })), "{outcome:?}");
}
