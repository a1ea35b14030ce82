// Command bench is the benchmark's worker for redsync and rueidislock.
// It speaks the protocol that tests/bench/src/protocol.rs describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"
)

type hold struct {
	task, key     int
	entered, left int64
}

// run is what the tasks of one job share.
type run struct {
	job
	stock     redis.UniversalClient
	completed atomic.Int64
	mutex     sync.Mutex
	holds     []hold
}

func monotonicNanos() int64 {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return now.Nano()
}

func (r *run) buy(ctx context.Context, key int) error {
	counter := "stock-" + strconv.Itoa(key)
	left, err := r.stock.Get(ctx, counter).Int()
	if err != nil {
		return err
	}
	return r.stock.Set(ctx, counter, left-1, 0).Err()
}

func (r *run) body(ctx context.Context, task, key int) error {
	if r.listed == nil {
		return nil
	}
	entered := monotonicNanos()
	if r.stock != nil {
		if err := r.buy(ctx, key); err != nil {
			return err
		}
	}
	left := monotonicNanos()
	// The end of the job takes the lock away from a holder, which is no breach of exclusion.
	if ctx.Err() == nil {
		r.mutex.Lock()
		r.holds = append(r.holds, hold{r.firstClient*r.tasks + task, key, entered, left})
		r.mutex.Unlock()
	}
	return nil
}

func (r *run) task(ctx context.Context, client locker, task int) {
	for cycle := 0; cycle < r.cycles && ctx.Err() == nil; cycle++ {
		key := r.keyFor(task, cycle)
		name := r.prefix + "-" + strconv.Itoa(key)
		err := client.withLock(ctx, name, func() error { return r.body(ctx, task, key) })
		if ctx.Err() == nil {
			check(err)
			r.completed.Add(1)
		}
	}
}

// openConnections makes an untimed cycle, since both Redis clients connect to a node on first use.
func openConnections(ctx context.Context, client locker, prefix string, task int) {
	check(client.withLock(ctx, prefix+"-first-"+strconv.Itoa(task), func() error { return nil }))
}

func serve(connect connector, j job, input *bufio.Scanner) {
	r := &run{job: j}
	// No deadline on the context: rueidislock would shorten its leases to fit.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if j.body == "buy" {
		r.stock = j.goRedisClient()
		defer r.stock.Close()
		check(r.stock.Ping(ctx).Err())
	}

	var connected, tasks sync.WaitGroup
	gate := make(chan struct{})
	for c := range j.clients {
		client, err := connect(j)
		check(err)
		defer client.close()
		for t := range j.tasks {
			task := c*j.tasks + t
			if j.listed == nil {
				connected.Go(func() { openConnections(ctx, client, j.prefix, task) })
			}
			tasks.Go(func() {
				<-gate
				r.task(ctx, client, task)
			})
		}
	}
	connected.Wait()
	finished := make(chan struct{})
	go func() {
		tasks.Wait()
		close(finished)
	}()

	fmt.Println("ready")
	if !input.Scan() {
		return
	}
	started := monotonicNanos()
	close(gate)
	select {
	case <-finished:
	case <-time.After(j.limit):
	}
	ended, completed := monotonicNanos(), r.completed.Load()
	cancel()
	<-finished

	output := bufio.NewWriter(os.Stdout)
	fmt.Fprintf(output, "%d %d %d", started, ended, completed)
	for _, hold := range r.holds {
		fmt.Fprintf(output, " %d %d %d %d 0", hold.task, hold.key, hold.entered, hold.left)
	}
	fmt.Fprintln(output)
	check(output.Flush())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	connectors := map[string]connector{"redsync": connectRedsync, "rueidislock": connectRueidislock}
	if len(os.Args) != 2 || connectors[os.Args[1]] == nil {
		log.Fatal("usage: bench redsync|rueidislock")
	}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		j, err := parseJob(input.Text())
		check(err)
		serve(connectors[os.Args[1]], j, input)
	}
}
