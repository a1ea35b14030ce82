//! Every workload on which the contenders race.

use super::{Length, Pattern, Rounds, Shape, Workload};
use crate::Part;
use crate::deployment::Deployment::{self, Cluster, Loopback, Proxy, Sentinel, Tls};
use crate::protocol::Body;

/// In the order of the tables and the chart, with a race of one task per client for each of these
/// numbers of clients. The pinned races are together, as they need workers of their own.
pub fn catalogue(clients: &[u32]) -> Vec<Workload> {
    let with_one_task = || clients.iter().copied().map(one_task_per_client);
    let mut all = Vec::from_iter(with_one_task().map(|race| on(Proxy, Part::ClientsProxy, race)));
    all.extend([
        read_write(),
        zipf(),
        single_proxy(),
        on(Proxy, Part::Proxy, hot()),
        on(Cluster, Part::ClusterParallel, parallel()),
        on(Tls, Part::TlsParallel, parallel()),
        on(Sentinel, Part::SentinelParallel, parallel()),
        parallel(),
        burst(),
        sale(),
        hot(),
    ]);
    all.extend(with_one_task());
    all.extend([
        single(),
        on(Cluster, Part::ClusterSingle, single()),
        on(Tls, Part::TlsSingle, single()),
        on(Sentinel, Part::SentinelSingle, single()),
    ]);
    all
}

fn basic(part: Part, work: &str, shape: Shape, pattern: Pattern) -> Workload {
    Workload {
        part,
        work: work.into(),
        shape,
        pattern,
        body: Body::Empty,
        deployment: Loopback,
        length: Length::Half,
        rounds: Rounds::Usual,
    }
}

fn on(deployment: Deployment, part: Part, workload: Workload) -> Workload {
    Workload {
        part,
        deployment,
        ..workload
    }
}

/// The lock never passes inside a client.
pub fn one_task_per_client(clients: u32) -> Workload {
    let work = format!("one key, one task per client, {clients} clients");
    // As many processes, up to 4, as can have equal numbers of clients.
    let processes = (1..=4)
        .rfind(|&count| clients.is_multiple_of(count))
        .unwrap_or(1);
    let shape = Shape {
        clients: clients / processes,
        ..Shape::processes(processes, 1)
    };
    Workload {
        length: Length::Long,
        rounds: Rounds::Fewer,
        ..basic(Part::Clients, &work, shape, Pattern::ONE_KEY)
    }
}

fn buying(part: Part, work: &str, tasks: u32, pattern: Pattern) -> Workload {
    Workload {
        body: Body::Buy,
        ..basic(part, work, Shape::processes(4, tasks), pattern)
    }
}

fn read_write() -> Workload {
    let work = "one key, GET and SET, 4 processes of 4 tasks";
    let workload = buying(Part::ReadWrite, work, 4, Pattern::ONE_KEY);
    on(Proxy, workload.part, workload)
}

fn zipf() -> Workload {
    let work = "1,000 Zipf keys, GET and SET, 4 processes of 16 tasks";
    let workload = buying(Part::Zipf, work, 16, Pattern::Zipf(1_000));
    on(Proxy, workload.part, workload)
}

fn sale() -> Workload {
    let work = "a flash sale, 2,000 buyers in 4 processes";
    Workload {
        length: Length::Cycles(1),
        rounds: Rounds::More,
        ..buying(Part::Sale, work, 500, Pattern::ONE_KEY)
    }
}

fn single() -> Workload {
    let work = "one task, a new key each cycle, on one core";
    let shape = Shape {
        pinned: true,
        ..Shape::tasks(1)
    };
    Workload {
        rounds: Rounds::More,
        ..basic(Part::Single, work, shape, Pattern::Fresh)
    }
}

fn single_proxy() -> Workload {
    let work = "one task, a new key each cycle";
    Workload {
        deployment: Proxy,
        ..basic(Part::SingleProxy, work, Shape::tasks(1), Pattern::Fresh)
    }
}

fn parallel() -> Workload {
    let work = "256 tasks on their own keys";
    Workload {
        rounds: Rounds::More,
        ..basic(Part::Parallel, work, Shape::tasks(256), Pattern::Own)
    }
}

fn burst() -> Workload {
    Workload {
        part: Part::Burst,
        work: "256 tasks on their own keys, a burst of 150 cycles each".into(),
        length: Length::Cycles(150),
        ..parallel()
    }
}

fn hot() -> Workload {
    let work = "one hot key, 4 processes of 500 tasks";
    Workload {
        length: Length::Whole,
        ..basic(Part::Hot, work, Shape::processes(4, 500), Pattern::ONE_KEY)
    }
}
