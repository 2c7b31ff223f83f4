//! Carries a command to Kea, over HTTP, HTTPS or a unix socket.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dhcp_engine::Family;
use dhcp_engine::kea::Endpoint;
use reqwest::{Certificate, Client, Identity, StatusCode, Url, header, redirect};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// Room for a config with some hundred thousand reservations.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Where a control API is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Http(Url),
    Unix(PathBuf),
}

impl Address {
    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::Http(url) if url.scheme() == "https")
    }

    pub fn is_at(&self, server: IpAddr) -> bool {
        matches!(self, Self::Http(url) if url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok()) == Some(server))
    }

    /// Where the control agent listens unless told otherwise.
    pub fn beside(server: IpAddr) -> Self {
        Self::Http(
            format!("http://{}/", SocketAddr::new(server, 8000))
                .parse()
                .expect("an address makes a valid URL"),
        )
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix://") {
            return Ok(Self::Unix(path.into()));
        }
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self::Http)
            .ok_or_else(|| "expected http://HOST:PORT, https://HOST:PORT or unix:///PATH".into())
    }
}

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        match address {
            Address::Http(url) => {
                // The user and the password that a URL may hold are never shown.
                Self::new(&(url.origin().ascii_serialization() + url.path()), url.as_str())
            }
            Address::Unix(path) => {
                let url = format!("unix://{}", path.display());
                Self::new(&url, &url)
            }
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kea's control API")]
pub struct Credentials {
    /// User for HTTP basic authentication
    #[arg(
        long = "kea-api-user",
        env = "DHCP_FASTPATH_KEA_API_USER",
        value_name = "NAME",
        requires = "password_file"
    )]
    pub user: Option<String>,
    /// File that holds the user's password; read anew for every command
    #[arg(
        long = "kea-api-password-file",
        env = "DHCP_FASTPATH_KEA_API_PASSWORD_FILE",
        value_name = "FILE",
        requires = "user"
    )]
    pub password_file: Option<PathBuf>,
    /// PEM file of the authorities to trust, in place of the system's
    #[arg(long = "kea-api-ca", env = "DHCP_FASTPATH_KEA_API_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// PEM file of the client certificate
    #[arg(
        long = "kea-api-cert",
        env = "DHCP_FASTPATH_KEA_API_CERT",
        value_name = "FILE",
        requires = "key"
    )]
    pub cert: Option<PathBuf>,
    /// PEM file of the client certificate's key
    #[arg(
        long = "kea-api-key",
        env = "DHCP_FASTPATH_KEA_API_KEY",
        value_name = "FILE",
        requires = "cert"
    )]
    pub key: Option<PathBuf>,
}

pub struct Api {
    http: Client,
    credentials: Credentials,
}

pub(super) struct Response {
    pub body: Vec<u8>,
    /// The `Date` header.
    pub date: Option<SystemTime>,
}

impl Api {
    /// `uses_tls` says whether any endpoint is HTTPS. Without one, no trust store is needed.
    pub fn new(credentials: Credentials, uses_tls: bool) -> Result<Self> {
        crate::tls::install_provider();
        // Kea closes a connection that has been idle for 30 s.
        let mut http = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(Duration::from_secs(10));
        if let Some(path) = &credentials.ca {
            let authorities =
                Certificate::from_pem_bundle(&read("--kea-api-ca", path)?).unwrap_or_default();
            ensure!(
                !authorities.is_empty(),
                "--kea-api-ca {} holds no PEM certificate",
                path.display()
            );
            http = http.tls_certs_only(authorities);
        } else if !uses_tls {
            http = http.tls_certs_only([]);
        }
        if let Some((cert, key)) = credentials.cert.as_ref().zip(credentials.key.as_ref()) {
            let pem = [read("--kea-api-cert", cert)?, read("--kea-api-key", key)?].join(&b'\n');
            http = http.identity(
                Identity::from_pem(&pem)
                    .context("--kea-api-cert and --kea-api-key must be PEM files")?,
            );
        }
        let api = Self {
            http: http.build().context("cannot set up TLS for Kea's control API")?,
            credentials,
        };
        api.password()?;
        Ok(api)
    }

    pub(super) async fn call(
        &self,
        family: Family,
        peer: &Endpoint,
        request: &Value,
    ) -> Result<Response> {
        match peer.url().parse().map_err(anyhow::Error::msg)? {
            Address::Http(url) => self.post(family, &url, request).await,
            Address::Unix(path) => {
                Ok(Response { body: send_unix(&path, request).await?, date: None })
            }
        }
    }

    async fn post(&self, family: Family, url: &Url, body: &Value) -> Result<Response> {
        let flag = family.kea_flag();
        let mut request = self.http.post(url.clone()).json(body);
        if let Some(user) = &self.credentials.user {
            request = request.basic_auth(user, self.password()?);
        }
        let mut response = request
            .send()
            .await
            .map_err(|error| anyhow!("{}", anyhow!(error.without_url()).root_cause()))?;
        match response.status() {
            StatusCode::OK => {}
            status @ StatusCode::UNAUTHORIZED => {
                bail!("HTTP {status}; check --kea-api-user and --kea-api-password-file")
            }
            status @ StatusCode::FORBIDDEN => bail!(
                "HTTP {status}; this looks like the HA hook's own listener, whose \
                 restrict-commands refuses the command. Point {flag}-api at the control agent or a \
                 control socket, not at an HA peer's url; or allow the command in your proxy"
            ),
            status => {
                bail!(
                    "HTTP {status}; check that {flag}-api is Kea's control API, and see Kea's log"
                )
            }
        }
        let date = response
            .headers()
            .get(header::DATE)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        let mut bytes = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)
            .context("the answer broke off")?
        {
            bytes.extend_from_slice(&chunk);
            within_limit(&bytes)?;
        }
        Ok(Response { body: bytes, date })
    }

    fn password(&self) -> Result<Option<String>> {
        let Some(path) = &self.credentials.password_file else { return Ok(None) };
        let bytes = read("--kea-api-password-file", path)?;
        Ok(Some(
            String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n'])
                .into(),
        ))
    }
}

async fn send_unix(path: &Path, request: &Value) -> Result<Vec<u8>> {
    let mut stream = UnixStream::connect(path).await?;
    stream.write_all(request.to_string().as_bytes()).await?;
    let mut bytes = Vec::new();
    stream.take(MAX_RESPONSE_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    within_limit(&bytes)?;
    Ok(bytes)
}

fn within_limit(bytes: &[u8]) -> Result<()> {
    ensure!(
        bytes.len() <= MAX_RESPONSE_BYTES,
        "the answer is larger than {} MiB",
        MAX_RESPONSE_BYTES >> 20
    );
    Ok(())
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))
}
