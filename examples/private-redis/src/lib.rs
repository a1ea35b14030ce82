//! Starts a Redis server that ends with its parent process.
