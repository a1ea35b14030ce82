package main

import (
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

const sentinelService = "locks"

type job struct {
	topology, address, variant, body, prefix, keys string
	firstClient, clients, tasks, cycles            int
	limit, retry                                   time.Duration
	// listed is nil unless keys is a list.
	listed []int
}

func parseJob(line string) (job, error) {
	var j job
	_, err := fmt.Sscan(line, &j.topology, &j.address, &j.firstClient, &j.clients, &j.tasks,
		&j.cycles, &j.limit, &j.retry, &j.variant, &j.body, &j.prefix, &j.keys)
	if err != nil || j.keys == "fresh" || j.keys == "own" {
		return j, err
	}
	for word := range strings.SplitSeq(j.keys, ",") {
		key, err := strconv.Atoi(word)
		if err != nil {
			return j, err
		}
		j.listed = append(j.listed, key)
	}
	return j, nil
}

func (j *job) keyFor(task, cycle int) int {
	switch j.keys {
	case "fresh":
		return cycle
	case "own":
		return task
	default:
		return j.listed[(cycle*j.clients*j.tasks+task)%len(j.listed)]
	}
}

// tlsConfig trusts the system's roots, which Go takes from SSL_CERT_FILE.
func (j *job) tlsConfig() *tls.Config {
	if j.topology != "tls" {
		return nil
	}
	return &tls.Config{}
}

func (j *job) masterName() string {
	if j.topology != "sentinel" {
		return ""
	}
	return sentinelService
}

func (j *job) goRedisClient() redis.UniversalClient {
	connections := min(j.tasks, 64)
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs:         []string{j.address},
		IsClusterMode: j.topology == "cluster",
		MasterName:    j.masterName(),
		TLSConfig:     j.tlsConfig(),
		PoolSize:      connections,
		MinIdleConns:  connections,
	})
}

// rueidisOption needs nothing for a Cluster, which rueidis detects.
func (j *job) rueidisOption() rueidis.ClientOption {
	return rueidis.ClientOption{
		InitAddress:       []string{j.address},
		Sentinel:          rueidis.SentinelOption{MasterSet: j.masterName()},
		TLSConfig:         j.tlsConfig(),
		PipelineMultiplex: -1,
	}
}
