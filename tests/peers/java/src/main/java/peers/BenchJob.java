package peers;

import java.time.Duration;
import java.util.Arrays;

/** What the benchmark asks of a worker. {@code listed} is empty unless {@code keys} is a list. */
record BenchJob(
    String topology, String address, int firstClient, int clients, int tasks, int cycles,
    Duration limit, String variant, String body, String prefix, String keys, int[] listed) {

  static BenchJob parse(String line) {
    String[] words = line.split(" ");
    String keys = words[11];
    int[] listed = keys.equals("fresh") || keys.equals("own")
        ? new int[0]
        : Arrays.stream(keys.split(",")).mapToInt(Integer::parseInt).toArray();
    return new BenchJob(
        words[0], words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]),
        Integer.parseInt(words[4]), Integer.parseInt(words[5]),
        Duration.ofNanos(Long.parseLong(words[6])), words[8], words[9], words[10], keys, listed);
  }

  long keyFor(int task, long cycle) {
    return switch (keys) {
      case "fresh" -> cycle;
      case "own" -> task;
      default -> listed[(int) ((cycle * clients * tasks + task) % listed.length)];
    };
  }
}
