package peers;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.redisson.api.RedissonClient;

/** The benchmark's worker for Redisson. See tests/bench/src/protocol.rs for the protocol. */
public final class BenchWorker {
  private BenchWorker() {}

  /** Serves jobs until the input ends. */
  public static void main(String[] args) throws IOException, GeneralSecurityException {
    // Redisson's threads would otherwise keep a failed worker alive.
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      synchronized (BenchWorker.class) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    });
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      serve(BenchJob.parse(line), input);
    }
    System.exit(0);
  }

  private static void serve(BenchJob job, BufferedReader input)
      throws IOException, GeneralSecurityException {
    BenchRun run = new BenchRun(job);
    List<RedissonClient> clients = new ArrayList<>();
    List<CompletableFuture<Void>> tasks = new ArrayList<>();
    for (int c = 0; c < job.clients(); c++) {
      clients.add(BenchClients.connect(job));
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
