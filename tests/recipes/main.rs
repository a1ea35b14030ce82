//! Each module includes the code of one section of docs/recipes.md, and checks what the page says of it.

/// The code of the section that is named like the module.
macro_rules! recipe {
    ($section:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $section, ".rs"));
    };
}

mod axum_middleware;
mod batch_job;
mod cache_stampede;
mod database_transaction;
mod health_endpoint;
mod scheduled_job;
mod shutdown;
mod support;
mod tonic_service;

/// This recipe is a test itself.
mod paused_time {
    recipe!("paused_time");
}

recipe!("all_included");
