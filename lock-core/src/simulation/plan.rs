//! What a run is made of. Each seed draws its own mix, so that rare options also meet each other often.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::host::{Clock, micros, millis};
use super::job::{Extra, Job, Sequel, Work};
use super::themes::Theme;
use crate::model::{Kind, LockOptions, Note, Settings, lease};

/// Two clocks then differ by less than the 1% that a holder allows for.
const MAX_DRIFT: i64 = 4900;

/// The longest hold or fault of a slow plan.
const LONG: Duration = millis(12_000);

/// The keys of nesting callers follow those of the others.
pub(super) const NESTED_KEYS: usize = 8;

/// The longest that dead waiters may delay the others.
pub(super) const DEAD_WAITERS: Duration = millis(3000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Single,
    /// A primary and its replicas, behind sentinels or a plain address.
    Replicated {
        replicas: usize,
        has_sentinels: bool,
        /// Clients use `replicas(1)`.
        confirms: bool,
    },
    /// Three primaries, each with a replica.
    Cluster,
    Quorum(usize),
}

impl Shape {
    pub(super) fn shards(self) -> usize {
        match self {
            Self::Single | Self::Replicated { .. } => 1,
            Self::Cluster => 3,
            Self::Quorum(servers) => servers,
        }
    }

    /// How many servers a shard has.
    pub(super) fn copies(self) -> usize {
        match self {
            Self::Single | Self::Quorum(_) => 1,
            Self::Replicated { replicas, .. } => 1 + replicas,
            Self::Cluster => 2,
        }
    }

    /// The rest of a server's shard.
    pub(super) fn beside(self, server: usize) -> Vec<usize> {
        let first = server - server % self.copies();
        Vec::from_iter((first..first + self.copies()).filter(|other| *other != server))
    }

    pub(super) fn has_sentinels(self) -> bool {
        matches!(self, Self::Replicated { has_sentinels, .. } if has_sentinels)
    }

    pub(super) fn confirms(self) -> bool {
        matches!(self, Self::Replicated { confirms, .. } if confirms)
    }

    /// They are numbered after the servers that have data.
    pub(super) fn sentinels(self) -> Range<usize> {
        let first = self.shards() * self.copies();
        first..first + 3 * usize::from(self.has_sentinels())
    }

    pub(super) fn servers(self) -> usize {
        self.sentinels().end
    }

    /// How many gates a client has.
    pub(super) fn lines(self) -> usize {
        match self {
            Self::Single | Self::Replicated { .. } => 1,
            Self::Cluster | Self::Quorum(_) => self.servers(),
        }
    }

    fn draw(dice: &mut Rng) -> Self {
        match dice.u8(..20) {
            0..7 => Self::Single,
            7..14 => Self::Replicated {
                replicas: pick(dice, &[1, 1, 2]),
                has_sentinels: dice.bool(),
                confirms: chance(dice, 25),
            },
            14..17 => Self::Cluster,
            _ => Self::Quorum(pick(dice, &[3, 3, 3, 3, 4, 5])),
        }
    }
}

/// How the callers spread over the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mix {
    /// They fight for a few.
    Narrow,
    /// Most take up to a hundred at once, of thousands. All are plain locks on one server.
    Wide,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) theme: Theme,
    pub(super) shape: Shape,
    pub(super) grace: Duration,
    /// The servers start with the run.
    pub(super) has_new_servers: bool,
    pub(super) has_append_only_file: bool,
    pub(super) can_evict: bool,
    /// Releases push grants whatever the gate says, as those of a client that keeps no grace do.
    pub(super) pushes_in_a_grace: bool,
    pub(super) processes: usize,
    pub(super) callers_each: usize,
    /// So many more callers take locks inside each other.
    pub(super) nesting_callers: usize,
    pub(super) nested_keys: usize,
    pub(super) keys: usize,
    pub(super) most_keys_at_once: usize,
    pub(super) timeout: Duration,
    pub(super) outage_wait: Duration,
    /// The longest that a message takes without a fault.
    pub(super) latency: Duration,
    /// Clocks run at different rates, and wall clocks differ by up to this.
    pub(super) skew: Option<Duration>,
    /// The options in use. A hand-over needs equal ones.
    pub(super) palette: Vec<LockOptions>,
    pub(super) waits: Vec<Duration>,
    /// The lengths of the holds that are not long.
    pub(super) short_holds: Vec<Duration>,
    /// In percent of the jobs.
    pub(super) lock_alls: u8,
    pub(super) extras: u8,
    pub(super) sequels: u8,
    pub(super) cancels: u8,
    pub(super) long_holds: u8,
    /// Callers start together at each of these times, and do up to `jobs_per_wave`.
    pub(super) waves: Vec<Duration>,
    pub(super) period: Duration,
    /// So many more follow, once the faults have no more effects.
    pub(super) calm_waves: usize,
    pub(super) jobs_per_wave: usize,
}

pub(super) fn pick<T: Clone>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())].clone()
}

pub(super) fn chance(dice: &mut Rng, percent: u8) -> bool {
    dice.u8(..100) < percent
}

pub(super) fn up_to(dice: &mut Rng, longest: Duration) -> Duration {
    Duration::from_nanos(dice.u64(..=longest.as_nanos() as u64))
}

impl Plan {
    /// One server and one key, with exact clocks and no callers of its own.
    pub(super) fn small(processes: usize, palette: Vec<LockOptions>) -> Self {
        Self {
            theme: Theme::Any,
            shape: Shape::Single,
            grace: Settings::default().grace(),
            has_new_servers: false,
            has_append_only_file: false,
            can_evict: false,
            pushes_in_a_grace: false,
            processes,
            callers_each: 0,
            nesting_callers: 0,
            nested_keys: 0,
            keys: 1,
            most_keys_at_once: 1,
            timeout: millis(100),
            outage_wait: Duration::MAX,
            latency: Duration::ZERO,
            skew: None,
            palette,
            waits: Vec::new(),
            short_holds: Vec::new(),
            lock_alls: 0,
            extras: 0,
            sequels: 0,
            cancels: 0,
            long_holds: 0,
            waves: Vec::new(),
            period: Duration::ZERO,
            calm_waves: 0,
            jobs_per_wave: 0,
        }
    }

    pub(super) fn draw(dice: &mut Rng, mix: Mix) -> Self {
        let shape = Shape::draw(dice);
        let waits = [
            Duration::ZERO,
            millis(3),
            millis(400),
            Duration::MAX,
            Duration::MAX,
        ];
        let is_quorum = matches!(shape, Shape::Quorum(_));
        let mut plan = Self {
            theme: Theme::draw(dice),
            shape,
            grace: Settings::default().grace() * u32::from(chance(dice, 80)),
            has_new_servers: chance(dice, 5),
            has_append_only_file: chance(dice, 35),
            can_evict: chance(dice, 25),
            pushes_in_a_grace: chance(dice, 25),
            processes: dice.usize(2..=4),
            callers_each: pick(dice, &[1, 1, 2, 3, 6]),
            nesting_callers: usize::from(chance(dice, 4)) * dice.usize(2..=4),
            nested_keys: 4,
            keys: pick(dice, &[1, 1, 2, 3, 8, 24]),
            most_keys_at_once: 6,
            timeout: millis(pick(dice, &[100, 400, 2000])),
            outage_wait: pick(dice, &[millis(300), Duration::MAX, Duration::MAX]),
            latency: micros(pick(dice, &[100, 400, 1500])),
            skew: chance(dice, 50).then(|| millis(pick(dice, &[0, 20, 1990]))),
            palette: Vec::from_iter((0..dice.u8(1..=4)).map(|_| options(dice, shape))),
            waits: Vec::from_iter((0..dice.u8(1..=3)).map(|_| pick(dice, &waits))),
            short_holds: Vec::from([0, 0, 200, 3000].map(micros)),
            lock_alls: pick(dice, &[0, 0, 10, 60]),
            extras: pick(dice, &[0, 5, 30]),
            sequels: if is_quorum {
                0
            } else {
                pick(dice, &[0, 5, 30])
            },
            cancels: pick(dice, &[0, 5, 30]),
            long_holds: pick(dice, &[0, 2, 10]),
            waves: Vec::new(),
            period: Duration::ZERO,
            calm_waves: pick(dice, &[0, 0, 1, 2]),
            jobs_per_wave: pick(dice, &[2, 4, 10]),
        };
        let waves = pick(dice, &[2, 2, 3, 3, 4, 4, 6, 12]);
        plan.set_waves(waves, millis(pick(dice, &[40, 300, 1200])));
        if mix == Mix::Wide {
            (plan.keys, plan.most_keys_at_once, plan.lock_alls) = (8192, 100, 90);
            (plan.theme, plan.sequels) = (Theme::Any, 0);
            (plan.callers_each, plan.jobs_per_wave, plan.long_holds) = (1, 20, 0);
            (plan.shape, plan.palette) = (Shape::Single, vec![LockOptions::new(millis(3000))]);
            plan.set_waves(12, plan.period);
        }
        plan.aim(dice);
        plan
    }

    pub(super) fn set_waves(&mut self, count: u32, period: Duration) {
        self.waves = Vec::from_iter((0..count).map(|wave| period * wave));
        self.period = period;
    }

    pub(super) fn is_slow(&self) -> bool {
        self.theme == Theme::Slow
    }

    pub(super) fn settings(&self) -> Settings {
        Settings {
            timeout: self.timeout,
            outage_wait: self.outage_wait,
            replicas: self.shape.confirms().into(),
            direct_socket: false,
            grace: Some(self.grace),
            ..Settings::default()
        }
    }

    pub(super) fn has_notes_or_weights(&self) -> bool {
        let has_either =
            |options: &LockOptions| options.claim.note.is_some() || options.claim.weight > 1;
        self.palette.iter().any(has_either)
    }

    /// The longest expiry that any request asks for.
    pub(super) fn longest_ttl(&self) -> Duration {
        let leases = if self.extras > 0 { 2 } else { 1 };
        let of = |options: &LockOptions| {
            lease::ttl_leaving(leases * options.lease).max(options.min_hold)
        };
        let nested = LockOptions::new(Settings::default().lease);
        let nested = (self.nesting_callers > 0).then_some(&nested);
        self.palette.iter().chain(nested).map(of).max().unwrap()
    }

    /// Enough to outlast a request and a waiter's heartbeat, and a short lease or two graces.
    pub(super) fn longest_fault(&self) -> Duration {
        let long = if self.is_slow() {
            LONG
        } else {
            self.longest_ttl()
        };
        long.max(2 * self.timeout).max(millis(3000))
    }

    /// How long a fault may have effects after its end: a request times out and is repeated, and what
    /// it has left expires.
    pub(super) fn recovery(&self) -> Duration {
        2 * self.timeout + self.longest_ttl().mul_f32(1.01) + DEAD_WAITERS
    }

    pub(super) fn draw_monotonic_clock(&self, dice: &mut Rng) -> Clock {
        self.skew.map_or_else(Clock::default, |_| {
            let any = dice.i64(-MAX_DRIFT..=MAX_DRIFT);
            Clock::new(
                up_to(dice, millis(1000)),
                pick(dice, &[-MAX_DRIFT, any, MAX_DRIFT]),
            )
        })
    }

    pub(super) fn draw_wall_clock(&self, dice: &mut Rng) -> Clock {
        let mut clock = self.draw_monotonic_clock(dice);
        clock.jump_back(clock.read(Duration::ZERO));
        clock.jump_forward(Duration::from_secs(1_800_000_000));
        clock.jump_forward(up_to(dice, self.skew.unwrap_or_default()));
        clock
    }

    /// A replica's clock stays within the skew of its primary's.
    pub(super) fn draw_server_clocks(&self, dice: &mut Rng) -> Vec<Clock> {
        let first = self.draw_wall_clock(dice);
        let clock = |_| match (self.draw_wall_clock(dice), self.shape) {
            (any, Shape::Quorum(_)) => any,
            (any, _) => any.at_the_rate_of(first),
        };
        (0..self.shape.servers()).map(clock).collect()
    }

    pub(super) fn draw_job(&self, dice: &mut Rng) -> Job {
        let options = pick(dice, &self.palette);
        let count = if chance(dice, self.lock_alls) {
            dice.usize(2..=self.most_keys_at_once)
        } else {
            1
        };
        // From one neighbourhood, so that two jobs that share a key often share more.
        let span = self.keys.min(2 * self.most_keys_at_once);
        let first = dice.usize(..=self.keys - span);
        let mut keys = dice.choose_multiple(first..first + span, count);
        dice.shuffle(&mut keys);
        let work = if chance(dice, self.long_holds) {
            up_to(
                dice,
                if self.is_slow() {
                    LONG
                } else {
                    2 * options.lease
                },
            )
        } else {
            pick(dice, &self.short_holds)
        };
        let extend = Extra::Extend(up_to(dice, 2 * options.lease));
        let extras = [Extra::Reenter, Extra::Nest, Extra::Retain, extend];
        let extra = chance(dice, self.extras).then(|| pick(dice, &extras));
        let has_sole_guard =
            keys.len() == 1 && !matches!(extra, Some(Extra::Reenter | Extra::Retain));
        let sequel = if options.claim.kind == Kind::Exclusive && dice.bool() {
            Sequel::Downgrade
        } else {
            Sequel::PassOn(pick(dice, &[0, 1, 2, 2, 3]))
        };
        Job {
            keys,
            options,
            wait: pick(dice, &self.waits),
            resumes: false,
            work: Work::Lasting(work),
            extra,
            sequel: (has_sole_guard && chance(dice, self.sequels)).then_some(sequel),
            drops_guard: chance(dice, 30),
        }
    }
}

fn options(dice: &mut Rng, shape: Shape) -> LockOptions {
    let is_quorum = matches!(shape, Shape::Quorum(_));
    let lease = millis(pick(dice, &[60, 300, 1000, 3000, 6000]));
    let max_hold = chance(dice, 12).then(|| pick(dice, &[lease / 2, lease * 3 / 2]));
    let min_hold = pick(dice, &[millis(10), lease / 3, lease * 2]);
    let min_hold = chance(dice, 12).then(|| min_hold.min(max_hold.unwrap_or(min_hold)));
    let (kind, weight) = match dice.u8(..10) {
        0..2 => (Kind::Shared, 1),
        2..5 if !is_quorum => {
            let limit = pick(dice, &[1, 2, 3, 3, 3, 3]);
            (Kind::Permits(limit), dice.u32(..=limit).max(1))
        }
        _ => (Kind::Exclusive, 1),
    };
    let note = pick(dice, &["", "a: b", "*2~é"]);
    LockOptions {
        claim: crate::model::Claim {
            kind,
            weight,
            note: chance(dice, 12).then(|| Note::checked(note.to_owned()).unwrap()),
        },
        fair: !is_quorum && chance(dice, 30),
        renew: !chance(dice, 12),
        lease,
        max_hold,
        min_hold: min_hold.unwrap_or_default(),
    }
}
