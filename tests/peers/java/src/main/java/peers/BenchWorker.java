package peers;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** The benchmark's worker for Redisson. See tests/bench/src/protocol.rs for the protocol. */
public final class BenchWorker {
  private static final int MAX_CONNECTIONS = 64;
  /** Far above the defaults, so that a busy machine makes a run slow instead of failing it. */
  private static final int TIMEOUT_MILLIS = 30_000;

  record Job(
      String mode, String address, int clients, int tasks, long cycles, Duration limit,
      String variant, String key) {

    static Job parse(String line) {
      String[] words = line.split(" ");
      return new Job(
          words[0], words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]),
          Long.parseLong(words[4]), Duration.ofNanos(Long.parseLong(words[5])), words[7], words[8]);
    }
  }

  private BenchWorker() {}

  /** Serves jobs until the input ends. */
  public static void main(String[] args) throws IOException {
    // Redisson's threads would otherwise keep a failed worker alive.
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      synchronized (BenchWorker.class) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    });
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      serve(Job.parse(line), input);
    }
    System.exit(0);
  }

  private static RedissonClient connect(Job job) {
    Config config = new Config();
    config.setUseScriptCache(true);
    config.setNettyThreads(Runtime.getRuntime().availableProcessors());
    config.useSingleServer()
        .setAddress("redis://" + job.address())
        .setTimeout(TIMEOUT_MILLIS)
        // Each wait for a pooled connection, of about a second, uses up an attempt.
        .setRetryAttempts(30)
        .setConnectTimeout(TIMEOUT_MILLIS)
        .setSubscriptionTimeout(TIMEOUT_MILLIS)
        .setConnectionPoolSize(MAX_CONNECTIONS)
        .setConnectionMinimumIdleSize(Math.min(job.tasks() + 1, MAX_CONNECTIONS));
    return Redisson.create(config);
  }

  private static void serve(Job job, BufferedReader input) throws IOException {
    BenchRun run = new BenchRun(job);
    List<RedissonClient> clients = new ArrayList<>();
    List<CompletableFuture<Void>> tasks = new ArrayList<>();
    for (int c = 0; c < job.clients(); c++) {
      clients.add(connect(job));
      for (int t = 0; t < job.tasks(); t++) {
        tasks.add(run.addTask(clients.get(c), tasks.size()));
      }
    }
    final var finished = CompletableFuture.allOf(tasks.toArray(new CompletableFuture<?>[0]));

    System.out.println("ready");
    if (input.readLine() == null) {
      return;
    }
    final long started = run.start();
    finished.copy().completeOnTimeout(null, job.limit().toNanos(), TimeUnit.NANOSECONDS).join();
    final String summary = started + " " + System.nanoTime() + " " + run.completed();
    finished.join();
    clients.parallelStream().forEach(client -> client.shutdown(0, 5, TimeUnit.SECONDS));
    System.out.println(summary + run.holds());
  }
}
