//! Fitting a plan to its theme.

use std::time::Duration;

use fastrand::Rng;

use super::host::{micros, millis};
use super::plan::{NESTED_KEYS, Plan, Shape, chance, pick};
use super::themes::Theme;
use crate::model::{Kind, LockOptions, Settings};

impl Plan {
    /// Fits a plan that was drawn freely to its theme.
    pub(super) fn aim(&mut self, dice: &mut Rng) {
        match self.theme {
            Theme::Any => {}
            Theme::Slow => self.slow_down(dice),
            Theme::Crowd => self.crowd(dice),
            Theme::Chains => self.race_chains(),
            Theme::Pushes => self.push_grants(dice),
            Theme::Weights => self.mix_weights(dice),
            Theme::Tickets => self.pass_tickets(dice),
            Theme::Nesting => self.nest(dice.usize(2..=5), dice.usize(2..=4)),
            Theme::Ring => {
                let length = dice.usize(2..=NESTED_KEYS);
                self.nest(length, length);
            }
            Theme::Syncing => self.outrun_the_file(),
            Theme::Resharding => self.reshard(dice),
        }
    }

    fn slow_down(&mut self, dice: &mut Rng) {
        self.grace = Settings::default().grace();
        (self.processes, self.callers_each) = (dice.usize(2..=3), pick(dice, &[1, 1, 1, 2]));
        (self.keys, self.jobs_per_wave) = (pick(dice, &[1, 1, 1, 2]), 1);
        self.set_waves(2, millis(9000));
        self.calm_waves = usize::from(chance(dice, 10));
        (self.long_holds, self.cancels) = (70, self.cancels.min(5));
        self.waits.extend([Duration::MAX; 3]);
        for options in &mut self.palette {
            let lease = pick(
                dice,
                &[millis(3000), millis(7000), Settings::default().lease],
            );
            *options = LockOptions {
                lease: pick(dice, &[lease, Settings::default().lease]),
                max_hold: options.max_hold.map(|_| millis(9000)),
                ..options.clone()
            };
            options.min_hold = options.min_hold.min(millis(9000));
        }
    }

    /// Its callers only take plain locks of one key, and work briefly.
    fn simplify(&mut self, lease: Duration) {
        (self.palette, self.waits) = (vec![LockOptions::new(lease)], vec![Duration::MAX]);
        (self.lock_alls, self.extras, self.sequels, self.long_holds) = (0, 0, 0, 0);
        (self.keys, self.callers_each, self.calm_waves) = (1, 1, 0);
        (self.cancels, self.has_new_servers) = (self.cancels.min(5), false);
    }

    fn avoid_a_quorum(&mut self) {
        if matches!(self.shape, Shape::Quorum(_)) || self.shape.confirms() {
            self.shape = Shape::Single;
        }
    }

    fn crowd(&mut self, dice: &mut Rng) {
        self.simplify(millis(pick(dice, &[1000, 1000, 3000])));
        self.shape = pick(dice, &[self.shape, Shape::Single, Shape::Cluster]);
        (self.keys, self.callers_each) = (pick(dice, &[2, 2, 3]), pick(dice, &[1, 1, 3]));
        (self.lock_alls, self.long_holds) = (pick(dice, &[0, 30, 30]), pick(dice, &[0, 0, 5]));
        self.short_holds = vec![Duration::ZERO, millis(10), millis(10)];
        if self.callers_each > 1 && dice.bool() {
            self.waits = vec![Duration::ZERO];
        }
        (self.timeout, self.jobs_per_wave) = (millis(100), 8);
        self.set_waves(3, millis(300));
    }

    fn race_chains(&mut self) {
        // No release passes so short a lease on, so the key is free for a moment.
        self.simplify(millis(1000));
        (self.shape, self.processes, self.keys) = (Shape::Single, 3, 2);
        (self.lock_alls, self.jobs_per_wave) = (30, 10);
        self.short_holds = vec![millis(10)];
        self.set_waves(8, millis(300));
    }

    fn push_grants(&mut self, dice: &mut Rng) {
        self.simplify(millis(pick(dice, &[3000, 6000])));
        self.avoid_a_quorum();
        (self.grace, self.can_evict) = (Settings::default().grace(), chance(dice, 40));
        (self.callers_each, self.long_holds) = (pick(dice, &[1, 1, 3]), pick(dice, &[0, 0, 10]));
        (self.short_holds, self.jobs_per_wave) = (vec![micros(200), millis(150)], 6);
        self.set_waves(2, millis(1200));
    }

    fn mix_weights(&mut self, dice: &mut Rng) {
        self.simplify(millis(3000));
        self.avoid_a_quorum();
        self.palette = Vec::from_iter([1, dice.u32(2..=3)].map(|weight| {
            let mut options = self.palette[0].clone();
            (options.claim.kind, options.claim.weight) = (Kind::Permits(3), weight);
            options
        }));
        self.waits.push(Duration::ZERO);
        (self.processes, self.jobs_per_wave) = (4, 10);
        self.short_holds = vec![micros(200), millis(3), millis(20)];
        self.set_waves(3, millis(300));
    }

    fn pass_tickets(&mut self, dice: &mut Rng) {
        self.simplify(millis(6000));
        self.avoid_a_quorum();
        (self.sequels, self.keys, self.jobs_per_wave) = (80, dice.usize(1..=3), 2);
        (self.timeout, self.outage_wait) = (millis(100), millis(300));
        self.set_waves(2, millis(1200));
    }

    fn nest(&mut self, callers: usize, keys: usize) {
        self.simplify(millis(3000));
        (self.callers_each, self.nesting_callers, self.nested_keys) = (0, callers, keys);
        self.set_waves(3, millis(2000));
    }

    fn outrun_the_file(&mut self) {
        self.simplify(Settings::default().lease);
        (self.shape, self.grace) = (Shape::Single, Settings::default().grace());
        (self.has_append_only_file, self.keys, self.jobs_per_wave) = (true, 8, 1);
        self.short_holds = vec![millis(3), millis(4000)];
        self.set_waves(4, millis(1000));
    }

    fn reshard(&mut self, dice: &mut Rng) {
        self.simplify(pick(dice, &[millis(7000), Settings::default().lease]));
        (self.shape, self.grace) = (Shape::Cluster, Settings::default().grace());
        (self.processes, self.keys) = (dice.usize(2..=3), dice.usize(1..=2));
        (self.jobs_per_wave, self.short_holds) = (1, vec![millis(3), millis(400)]);
        self.set_waves(10, millis(700));
    }
}
