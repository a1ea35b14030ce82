//! The plain run: one packet, and users in several processes who all want a share.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use lock_examples::{Audit, Crew, Node, UserId, Worker, ride_out};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::money::Cents;
use crate::packet::{Claim, Packet};
use crate::service::{PacketError, RedPackets};
use crate::{Cli, Storage, audit, new_packet_id};

#[derive(Serialize, Deserialize)]
pub struct Job {
    storage: Storage,
    packet: String,
    users: u32,
}

/// A user, and each amount that they were told they had won.
type Visit = (UserId, Vec<Cents>);

pub async fn run(node: &Node, storage: Storage, cli: &Cli) -> Result<Audit> {
    let (packets, relay) = storage.open(node)?;
    let ledger = Ledger::open(&storage.database)?;
    let job = Job {
        storage,
        packet: new_packet_id(),
        users: cli.users,
    };
    let crowd = async {
        ride_out(|| packets.send(&job.packet, cli.amount, cli.shares)).await?;
        let crew = Crew::start(node, cli.processes.count, &job)?;
        crew.finish(u64::from(cli.users) * 2).await
    };
    let visits: Vec<Visit> = relay.beside(crowd).await?;

    let packet = ledger.packet(&job.packet).await?;
    let packet = packet.context("the packet never reached the ledger")?;
    let mut audit = Audit::default();
    for Claim { user_id, cents } in &packet.claims {
        audit.say(format!("user {user_id} got {cents}"));
    }
    if let Some(Claim { user_id, cents }) = packet.luckiest() {
        audit.say(format!("luckiest: user {user_id} with {cents}"));
    }
    let claims = packet.claims.len() as u64;
    audit.expect("claims", claims, cli.shares.min(cli.users).into());
    audit.forbid(
        "answers and claims that don't match",
        mismatches(&visits, &packet),
    );
    audit::check(&ledger.totals(Some(&job.packet)).await?, &mut audit);
    Ok(audit)
}

fn mismatches(visits: &[Visit], packet: &Packet) -> usize {
    let mut told = HashSet::new();
    for (user, amounts) in visits {
        told.extend(amounts.iter().map(|&cents| (*user, cents)));
    }
    let recorded = packet.claims.iter().map(|c| (c.user_id, c.cents)).collect();
    told.symmetric_difference(&recorded).count()
}

/// One worker's part of the crowd. Each user comes twice, through neighbouring workers.
pub async fn grab(worker: &Worker<'_>, job: Job) -> Result<()> {
    let (packets, relay) = job.storage.open(worker.node)?;
    let packets = Arc::new(packets);
    let visits = (1..=job.users)
        .flat_map(|user| [(user, user), (user, user + 1)])
        .filter(|&(_, number)| worker.is_dealt(number))
        .map(|(user, _)| visit(Arc::clone(&packets), job.packet.clone(), user.into()));
    relay.beside(worker.run_all(visits)).await
}

/// Clicks, and if anything is left, taps "open" twice at once.
async fn visit(packets: Arc<RedPackets>, id: String, user: UserId) -> Result<Visit> {
    let amounts = if ride_out(|| packets.click(&id)).await? > 0 {
        let taps = tokio::try_join!(open(&packets, &id, user), open(&packets, &id, user))?;
        [taps.0, taps.1]
    } else {
        // An earlier answer may have died with its worker, so ask whether there was one.
        [open(&packets, &id, user).await?, None]
    };
    Ok((user, amounts.into_iter().flatten().collect()))
}

async fn open(packets: &RedPackets, id: &str, user: UserId) -> Result<Option<Cents>> {
    loop {
        match ride_out(|| packets.open(id, user)).await {
            Ok(cents) => return Ok(Some(cents)),
            Err(PacketError::Empty) => return Ok(None),
            Err(PacketError::Busy) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
