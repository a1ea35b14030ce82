//! `--map-address` and `--tls-server-name`.

use lock_tests::TlsCluster;

use crate::harness::Ctl;

#[test]
fn every_command_reaches_a_tls_cluster_behind_nat() {
    let cluster = TlsCluster::behind_nat();
    let files = tempfile::TempDir::new().unwrap();
    let flag = |name: &str, pem: &str| {
        let path = files.path().join(name);
        std::fs::write(&path, pem).unwrap();
        format!("--{name}={}", path.display())
    };
    let identity = cluster.authority().issue();
    let rule = |(hidden, real)| format!("127.0.0.1:{hidden}=127.0.0.1:{real}");
    let rules = Vec::from_iter(cluster.nat().ports().map(rule));
    let flags = [
        flag("cacert", &cluster.authority().pem()),
        flag("cert", &identity.certificate),
        flag("cert-key", &identity.key),
        format!("--map-address={}", rules.join(",")),
        format!("--tls-server-name={}", TlsCluster::NAME),
    ];
    let flags = flags.each_ref().map(String::as_str);
    let ctl = Ctl::at(cluster.url());
    let call = |flags: &[&str], command: &[&str]| ctl.call(&[flags, command].concat());

    call(&flags[..3], &["list"]).complains("--map-address");
    call(&flags[..4], &["list"]).complains("--tls-server-name");
    for command in [&["list"][..], &["doctor"], &["run", "job", "--", "true"]] {
        call(&flags, command).exits(0);
    }
}
