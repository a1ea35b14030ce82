//! The expected output holds only the attribute's own messages, so it outlasts compiler upgrades.
//! The exception is `cases/types.rs`: only the compiler can find those mistakes, and it adds its own words.
//! After changing a message, run this with `TRYBUILD=overwrite` and read the diff.

#[test]
fn each_mistake_gets_one_error_on_its_token() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
