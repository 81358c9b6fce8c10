//! Opens mutual TLS to an endpoint, directly or through a proxy.

use std::sync::Arc;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt};

use super::Address;
use super::identity::{Identity, NEW_CONFIG};
use crate::error::{Error, Result, chain};
use crate::net::tls::{self, Authorities};
use crate::net::{self, Patience};

pub const UNREACHABLE: &str = "Check that the node is up and that its Talos API port can be reached from here.";

/// rustls asks the socket for 4 KiB at a time; this makes one system call of many.
const READ_BUFFER: usize = 256 << 10;

pub type Transport = tokio_rustls::client::TlsStream<BufReader<TcpStream>>;

enum Proxy {
    Environment(Matcher),
    Configured(Matcher),
    Direct,
}

pub struct Dialer {
    tls: TlsConnector,
    proxy: Proxy,
    pub patience: Patience,
}

impl Dialer {
    pub fn new(authorities: &Authorities, identity: Identity, proxy_url: &str, patience: Patience) -> Result<Self> {
        let mut config =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(Error::bug)?
                .with_root_certificates(authorities.roots())
                .with_client_auth_cert(identity.chain, identity.key)
                .map_err(|error| {
                    Error::setup(format!("its key and certificate are no usable pair ({error})"), NEW_CONFIG)
                })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let proxy = match proxy_url {
            "" => Proxy::Environment(Matcher::from_env()),
            "direct" => Proxy::Direct,
            url if url.starts_with("http://") || url.starts_with("socks5") => {
                Proxy::Configured(Matcher::builder().all(url).build())
            }
            _ => return Err(unsupported_proxy()),
        };
        Ok(Self { tls: Arc::new(config).into(), proxy, patience })
    }

    pub async fn dial(&self, address: &Address) -> Result<Transport> {
        let name = ServerName::try_from(address.certified_name().to_owned())
            .map_err(|_| Error::setup("it is no valid host name", "Correct the endpoint."))?;
        let uri = address.uri()?;
        let proxy = match &self.proxy {
            Proxy::Environment(_) if address.is_in_cluster() || net::is_loopback(&address.host) => None,
            Proxy::Environment(matcher) | Proxy::Configured(matcher) => matcher.intercept(&uri),
            Proxy::Direct => None,
        };
        if proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() == Some("https")) {
            return Err(unsupported_proxy());
        }
        let connect = async {
            let socket = self.socket(uri, proxy).await?;
            let mut transport = self.tls.connect(name, BufReader::with_capacity(READ_BUFFER, socket)).await?;
            // Under TLS 1.3 a refusal comes after the handshake, in place of the server's first words.
            if let Ok(greeting) = tokio::time::timeout(self.patience.brief() / 4, transport.fill_buf()).await {
                greeting?;
            }
            Ok::<_, BoxError>(transport)
        };
        let cause = match tokio::time::timeout(self.patience.brief(), connect).await {
            Ok(Ok(transport)) => return Ok(transport),
            Ok(Err(error)) => chain(&*error),
            Err(_) => net::no_answer(self.patience.brief()),
        };
        Err(explain_transport(&cause))
    }

    async fn socket(&self, uri: http::Uri, proxy: Option<Intercept>) -> Result<TcpStream, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(self.patience.brief()));
        // Not HTTP/2 pings: Talos drops a client that pings while the stream is quiet.
        tcp.set_keepalive(Some(self.patience.0.max(std::time::Duration::from_secs(1))));
        let socket = match proxy {
            None => tcp.oneshot(uri).await?,
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(auth) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(auth.clone());
                }
                tunnel.oneshot(uri).await?
            }
            Some(proxy) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                socks.oneshot(uri).await?
            }
        };
        Ok(socket.into_inner())
    }
}

fn unsupported_proxy() -> Error {
    Error::setup(
        "the proxy for Talos is not an http:// or socks5:// URL",
        "Change proxy-url or HTTPS_PROXY, or use NO_PROXY.",
    )
}

pub fn explain_transport(cause: &str) -> Error {
    if let Some(error) =
        tls::explain(cause, "The credentials belong to another cluster, or its CA was rotated: replace them.")
    {
        error
    } else if cause.contains("alert: CertificateExpired") {
        Error::transient("Talos finds the client certificate expired or not yet valid", tls::CLOCK_REMEDY)
    } else if let Some((_, alert)) = cause.split_once("received fatal alert: ") {
        Error::setup(format!("Talos refused the client certificate ({alert})"), NEW_CONFIG)
    } else {
        Error::transient(cause, UNREACHABLE)
    }
}
