//! Servers and proxies for the integration tests.
