package peers;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.BaseConfig;
import org.redisson.config.BaseMasterSlaveServersConfig;
import org.redisson.config.Config;
import org.redisson.config.ReadMode;

/** Connects Redisson to the servers of a benchmark job. */
final class BenchClients {
  private static final String SENTINEL_SERVICE = "locks";
  private static final String STORE_PASSWORD = "certificates";
  private static final int MAX_CONNECTIONS = 64;
  /** Far above the defaults, so that a busy machine makes a run slow instead of failing it. */
  private static final int TIMEOUT_MILLIS = 30_000;

  private BenchClients() {}

  static RedissonClient connect(BenchJob job) throws IOException, GeneralSecurityException {
    Config config = new Config();
    config.setUseScriptCache(true);
    config.setNettyThreads(Runtime.getRuntime().availableProcessors());
    boolean tls = job.topology().equals("tls");
    if (tls) {
      trust(System.getenv("SSL_CERT_FILE"));
    }
    String url = (tls ? "rediss://" : "redis://") + job.address();
    int idle = Math.min(job.tasks() + 1, MAX_CONNECTIONS);
    BaseConfig<?> servers = switch (job.topology()) {
      case "cluster" -> primaries(config.useClusterServers().addNodeAddress(url), idle);
      case "sentinel" -> primaries(
          config.useSentinelServers()
              .addSentinelAddress(url)
              .setMasterName(SENTINEL_SERVICE)
              .setCheckSentinelsList(false),
          idle);
      default -> config.useSingleServer()
          .setAddress(url)
          .setConnectionPoolSize(MAX_CONNECTIONS)
          .setConnectionMinimumIdleSize(idle);
    };
    servers.setTimeout(TIMEOUT_MILLIS);
    servers.setConnectTimeout(TIMEOUT_MILLIS);
    servers.setSubscriptionTimeout(TIMEOUT_MILLIS);
    // Each wait for a pooled connection, of about a second, uses up an attempt.
    servers.setRetryAttempts(30);
    return Redisson.create(config);
  }

  private static BaseConfig<?> primaries(BaseMasterSlaveServersConfig<?> servers, int idle) {
    servers.setReadMode(ReadMode.MASTER);
    servers.setMasterConnectionPoolSize(MAX_CONNECTIONS);
    servers.setMasterConnectionMinimumIdleSize(idle);
    return servers;
  }

  /** Sets the JVM's trust store, since Redisson's own setting differs between its versions. */
  private static void trust(String file) throws IOException, GeneralSecurityException {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (var input = new FileInputStream(file)) {
      var certificate = CertificateFactory.getInstance("X.509").generateCertificate(input);
      store.setCertificateEntry("server", certificate);
    }
    File saved = File.createTempFile("trust", ".store");
    saved.deleteOnExit();
    try (var output = new FileOutputStream(saved)) {
      store.store(output, STORE_PASSWORD.toCharArray());
    }
    System.setProperty("javax.net.ssl.trustStore", saved.getPath());
    System.setProperty("javax.net.ssl.trustStorePassword", STORE_PASSWORD);
  }
}
