package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/go-redsync/redsync/v4"
	goredispool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	rueidispool "github.com/go-redsync/redsync/v4/redis/rueidis"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidiscompat"
	"github.com/redis/rueidis/rueidislock"
)

const lease = 30 * time.Second

type locker interface {
	// withLock waits for the lock, runs body and waits for the release.
	withLock(ctx context.Context, key string, body func() error) error
	close()
}

type connector func(job) (locker, error)

type redsyncLocker struct {
	locks      *redsync.Redsync
	options    []redsync.Option
	disconnect func()
}

func connectRedsync(j job) (locker, error) {
	options := []redsync.Option{
		redsync.WithExpiry(lease),
		redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(2*j.retry + 1) }),
	}
	if j.variant == "rueidis" {
		option := j.rueidisOption()
		option.DisableCache = true
		client, err := rueidis.NewClient(option)
		if err != nil {
			return nil, err
		}
		pool := rueidispool.NewPool(rueidiscompat.NewAdapter(client))
		return redsyncLocker{redsync.New(pool), options, client.Close}, nil
	}
	client := j.goRedisClient()
	locks := redsync.New(goredispool.NewPool(client))
	return redsyncLocker{locks, options, func() { check(client.Close()) }}, client.Ping(context.Background()).Err()
}

func (l redsyncLocker) withLock(ctx context.Context, key string, body func() error) error {
	mutex := l.locks.NewMutex(key, l.options...)
	if err := mutex.LockContext(ctx); err != nil {
		return err
	}
	bodyErr := body()
	_, err := mutex.Unlock()
	return errors.Join(bodyErr, err)
}

func (l redsyncLocker) close() { l.disconnect() }

type rueidisLocker struct{ locks rueidislock.Locker }

func connectRueidislock(j job) (locker, error) {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: j.rueidisOption(),
		KeyMajority:  1,
		KeyValidity:  lease,
		// This is the timeout of an attempt. The default, 20 ms, abandons attempts under load.
		TryNextAfter:   5 * time.Second,
		NoLoopTracking: j.variant == "noloop",
	})
	return rueidisLocker{locks}, err
}

func (l rueidisLocker) withLock(ctx context.Context, key string, body func() error) error {
	_, release, err := l.locks.WithContext(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	return body()
}

func (l rueidisLocker) close() { l.locks.Close() }
