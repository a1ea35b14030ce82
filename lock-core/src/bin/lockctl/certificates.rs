//! The PEM files for TLS. They are read at each dial, so a long `run` outlasts their renewal.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use clap::Args;
use lock_core::{Certificates, ClientBuilder};

use crate::exit::{Exit, Failure};

const LIMIT: u64 = 16 << 20;

#[derive(Args, Clone)]
pub struct Files {
    /// Trust the authorities in this PEM file, instead of the system's
    ///
    /// The PEM files are read whenever a connection opens, so a long `run` outlasts their renewal. A pipe
    /// is read once.
    #[arg(long, global = true, value_name = "FILE", value_parser = Pem::open)]
    cacert: Option<Pem>,

    /// Present the certificate chain in this PEM file
    #[arg(long, global = true, value_name = "FILE", value_parser = Pem::open)]
    cert: Option<Pem>,

    /// The PEM file with the private key of --cert
    #[arg(long, global = true, value_name = "FILE", value_parser = Pem::open)]
    cert_key: Option<Pem>,
}

impl Files {
    pub fn give_to(&self, builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        // clap's `requires` misses a partner on the other side of the subcommand.
        if self.cert.is_some() != self.cert_key.is_some() {
            let message = "give both --cert and --cert-key, or neither";
            return Err(Failure::new(Exit::Invalid, message));
        }
        if self.cacert.is_none() && self.cert.is_none() {
            return Ok(builder);
        }
        let files = self.clone();
        Ok(builder.certificates(move || std::future::ready(files.read().map_err(Into::into))))
    }

    fn read(&self) -> io::Result<Certificates> {
        let mut certificates = Certificates::new();
        if let Some(roots) = &self.cacert {
            certificates = certificates.roots(roots.text()?);
        }
        if let (Some(chain), Some(key)) = (&self.cert, &self.cert_key) {
            certificates = certificates.client(chain.text()?, key.text()?);
        }
        Ok(certificates)
    }
}

#[derive(Clone)]
enum Pem {
    File(PathBuf),
    /// What came through a pipe, which can be read only once.
    Text(Vec<u8>),
}

impl Pem {
    fn open(path: &str) -> io::Result<Self> {
        let file = Self::File(path.into());
        let text = file.text()?;
        let is_regular = std::fs::metadata(path)?.is_file();
        Ok(if is_regular { file } else { Self::Text(text) })
    }

    fn text(&self) -> io::Result<Vec<u8>> {
        let mut file = match self {
            Self::File(path) => File::open(path)?.take(LIMIT),
            Self::Text(text) => return Ok(text.clone()),
        };
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        if file.limit() == 0 {
            return Err(io::Error::other("a PEM file must be smaller than 16 MiB"));
        }
        Ok(text)
    }
}
