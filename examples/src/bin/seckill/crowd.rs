//! The plain run: buyers in several processes call the shop directly.

use std::sync::Arc;

use anyhow::Result;
use lock_examples::{Audit, Crew, Node, UserId, Worker, ride_out, tally};

use crate::sale::Sale;
use crate::shop::{Shop, ShopError};
use crate::{Job, audit};

pub async fn run(node: &Node, buyers: u32, processes: u32) -> Result<Audit> {
    let crew = Crew::start(node, processes, &Job::Buy { buyers })?;
    let answers: Vec<Vec<String>> = crew.finish(buyers.into()).await?;

    let mut audit = Audit::default();
    let answers = tally(answers.iter().flatten().map(String::as_str));
    audit.say(format!("buyers={buyers} processes={processes} {answers}"));
    audit::check_finished(&Sale::new(node).books().await?, buyers, &mut audit);
    Ok(audit)
}

/// One worker's part of the crowd.
pub async fn buy(worker: &Worker<'_>, shop: Shop, buyers: u32) -> Result<()> {
    let shop = Arc::new(shop);
    let users = (1..=buyers).filter(|&user| worker.is_dealt(user));
    let visits = users.map(|user| visit(Arc::clone(&shop), user.into()));
    worker.run_all(visits).await
}

/// Orders until the answer is final, and gives every answer.
async fn visit(shop: Arc<Shop>, user: UserId) -> Result<Vec<&'static str>> {
    let mut answers = Vec::new();
    loop {
        let answer = ride_out(|| shop.order(user)).await;
        answers.push(answer.as_ref().map_or_else(ShopError::code, |_| "ordered"));
        match answer {
            Ok(_) | Err(ShopError::AlreadyBought { .. } | ShopError::SoldOut) => {
                return Ok(answers);
            }
            Err(ShopError::NotOpen { opens_in }) => tokio::time::sleep(opens_in).await,
            Err(ShopError::Busy | ShopError::Overtaken) => {}
            Err(ShopError::Unavailable(error)) => return Err(error),
        }
    }
}
