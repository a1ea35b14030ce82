package peers;

import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisTimeoutException;
import org.redisson.client.codec.LongCodec;

/** The tasks of one benchmark job, as threads or as chains of Redisson's asynchronous calls. */
final class BenchRun {
  /** A fixed lease spares Redisson the work of its watchdog. */
  private static final long LEASE_MILLIS = 30_000;

  private record Hold(int task, long key, long entered, long left) {}

  private final BenchJob job;
  private final CompletableFuture<Void> gate = new CompletableFuture<>();
  private final AtomicLong completed = new AtomicLong();
  private final Queue<Hold> holds = new ConcurrentLinkedQueue<>();
  private volatile long deadline;

  BenchRun(BenchJob job) {
    this.job = job;
  }

  /** Adds a task that waits for {@link #start}, and returns its end. */
  CompletableFuture<Void> addTask(RedissonClient client, int id) {
    Task task = new Task(client, id);
    if (job.variant().equals("async")) {
      gate.thenRun(() -> task.runAsync(0));
    } else {
      new Thread(task::runBlocking).start();
    }
    return task.finished;
  }

  long start() {
    long now = System.nanoTime();
    deadline = now + job.limit().toNanos();
    gate.complete(null);
    return now;
  }

  long completed() {
    return completed.get();
  }

  String holds() {
    return holds.stream()
        .map(hold -> " " + hold.task() + " " + hold.key()
            + " " + hold.entered() + " " + hold.left() + " 0")
        .collect(Collectors.joining());
  }

  private long millisLeft() {
    return TimeUnit.NANOSECONDS.toMillis(deadline - System.nanoTime());
  }

  private final class Task {
    private final CompletableFuture<Void> finished = new CompletableFuture<>();
    private final boolean buys = job.body().equals("buy");
    private final RedissonClient client;
    private final int id;
    private long key = -1;
    private RLock lastLock;

    Task(RedissonClient client, int id) {
      this.client = client;
      this.id = id;
      lockFor(0);
    }

    /** Moves on to the cycle's key. The lock object is kept while the key stays the same. */
    private RLock lockFor(long cycle) {
      long next = job.keyFor(id, cycle);
      if (next != key) {
        key = next;
        lastLock = client.getLock(job.prefix() + "-" + key);
      }
      return lastLock;
    }

    private RBucket<Long> stock() {
      return client.getBucket("stock-" + key, LongCodec.INSTANCE);
    }

    private void noteHold(long entered) {
      if (job.listed().length > 0) {
        holds.add(new Hold(job.firstClient() * job.tasks() + id, key, entered, System.nanoTime()));
      }
    }

    void runBlocking() {
      gate.join();
      try {
        for (long cycle = 0; cycle < job.cycles() && millisLeft() > 0; cycle++) {
          RLock lock = lockFor(cycle);
          if (lock.tryLock(millisLeft(), LEASE_MILLIS, TimeUnit.MILLISECONDS)) {
            long entered = System.nanoTime();
            if (buys) {
              stock().set(stock().get() - 1);
            }
            noteHold(entered);
            lock.unlock();
            completed.incrementAndGet();
          }
        }
        finished.complete(null);
      } catch (InterruptedException error) {
        finished.completeExceptionally(error);
      } catch (RedisTimeoutException error) {
        if (isEndOfRun(error)) {
          finished.complete(null);
        } else {
          finished.completeExceptionally(error);
        }
      }
    }

    /** Redisson throws, rather than returns false, if a wait ends while it subscribes. */
    private boolean isEndOfRun(Throwable error) {
      return error instanceof RedisTimeoutException && millisLeft() <= 1;
    }

    void runAsync(long cycle) {
      long wait = millisLeft();
      if (cycle == job.cycles() || wait <= 0) {
        finished.complete(null);
        return;
      }
      RLock lock = lockFor(cycle);
      lock.tryLockAsync(wait, LEASE_MILLIS, TimeUnit.MILLISECONDS, id)
          .thenCompose(taken -> taken ? holdAsync(lock) : nothing())
          .whenComplete((ignored, error) -> {
            if (error == null) {
              runAsync(cycle + 1);
            } else if (isEndOfRun(error.getCause())) {
              finished.complete(null);
            } else {
              finished.completeExceptionally(error);
            }
          });
    }

    private CompletionStage<Void> holdAsync(RLock lock) {
      long entered = System.nanoTime();
      CompletionStage<Void> body =
          buys ? stock().getAsync().thenCompose(left -> stock().setAsync(left - 1)) : nothing();
      return body.thenRun(() -> noteHold(entered))
          .thenCompose(ignored -> lock.unlockAsync(id))
          .thenRun(completed::incrementAndGet);
    }

    private CompletionStage<Void> nothing() {
      return CompletableFuture.completedFuture(null);
    }
  }
}
