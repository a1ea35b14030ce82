//! The Lua scripts of `lock-core`.
