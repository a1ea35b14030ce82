//! A self-signed certificate for 127.0.0.1, which the TLS server presents and the workers trust.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Certificate {
    pub file: String,
    pub key_file: String,
    _dir: TempDir,
}

impl Certificate {
    pub fn generate() -> Result<Self> {
        let dir = TempDir::with_prefix("bench-tls-")?;
        let path = |name| dir.path().join(name).display().to_string();
        let (file, key_file) = (path("certificate.pem"), path("key.pem"));
        let output = Command::new("openssl")
            .args(["req", "-x509", "-nodes", "-subj", "/CN=bench"])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
            .args(["-addext", "subjectAltName=IP:127.0.0.1"])
            // rustls refuses a server that presents an authority's certificate.
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-out", &file, "-keyout", &key_file])
            .output()
            .context("cannot run openssl")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "openssl failed: {complaint}");
        Ok(Self {
            file,
            key_file,
            _dir: dir,
        })
    }
}
