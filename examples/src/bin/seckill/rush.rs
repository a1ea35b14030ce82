//! A load test: a crowd orders over HTTP from several serving processes.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::http::{Method, StatusCode};
use indicatif::ProgressBar;
use lock_examples::http::{self, Connection};
use lock_examples::{Audit, Crew, Node, Outage, UserId, Worker, tally};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::sale::{Item, Sale};
use crate::shop::Shop;
use crate::{Job, Rush, api, audit};

const DOUBLE_CLICK_EVERY: u32 = 10;

struct Click {
    user: UserId,
    answer: Answer,
    latency: Duration,
}

#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    item: Option<Item>,
    #[serde(default)]
    opens_in_ms: u64,
}

pub async fn run(node: &Node, args: &Rush) -> Result<Audit> {
    let mut crew = Crew::start(node, args.processes.count, &Job::Serve)?;
    let mut servers: Vec<SocketAddr> = Vec::new();
    for _ in 0..args.processes.count {
        servers.push(crew.next().await?.context("no server started")?);
    }
    let start = Instant::now();
    let clicks = tokio::select! {
        clicks = send_crowd(&servers, args) => clicks?,
        news = crew.next::<SocketAddr>() => {
            news?;
            bail!("a serving process ended in mid-rush")
        }
    };
    let mut audit = Audit::default();
    report_speed(&clicks, start.elapsed(), &mut audit);
    let answers = clicks.iter().map(|click| click.answer.error.as_deref());
    audit.say(tally(answers.map(|error| error.unwrap_or("ordered"))));

    let books = Sale::new(node).books().await?;
    let stored: HashSet<_> = books.orders.iter().map(|o| (o.user, o.item)).collect();
    let receipts = clicks.iter().filter_map(|c| Some((c.user, c.answer.item?)));
    let mismatches = receipts
        .collect::<HashSet<_>>()
        .symmetric_difference(&stored)
        .count();
    audit.forbid("receipts and orders that don't match", mismatches);
    audit::check_finished(&books, args.users, &mut audit);
    Ok(audit)
}

/// One worker's server.
pub async fn serve(worker: &Worker<'_>, shop: Shop) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    worker.report(listener.local_addr()?)?;
    http::serve(listener, api::routes(shop)).await
}

async fn send_crowd(servers: &[SocketAddr], args: &Rush) -> Result<Vec<Click>> {
    let progress = ProgressBar::new(args.users.into());
    let lanes = args.concurrency.min(args.users);
    let mut running = JoinSet::new();
    for lane in 0..lanes {
        let users = (lane + 1..=args.users).step_by(lanes as usize);
        let pair = [lane, lane + 1].map(|n| servers[n as usize % servers.len()]);
        running.spawn(send_users(users, pair, progress.clone()));
    }
    let mut clicks = Vec::new();
    while let Some(lane) = running.join_next().await {
        clicks.extend(lane??);
    }
    Ok(clicks)
}

/// Sends `users` one after another. A double click goes to two servers at once.
async fn send_users(
    users: impl Iterator<Item = u32>,
    servers: [SocketAddr; 2],
    progress: ProgressBar,
) -> Result<Vec<Click>> {
    let mut near = Connection::open(servers[0]).await?;
    let mut far = Connection::open(servers[1]).await?;
    let mut clicks = Vec::new();
    for user in users {
        let first = order(&mut near, user.into());
        if user.is_multiple_of(DOUBLE_CLICK_EVERY) {
            let (first, second) = tokio::try_join!(first, order(&mut far, user.into()))?;
            clicks.extend(first.into_iter().chain(second));
        } else {
            clicks.extend(first.await?);
        }
        progress.inc(1);
    }
    Ok(clicks)
}

/// Clicks until the answer is final.
async fn order(server: &mut Connection, user: UserId) -> Result<Vec<Click>> {
    let (mut clicks, mut outage) = (Vec::new(), Outage::default());
    loop {
        let start = Instant::now();
        let body = format!(r#"{{"user_id":{user}}}"#);
        let (status, answer): (_, Answer) = server
            .send(Method::POST, "/orders", body)
            .await
            .context("a serving process did not answer")?;
        let opens_in = Duration::from_millis(answer.opens_in_ms);
        clicks.push(Click {
            user,
            answer,
            latency: start.elapsed(),
        });
        match status {
            StatusCode::CREATED | StatusCode::CONFLICT | StatusCode::GONE => return Ok(clicks),
            StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => {
                outage = Outage::default();
                tokio::time::sleep(opens_in).await;
            }
            StatusCode::SERVICE_UNAVAILABLE if outage.may_retry().await => {}
            _ => bail!("the shop answered {status}"),
        }
    }
}

fn report_speed(clicks: &[Click], elapsed: Duration, audit: &mut Audit) {
    let (requests, seconds) = (clicks.len(), elapsed.as_secs_f64());
    let per_second = requests as f64 / seconds;
    audit.say(format!(
        "requests={requests} seconds={seconds:.1} per_second={per_second:.0}"
    ));
    let mut latencies: Vec<_> = clicks.iter().map(|click| click.latency).collect();
    latencies.sort_unstable();
    let [p50, p90, p99, max] = [50, 90, 99, 100]
        .map(|percent| latencies[(requests * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0);
    audit.say(format!(
        "latency_ms p50={p50:.1} p90={p90:.1} p99={p99:.1} max={max:.1}"
    ));
}
