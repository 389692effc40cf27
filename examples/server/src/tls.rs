//! Certificates, and the start of an encrypted connection.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

const OWN_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// Reads a chain of certificates and its private key, both as PEM.
    pub fn from_files(certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.with_context(|| format!("cannot read the certificate {}", certificate.display()))?;
        ensure!(!chain.is_empty(), "{} holds no certificate in PEM", certificate.display());
        let secret = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a private key in PEM from {}", key.display()))?;
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, secret)
            .with_context(|| format!("cannot use {} as the key of {}", key.display(), certificate.display()))?;
        Ok(Self(Arc::new(config).into()))
    }

    /// Reads `cert.pem` and `key.pem` in `folder`. If it has neither, it is first given a self-signed pair for localhost.
    pub fn in_folder(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let (certificate, key) = (folder.join("cert.pem"), folder.join("key.pem"));
        match (certificate.exists(), key.exists()) {
            (true, true) => {}
            (false, false) => {
                let made = rcgen::generate_simple_self_signed(OWN_NAMES.map(String::from))?;
                fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
                write_private(&key, &made.signing_key.serialize_pem())?;
                write_private(&certificate, &made.cert.pem())?;
                tracing::warn!("made {}, which is self-signed: browsers will ask about it", certificate.display());
            }
            _ => bail!("{} has only one of cert.pem and key.pem: add the other, or remove it", folder.display()),
        }
        Self::from_files(certificate, key)
    }
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written = options.write(true).create_new(true).open(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
