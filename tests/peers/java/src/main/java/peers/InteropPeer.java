package peers;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Arrays;
import java.util.StringJoiner;
import java.util.concurrent.Semaphore;
import org.redisson.Redisson;
import org.redisson.api.RAtomicLong;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;

/**
 * Calls Redisson's RLock on behalf of the tests in tests/interop.
 *
 * <p>Arguments: "single" or "cluster", a server's URL, and the watchdog's lease in milliseconds.
 * Prints a loopback port, and ends when its input does. An RLock belongs to a thread, so each
 * connection to that port has its own. A request is one line of tab-separated words: the call, the
 * lock's name, and perhaps an argument. The reply is one line: the result or the exception.
 */
public final class InteropPeer {
  /** Redisson's own timeouts, of a few seconds, are too short for an overloaded machine. */
  private static final int PATIENCE_MILLIS = 60_000;

  private final RedissonClient redisson;

  private InteropPeer(RedissonClient redisson) {
    this.redisson = redisson;
  }

  /** Serves connections until the input ends. */
  public static void main(String[] args) throws IOException {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    Config config = new Config().setLockWatchdogTimeout(Long.parseLong(args[2]));
    BaseConfig<?> servers = switch (args[0]) {
      case "single" -> config.useSingleServer().setAddress(args[1]);
      case "cluster" -> config.useClusterServers().addNodeAddress(args[1]);
      default -> throw new IllegalArgumentException("no such deployment: " + args[0]);
    };
    servers.setConnectTimeout(PATIENCE_MILLIS);
    servers.setTimeout(PATIENCE_MILLIS);
    servers.setSubscriptionTimeout(PATIENCE_MILLIS);
    var peer = new InteropPeer(Redisson.create(config));
    var listener = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
    new Thread(() -> peer.accept(listener)).start();
    System.out.println(listener.getLocalPort());
    System.in.readAllBytes();
    Runtime.getRuntime().halt(0);
  }

  private void accept(ServerSocket listener) {
    try {
      while (true) {
        Socket socket = listener.accept();
        new Thread(() -> serve(socket)).start();
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void serve(Socket socket) {
    try (socket) {
      var requests = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
      var replies = new PrintWriter(socket.getOutputStream(), true, UTF_8);
      for (String line = requests.readLine(); line != null; line = requests.readLine()) {
        try {
          replies.println(call(line.split("\t")));
        } catch (RuntimeException error) {
          replies.println(error.toString().replace('\n', ' '));
        }
      }
    } catch (IOException error) {
      // One failed test must not end the others.
      error.printStackTrace();
    }
  }

  private Object call(String[] words) {
    String name = words[1];
    RLock lock = redisson.getLock(name);
    Thread.currentThread().setName(name);
    return switch (words[0]) {
      case "lock" -> done(lock::lock);
      case "lockFor" -> done(() -> lock.lock(Long.parseLong(words[2]), MILLISECONDS));
      case "unlock" -> done(lock::unlock);
      case "tryLock" -> lock.tryLock();
      case "forceUnlock" -> lock.forceUnlock();
      case "isLocked" -> lock.isLocked();
      case "isHeldByCurrentThread" -> lock.isHeldByCurrentThread();
      case "getHoldCount" -> lock.getHoldCount();
      case "remainTimeToLive" -> lock.remainTimeToLive();
      case "sleepers" -> sleepers(name);
      case "buy" -> buy(lock, redisson.getAtomicLong(words[2]));
      case "version" -> Redisson.class.getPackage().getImplementationVersion();
      default -> throw new IllegalArgumentException("no such call: " + words[0]);
    };
  }

  private static String done(Runnable action) {
    action.run();
    return "done";
  }

  /** Counts the waiters that have made their last attempt, and sleep until a message or the TTL. */
  private static long sleepers(String name) {
    return Thread.getAllStackTraces().entrySet().stream()
        .filter(thread -> thread.getKey().getName().equals(name))
        .filter(thread -> Arrays.stream(thread.getValue())
            .anyMatch(frame -> frame.getClassName().equals(Semaphore.class.getName())))
        .count();
  }

  /** Buys until the stock is gone, by a read and a write that only the lock keeps together. */
  private static String buy(RLock lock, RAtomicLong stock) {
    var items = new StringJoiner(" ");
    while (true) {
      lock.lock();
      try {
        long item = stock.get();
        if (item == 0) {
          return items.toString();
        }
        stock.set(item - 1);
        items.add(Long.toString(item));
      } finally {
        lock.unlock();
      }
    }
  }
}
